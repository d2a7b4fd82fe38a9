"""95% confidence intervals for weighted accuracies."""

import math
from typing import NamedTuple

import numpy as np

Z_SCORE = 1.96


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def estimate_accuracy(is_correct: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return the Wilson interval at Kish's effective sample size. It has a width even at 100%."""
    weights = weights / weights.sum()
    accuracy = float(weights @ is_correct)
    shrinkage = Z_SCORE**2 * float(weights @ weights)  # z² / n
    margin = math.sqrt(max(0, shrinkage * accuracy * (1 - accuracy)) + shrinkage**2 / 4)
    low, high = ((accuracy + shrinkage / 2 + sign * margin) / (1 + shrinkage) for sign in (-1, 1))
    return Estimate(accuracy, max(0, low), min(1, high))


def estimate_accuracy_gain(
    is_correct: np.ndarray, is_baseline_correct: np.ndarray, weights: np.ndarray
) -> Estimate:
    """Return Bonett and Price's adjusted interval for the paired difference in accuracy.

    Each image's variance counts with its own weight, as disagreement is commoner in small classes.
    """
    weights = weights / weights.sum()
    differences = is_correct.astype(float) - is_baseline_correct
    gain, sample_size = float(weights @ differences), 1 / float(weights @ weights)
    variance = float(np.square(weights * (differences - gain)).sum())
    # The adjustment adds one win and one loss.
    center = gain * sample_size / (sample_size + 2)
    mean_square = (sample_size * (sample_size * variance + gain**2) + 2) / (sample_size + 2)
    margin = Z_SCORE * math.sqrt((mean_square - center**2) / (sample_size + 2))
    return Estimate(gain, max(-1, center - margin), min(1, center + margin))
