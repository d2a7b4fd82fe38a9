"""A 95% confidence interval for a paired difference in accuracy, over seeds and test images."""

import math

import numpy as np
from scipy.special import stdtrit

from foodtail.evaluation.comparison.paired_difference import estimate_paired_difference
from foodtail.evaluation.intervals import Z_SCORE, Estimate


def estimate_gain_over_seeds(
    differences: np.ndarray, weights: np.ndarray, cluster_indices: np.ndarray
) -> Estimate:
    """Return the mean over S seeds of the weighted mean of `differences` [S, N].

    A difference is 1 where only the model is correct, and -1 where only the baseline is. `weights`
    [S, N] is 0 for an image outside that seed's test set. Images with one of `cluster_indices` [N]
    may be correlated.

    The variance of the mean is that between seeds over S, plus the covariance of two seeds' gains,
    which comes from the test images that they share. So the interval over images is widened, in
    quadrature, by Student's t margin over seeds, less the variance that both would count. With
    one seed, only the images are covered.
    """
    seed_count = len(differences)
    weights = weights / weights.sum(1, keepdims=True)
    mean_weights = weights.mean(0)  # [N]
    mean_differences = (weights * differences).mean(0) / np.where(mean_weights, mean_weights, 1)
    gain, low, high = estimate_paired_difference(mean_differences, mean_weights, cluster_indices)
    if seed_count == 1:
        return Estimate(gain, low, high)

    gains = (weights * differences).sum(1)  # [S]
    residuals = np.array(  # [S, clusters]
        [np.bincount(cluster_indices, row) for row in weights * (differences - gains[:, None])]
    )
    # Images that only one seed tests, or on which seeds disagree, also make the seeds' gains vary.
    unshared_variance = min(
        residuals.var(0, ddof=1).sum() / seed_count, np.square(residuals.mean(0)).sum()
    )
    seed_margin = stdtrit(seed_count - 1, 0.975) * gains.std(ddof=1) / math.sqrt(seed_count)
    extra_margin = math.sqrt(max(0, seed_margin**2 - Z_SCORE**2 * unshared_variance))
    return Estimate(
        gain,
        max(-1.0, gain - math.hypot(gain - low, extra_margin)),
        min(1.0, gain + math.hypot(high - gain, extra_margin)),
    )
