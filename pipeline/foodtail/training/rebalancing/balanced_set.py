"""He et al.'s balanced set: head classes undersampled and tail classes oversampled to the mean."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from foodtail.config.section import PartnerPool, Undersampling
from foodtail.data.splits.class_groups import compute_mean_count
from foodtail.training.batches import resample_indices
from foodtail.training.rebalancing.herding import undersample_class


@dataclass(frozen=True)
class BalancedSet:
    """Holds indices into the training set."""

    kept_head_indices: Tensor
    unchanged_indices: Tensor  # tail images and web images
    added_indices: Tensor  # oversampled tail images, each to be mixed with head images
    removed_head_indices: Tensor

    @cached_property
    def indices(self) -> Tensor:
        return torch.cat([self.kept_head_indices, self.unchanged_indices, self.added_indices])

    def get_partner_indices(self, pool: PartnerPool) -> Tensor:
        """Return the head images to mix with, which are the kept ones if none was removed."""
        is_removed = pool == "removed" and len(self.removed_head_indices)
        return self.removed_head_indices if is_removed else self.kept_head_indices


def build_balanced_set(
    features: Tensor,
    labels: Tensor,
    is_source: Tensor,
    generator: torch.Generator,
    *,
    undersampling: Undersampling,
    oversampling: bool,
) -> BalancedSet:
    """Rebalance the target domain, and keep the source domain unchanged."""
    target_indices = (~is_source).nonzero().flatten()
    counts = labels[target_indices].bincount().tolist()
    mean_count = compute_mean_count(counts)
    balanced_count = int(mean_count + 0.5)
    is_head, is_kept = torch.zeros(2, len(labels), dtype=torch.bool)
    added = [target_indices[:0]]
    for indices in target_indices[labels[target_indices].argsort(stable=True)].split(counts):
        if len(indices) > mean_count:
            is_head[indices] = True
            positions = undersample_class(
                features[indices], balanced_count, undersampling, generator
            )
            is_kept[indices[positions]] = True
        elif oversampling and len(indices):
            added.append(resample_indices(indices, balanced_count - len(indices), generator))
    return BalancedSet(
        kept_head_indices=is_kept.nonzero().flatten(),
        unchanged_indices=(~is_head).nonzero().flatten(),
        added_indices=torch.cat(added),
        removed_head_indices=(is_head & ~is_kept).nonzero().flatten(),
    )
