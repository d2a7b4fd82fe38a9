"""The paired interval over seeds and test images."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from interval_coverage import SCENARIOS, measure_coverage

from foodtail.evaluation.intervals import estimate_accuracy_gain
from foodtail.evaluation.seed_interval import estimate_gain_over_seeds


def estimate_gain(differences, weights=1):
    weights = np.broadcast_to(weights, differences.shape)
    return estimate_gain_over_seeds(differences, weights, np.arange(differences.shape[1]))


@pytest.mark.parametrize("seed_count", [1, 2, 3])
def test_one_image_in_65_is_within_noise_however_many_seeds_repeat_it(seed_count):
    differences = np.tile(np.arange(65) == 0, (seed_count, 1)).astype(float)
    value, low, high = estimate_gain(differences)
    assert (value, low, high) == pytest.approx(estimate_gain(differences[:1]))
    assert low < 0 < value == pytest.approx(1 / 65)


def test_accuracy_gain_matches_bonett_and_price():
    margin = 1.96 * math.sqrt((3 / 67 - 1 / 67**2) / 67)  # adjusted to 2 wins and 1 loss of 67
    actual = estimate_accuracy_gain(np.arange(65) < 38, np.arange(65) < 37, np.ones(65))
    assert actual == pytest.approx((1 / 65, 1 / 67 - margin, 1 / 67 + margin))


def test_interval_is_students_t_when_seeds_dominate():
    image_count = 100_000
    differences = np.zeros((3, image_count))
    for seed, gain in enumerate([0.1, 0.2, 0.3]):
        differences[seed, : round(gain * image_count)] = 1
    margin = 4.303 * 0.1 / math.sqrt(3)
    actual = estimate_gain(differences)
    assert actual == pytest.approx((0.2, 0.2 - margin, 0.2 + margin), abs=1e-4)


@pytest.mark.parametrize("seed_count", [1, 2, 3])
@pytest.mark.parametrize("name", SCENARIOS)
def test_simulated_coverage(name, seed_count):
    coverage, _ = measure_coverage(SCENARIOS[name], seed_count, trial_count=200)
    is_seed_effect_unobservable = seed_count == 1 and SCENARIOS[name].seed_std > 0
    assert (coverage > 0.91) != is_seed_effect_unobservable


def test_coverage_when_models_disagree_mostly_in_small_classes():
    rng = np.random.default_rng(0)
    class_sizes = np.repeat([100, 3], 10)
    weights = np.repeat(1 / class_sizes, class_sizes)
    win_rates, loss_rates = (np.where(weights > 0.1, rate, 0.01) for rate in (0.4, 0.2))
    estimates = (
        estimate_accuracy_gain(draws < win_rates, draws > 1 - loss_rates, weights)
        for draws in rng.random((500, len(weights)))
    )
    assert np.mean([low <= 0.1 <= high for _, low, high in estimates]) > 0.92


@given(arrays(float, array_shapes(min_dims=2, max_dims=2), elements=st.sampled_from([-1, 0, 1])))
def test_interval_contains_estimate_and_is_antisymmetric(differences):
    weights = 1 + np.arange(differences.shape[1])
    value, low, high = estimate_gain(differences, weights)
    assert -1 <= low <= value + 1e-9 and value - 1e-9 <= high <= 1 and low < high
    assert estimate_gain(-differences, weights) == pytest.approx((-value, -high, -low))
