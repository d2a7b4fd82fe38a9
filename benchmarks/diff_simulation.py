"""The false positive rate, power and interval coverage of `foodtail diff`, on simulated models.

Each trial draws a test set on which every image is fixed, regressed or unchanged with known
probabilities, so the true difference is exact. It needs no images.
"""

import argparse
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foodtail.evaluation.comparison.paired_difference import (
    Metric,
    compute_image_weights,
    estimate_paired_difference,
)

GAINS = (0.0, 0.02, 0.05, 0.1)
TAIL_SIZE = 5  # a class with fewer test images is in the tail


@dataclass(frozen=True)
class Scenario:
    class_sizes: tuple[int, ...]
    flip_rate: float = 0.1  # the fraction of images on which exactly one of two equal models errs
    tail_flip_rate: float | None = None
    tail_loss: float = 0.0  # the new model's loss on tail classes, which the other classes offset
    group_size: int | Literal["varied"] = 1
    group_correlation: float = 0.5  # the probability that a whole group has one outcome
    metric: Metric = "balanced"


def list_long_tailed_sizes(class_count: int, max_size: int) -> tuple[int, ...]:
    return tuple(np.geomspace(max_size, 1, class_count).round().astype(int).tolist())


SMALL_TAIL, LARGE_TAIL = list_long_tailed_sizes(20, 20), list_long_tailed_sizes(100, 150)
SCENARIOS = {
    "5 classes of 4": Scenario((4,) * 5),
    "5 classes of 4, 60% flip": Scenario((4,) * 5, flip_rate=0.6),
    "20 classes of 10": Scenario((10,) * 20),
    "80 classes of 10": Scenario((10,) * 80),
    "80 classes of 10, 2% flip": Scenario((10,) * 80, flip_rate=0.02),
    "100 classes of 250": Scenario((250,) * 100),
    "20 classes of 20 to 1, 30% flip in the tail": Scenario(SMALL_TAIL, tail_flip_rate=0.3),
    "100 classes of 150 to 1, 30% flip in the tail": Scenario(LARGE_TAIL, tail_flip_rate=0.3),
    "the same, by top-1": Scenario(LARGE_TAIL, tail_flip_rate=0.3, metric="top1"),
    "100 classes of 150 to 1, the tail loses 15 points": Scenario(LARGE_TAIL, tail_loss=0.15),
    "19 classes of 100, and one of 1 that loses 50 points": Scenario(
        (100,) * 19 + (1,), tail_loss=0.5
    ),
    "17 classes of 100, and 3 of 1 that lose 30 points": Scenario(
        (100,) * 17 + (1,) * 3, tail_loss=0.3
    ),
    "80 classes of 10, groups of 5": Scenario((10,) * 80, group_size=5),
    "80 classes of 10, groups of 5 that flip together": Scenario(
        (10,) * 80, group_size=5, group_correlation=1
    ),
    "80 classes of 10, in 8 groups": Scenario((10,) * 80, group_size=100),
    "100 classes of 150 to 1, groups of 1 to 30": Scenario(LARGE_TAIL, group_size="varied"),
}


def simulate_intervals(scenario: Scenario, gain: float, trial_count: int, seed: int) -> np.ndarray:
    """Return the (low, high) of each trial [T, 2], where the true difference is `gain`."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(scenario.class_sizes)), scenario.class_sizes)
    weights = compute_image_weights(labels, scenario.metric)
    fix_rates, regression_rates = compute_flip_rates(scenario, labels, weights, gain)
    groups = assign_groups(scenario, len(labels), rng)
    intervals = []
    for _ in range(trial_count):
        draws = rng.random(len(labels))
        if scenario.group_size != 1:
            shared_draws, correlation_draws = rng.random((2, groups[-1] + 1))[:, groups]
            draws = np.where(correlation_draws < scenario.group_correlation, shared_draws, draws)
        differences = (draws < fix_rates).astype(int) - (draws > 1 - regression_rates)
        intervals.append(estimate_paired_difference(differences, weights, groups)[1:])
    return np.array(intervals)


def compute_flip_rates(
    scenario: Scenario, labels: np.ndarray, weights: np.ndarray, gain: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each image's probability of being fixed, and of regressing."""
    is_tail = np.array(scenario.class_sizes)[labels] < TAIL_SIZE
    base_rates = np.where(
        is_tail, scenario.tail_flip_rate or scenario.flip_rate, scenario.flip_rate
    )
    losses = scenario.tail_loss * is_tail
    offsets = ~is_tail * (weights @ losses / (weights @ ~is_tail)) if scenario.tail_loss else 0
    fix_rates, regression_rates = base_rates / 2 + offsets + gain, base_rates / 2 + losses
    assert np.isclose(weights @ (fix_rates - regression_rates), gain)
    assert (fix_rates + regression_rates <= 1).all()
    return fix_rates, regression_rates


def assign_groups(scenario: Scenario, image_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return each image's group index. A group's images are consecutive, so mostly of one class."""
    if scenario.group_size != "varied":
        return np.arange(image_count) // scenario.group_size
    sizes = np.exp(rng.uniform(0, np.log(31), image_count)).astype(int)
    return np.repeat(np.arange(image_count), sizes)[:image_count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000)
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    power_titles = [f"power at +{100 * gain:g}" for gain in GAINS[1:]]
    titles = ["test set", "images", "false positives", *power_titles, "lowest coverage"]
    print(f"| {' | '.join(titles)} |\n|{'---|' * len(titles)}")
    for name, scenario in SCENARIOS.items():
        rates, coverages = [], []
        for gain in GAINS:
            low, high = simulate_intervals(scenario, gain, arguments.trials, arguments.seed).T
            coverages.append(np.mean((low <= gain) & (gain <= high)))
            rates.append(f"{np.mean(low > 0):.0%}" if gain else f"{1 - coverages[0]:.1%}")
        cells = [name, f"{sum(scenario.class_sizes):,}", *rates, f"{min(coverages):.1%}"]
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
