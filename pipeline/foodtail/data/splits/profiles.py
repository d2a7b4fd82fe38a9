"""Long-tailed profiles: the training image count of each class, from the largest down."""

import math
from collections.abc import Iterable, Sequence


def compute_pareto_counts(
    class_count: int, max_count: int, ratio: float, alpha: float
) -> list[int]:
    """Return the counts of Food101-LT (He et al.)."""
    stretch = ratio ** (1 / alpha) - 1
    return _floor_counts(
        max_count * (1 + stretch * rank) ** -alpha for rank in _compute_relative_ranks(class_count)
    )


def compute_exponential_counts(class_count: int, max_count: int, ratio: float) -> list[int]:
    """Return the counts of UPMC to ETH Food-101 (Wang et al.)."""
    return _floor_counts(max_count * ratio**-rank for rank in _compute_relative_ranks(class_count))


def compute_consumption_counts(frequencies: Sequence[float], max_count: int) -> list[int]:
    """Return counts proportional to consumption `frequencies`, as in VFN-LT (He et al.)."""
    max_frequency = max(frequencies)
    return _floor_counts(max_count * frequency / max_frequency for frequency in frequencies)


def _compute_relative_ranks(class_count: int) -> list[float]:
    return [rank / max(class_count - 1, 1) for rank in range(class_count)]


def _floor_counts(counts: Iterable[float]) -> list[int]:
    """Round each count down, to at least 1. The tolerance makes 4.999999999 into 5."""
    return [max(1, math.floor(round(count, 6))) for count in counts]
