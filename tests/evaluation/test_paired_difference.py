"""The interval behind the verdict of `foodtail diff`."""

import numpy as np
import pytest
from diff_simulation import SCENARIOS, simulate_intervals
from hypothesis import given
from hypothesis import strategies as st

from foodtail.evaluation.comparison.paired_difference import (
    compute_image_weights,
    decide_verdict,
    estimate_paired_difference,
)

# Each image's difference, class index and cluster index.
images = st.lists(
    st.tuples(st.integers(-1, 1), st.integers(0, 5), st.integers(0, 30)), min_size=1, max_size=80
)


def estimate_from_counts(fixed_count, regressed_count, image_count, cluster_size=1):
    counts = [fixed_count, regressed_count, image_count - fixed_count - regressed_count]
    weights, clusters = np.full(image_count, 1 / image_count), np.arange(image_count)
    differences = np.repeat([1, -1, 0], counts)
    return estimate_paired_difference(differences, weights, clusters // cluster_size)


def test_interval_matches_a_calculation_by_hand():
    # (0.1 - δ)² = 1.96² (0.0021 + 0.01 (0.1 - δ)²), so the margin is 0.0916
    assert estimate_from_counts(15, 5, 100) == pytest.approx((0.1, 0.0084, 0.1916), abs=1e-4)


@pytest.mark.parametrize(
    ("fixed_count", "regressed_count", "expected"),
    [(0, 0, "inconclusive"), (5, 0, "inconclusive"), (6, 0, "better"), (1, 8, "worse")],
)
def test_verdict_agrees_with_the_exact_sign_test(fixed_count, regressed_count, expected):
    assert decide_verdict(estimate_from_counts(fixed_count, regressed_count, 500)) == expected


def test_flips_within_one_cluster_count_once():
    assert decide_verdict(estimate_from_counts(20, 0, 400)) == "better"
    assert decide_verdict(estimate_from_counts(20, 0, 400, cluster_size=20)) == "inconclusive"
    assert estimate_from_counts(300, 0, 300, cluster_size=100)[1:] == (-1, 1)


def test_balanced_weights_give_each_class_an_equal_share():
    actual = compute_image_weights(np.array([7, 2, 7, 7]), "balanced")
    assert actual == pytest.approx([1 / 6, 1 / 2, 1 / 6, 1 / 6])


@given(images, st.sampled_from(["balanced", "top1"]))
def test_interval_contains_the_estimate_and_is_antisymmetric(rows, metric):
    differences, labels, clusters = np.array(rows).T
    weights = compute_image_weights(labels, metric)
    value, low, high = estimate_paired_difference(differences, weights, clusters)
    assert -1 <= low < high <= 1
    assert low - 1e-9 <= value <= high + 1e-9
    swapped = estimate_paired_difference(-differences, weights, clusters)
    assert swapped == pytest.approx((-value, -high, -low))


@pytest.mark.parametrize(
    "name", [name for name, s in SCENARIOS.items() if sum(s.class_sizes) < 4000]
)
def test_equal_models_are_rarely_called_different(name):
    low, high = simulate_intervals(SCENARIOS[name], 0, trial_count=600, seed=2).T
    assert np.mean((low > 0) | (high < 0)) < 0.07  # 5% and two standard errors


def test_a_gain_of_five_points_is_detected_on_800_images():
    low, _ = simulate_intervals(SCENARIOS["80 classes of 10"], 0.05, trial_count=200, seed=2).T
    assert np.mean(low > 0) > 0.9
