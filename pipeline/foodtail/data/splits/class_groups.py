"""Group classes into head, medium and tail by their target-domain training image count."""

from collections.abc import Sequence

from foodtail.config.section import GroupRule

GROUPS = ("head", "medium", "tail")


def compute_mean_count(counts: Sequence[int]) -> float:
    """Return He et al.'s m: the mean over the classes that have training images."""
    return sum(counts) / sum(count > 0 for count in counts)


def assign_groups(counts: Sequence[int], rule: GroupRule) -> list[str]:
    if rule == "mean":  # He et al.
        mean = compute_mean_count(counts)
        return ["head" if count > mean else "tail" for count in counts]
    if rule == "counts":  # Wang et al.'s text
        return ["head" if count > 70 else "medium" if count >= 15 else "tail" for count in counts]
    # Wang et al.'s Table 1: thirds by rank, with any remainder toward the tail.
    groups = [""] * len(counts)
    for rank, index in enumerate(sorted(range(len(counts)), key=lambda i: -counts[i])):
        groups[index] = GROUPS[(3 * rank + 2) // len(counts) if rank else 0]
    return groups
