"""Coverage of the 95% interval of `foodtail compare`, on simulated runs with a known gain.

A model is correct on an image if its skill exceeds a sum of normal terms: the image's difficulty,
which both rows share; its difficulty for that row; the seed's effect on the row; and noise.
"""

import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from foodtail.evaluation.seed_interval import estimate_gain_over_seeds

SEED_COUNTS = (1, 2, 3, 5)
TRIAL_COUNT = 2000


class Scenario(NamedTuple):
    class_sizes: tuple[int, ...] = (40,) * 26
    accuracies: tuple[float, float] = (0.35, 0.31)  # expected, of the row and of the baseline
    row_std: float = 0.3  # all relative to that of the shared difficulty
    seed_std: float = 0
    noise_std: float = 0
    test_fraction: float = 1  # of each class's images, drawn again for each seed
    group_size: int = 1  # consecutive images that have one outcome


SCENARIOS = {
    "deterministic": Scenario(),
    "deterministic, 1 image in 65 differs on average": Scenario(
        (5,) * 13, (38 / 65, 37 / 65), row_std=0
    ),
    "deterministic, 1 to 200 images per class": Scenario((200, 100, 50, 20, 10, 5, 3, 2, 1, 1)),
    "deterministic, each seed tests on 65 of 325 images": Scenario((5,) * 13, test_fraction=0.2),
    "deterministic, groups of 5 images with one outcome": Scenario(group_size=5),
    "seeds change single predictions": Scenario(noise_std=0.5),
    "seeds also shift accuracy by 1 point": Scenario(noise_std=0.5, seed_std=0.03),
    "seeds also shift accuracy by 5 points": Scenario(noise_std=0.5, seed_std=0.16),
}


def simulate_runs(
    scenario: Scenario, seed_count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the differences [S, N], weights [S, N] and groups [N] of one comparison."""
    sizes = np.array(scenario.class_sizes)
    pool_sizes = np.round(sizes / scenario.test_fraction).astype(int)
    image_count = pool_sizes.sum()
    difficulty = (  # [2, S, N]
        rng.normal(size=image_count)
        + rng.normal(0, scenario.row_std, (2, 1, image_count))
        + rng.normal(0, scenario.seed_std, (2, seed_count, 1))
        + (scenario.noise_std and rng.normal(0, scenario.noise_std, (2, seed_count, image_count)))
    )
    total_std = math.hypot(1, scenario.row_std, scenario.seed_std, scenario.noise_std)
    skills = [NormalDist(0, total_std).inv_cdf(accuracy) for accuracy in scenario.accuracies]
    differences = (difficulty[0] < skills[0]).astype(float) - (difficulty[1] < skills[1])
    class_weights = [
        rng.permuted(np.tile(np.arange(pool_size) < size, (seed_count, 1)), axis=1) / size
        if pool_size > size
        else np.full((seed_count, size), 1 / size)
        for size, pool_size in zip(sizes, pool_sizes, strict=True)
    ]
    groups = np.arange(image_count) // scenario.group_size
    return differences[:, groups], np.hstack(class_weights), groups


def measure_coverage(scenario: Scenario, seed_count: int, trial_count: int) -> tuple[float, float]:
    """Return the fraction of intervals that contain the expected gain, and their mean margin."""
    rng = np.random.default_rng(0)
    _, low, high = np.transpose(
        [
            estimate_gain_over_seeds(*simulate_runs(scenario, seed_count, rng))
            for _ in range(trial_count)
        ]
    )
    expected_gain = scenario.accuracies[0] - scenario.accuracies[1]
    return np.mean((low <= expected_gain) & (expected_gain <= high)), np.mean(high - low) / 2


def main() -> None:
    print(f"| seeds | {' | '.join(map(str, SEED_COUNTS))} |\n|{'---|' * (len(SEED_COUNTS) + 1)}")
    for name, scenario in SCENARIOS.items():
        results = (measure_coverage(scenario, count, TRIAL_COUNT) for count in SEED_COUNTS)
        cells = (f"{coverage:.1%} (± {100 * margin:.1f})" for coverage, margin in results)
        print(f"| {name} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
