"""A 95% confidence interval for the paired difference between two models' accuracies."""

import math
from typing import Literal

import numpy as np

from foodtail.evaluation.intervals import Z_SCORE, Estimate

type Metric = Literal["balanced", "top1"]
type Verdict = Literal["better", "worse", "inconclusive", "identical"]

PSEUDO_FLIP_COUNT = 2  # one in each direction, as in Bonett and Price's interval
MAX_BERNOULLI_VARIANCE = 0.25


def compute_image_weights(labels: np.ndarray, metric: Metric) -> np.ndarray:
    """Return the weights [N], which sum to 1, under which a mean over images is `metric`."""
    if metric == "top1":
        return np.full(len(labels), 1 / len(labels))
    _, class_indices, class_sizes = np.unique(labels, return_inverse=True, return_counts=True)
    return 1 / (class_sizes[class_indices] * len(class_sizes))


def estimate_paired_difference(
    differences: np.ndarray, weights: np.ndarray, cluster_indices: np.ndarray
) -> Estimate:
    """Return the weighted mean of `differences` [N], each in [-1, 1], and its interval.

    `weights` sum to 1. Images with one of `cluster_indices` may be arbitrarily correlated.
    The interval inverts a cluster-robust McNemar test: it holds each δ for which

        (mean - δ)² ≤ z² (Σ (cluster_sums - δ cluster_weights)² + pseudo_variance)
    """
    cluster_sums = np.bincount(cluster_indices, weights * differences)
    cluster_weights = np.bincount(cluster_indices, weights)
    mean = float(cluster_sums.sum())
    null_variance = cluster_sums @ cluster_sums + _compute_pseudo_variance(cluster_sums, weights)
    # The inequality as a δ² - 2 b δ + c ≤ 0.
    a = 1 - Z_SCORE**2 * float(cluster_weights @ cluster_weights)
    b = mean - Z_SCORE**2 * float(cluster_sums @ cluster_weights)
    c = mean**2 - Z_SCORE**2 * float(null_variance)
    if a <= 0:  # fewer than z² effective clusters
        return Estimate(mean, -1.0, 1.0)
    root = math.sqrt(b**2 - a * c)
    return Estimate(mean, max(-1.0, (b - root) / a), min(1.0, (b + root) / a))


def decide_verdict(difference: Estimate) -> Verdict:
    return "better" if difference.low > 0 else "worse" if difference.high < 0 else "inconclusive"


def _compute_pseudo_variance(cluster_sums: np.ndarray, weights: np.ndarray) -> float:
    """Return the variance of flips that are too rare to have been observed.

    A pseudo-flip is as large as the observed ones, or else as the largest image weight: a class
    with one test image can hide a difference. A few such images cannot exceed their own variance.
    """
    observed_square = cluster_sums @ cluster_sums / max(1, np.count_nonzero(cluster_sums))
    max_weight = weights.max()
    max_weight_count = ((weights / max_weight) ** 4).sum()  # an effective count
    unobserved_count = min(PSEUDO_FLIP_COUNT, MAX_BERNOULLI_VARIANCE * max_weight_count)
    return float(max(PSEUDO_FLIP_COUNT * observed_square, unobserved_count * max_weight**2))
