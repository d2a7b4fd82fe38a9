"""Select the groups whose total size is closest to a target, by branch and bound."""

import math
from collections.abc import Mapping, Sequence
from itertools import accumulate

MAX_EXTRA_STEPS = 300_000  # after one greedy pass; exhaustive for up to 18 groups


def select_closest_subset(
    sizes: Sequence[int],
    labels: Sequence[Sequence[str]],
    label_capacity: Mapping[str, int],
    target: float,
    *,
    allow_empty: bool,
) -> list[int]:
    """Return the indices of the selected groups. Among equal totals, earlier groups are preferred.

    At most `label_capacity[label]` of the selected groups have `label` among their `labels`.
    """
    capacity = dict(label_capacity)
    suffix_sums = [*accumulate(reversed(sizes), initial=0)][::-1]
    best_error = abs(target) if allow_empty else math.inf
    best: list[int] = []
    selected: list[int] = []
    start = total = step_count = 0
    while step_count < len(sizes) + MAX_EXTRA_STEPS:
        best_length = 0
        for index in range(start, len(sizes)):
            step_count += 1
            if best_error <= 0.5 or target - total - suffix_sums[index] >= best_error:
                break
            if total + sizes[index] - target >= best_error:
                continue
            if all(capacity[label] > 0 for label in labels[index]):
                selected.append(index)
                total += sizes[index]
                for label in labels[index]:
                    capacity[label] -= 1
                if abs(total - target) < best_error:
                    best_error, best_length = abs(total - target), len(selected)
        if best_length:
            best = selected[:best_length]
        if best_error <= 0.5 or not selected:
            break
        start = selected.pop() + 1
        total -= sizes[start - 1]
        for label in labels[start - 1]:
            capacity[label] += 1
    return best
