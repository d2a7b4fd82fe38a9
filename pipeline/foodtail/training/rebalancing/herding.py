"""Undersampling of a head class by herding (He et al., section 4.1)."""

import torch
from torch import Tensor

from foodtail.config.section import Undersampling


def undersample_class(
    features: Tensor, keep_count: int, strategy: Undersampling, generator: torch.Generator
) -> Tensor:
    """Return the indices to keep of one class's `features` [N, D]."""
    if strategy == "none" or keep_count >= len(features):
        return torch.arange(len(features))
    if strategy == "random":
        return torch.randperm(len(features), generator=generator)[:keep_count]
    offsets = features - features.mean(0)
    if strategy == "nearest":  # as the paper describes it
        return offsets.norm(dim=1).argsort(stable=True)[:keep_count]
    return _select_icarl_exemplars(offsets, keep_count)


def _select_icarl_exemplars(offsets: Tensor, keep_count: int) -> Tensor:
    """Greedily select the images whose mean is closest to the class mean (Rebuffi et al.)."""
    offset_sum = torch.zeros_like(offsets[0])
    squared_norms = offsets.square().sum(1)
    indices = []
    for _ in range(keep_count):
        # This minimizes |offset_sum + offset|² − |offset_sum|².
        index = int((squared_norms + 2 * offsets @ offset_sum).argmin())
        indices.append(index)
        offset_sum += offsets[index]
        squared_norms[index] = torch.inf
    return torch.tensor(indices)
