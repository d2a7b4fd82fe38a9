"""Running mean features by class, or by domain and class."""

import torch
from torch import Tensor, nn

DECAY_FACTOR = 0.25  # per epoch, because earlier features came from an older encoder


class RunningMeans(nn.Module):
    def __init__(self, group_count: int, width: int) -> None:
        super().__init__()
        self.sums: Tensor = nn.Buffer(torch.zeros(group_count, width))
        self.weights: Tensor = nn.Buffer(torch.zeros(group_count))

    @property
    def is_seen(self) -> Tensor:
        return self.weights > 0

    @property
    def means(self) -> Tensor:
        """Return the means [group_count, width], with zeros for groups that have no feature yet."""
        return self.sums / self.weights.where(self.is_seen, 1)[:, None]

    def add_features(self, features: Tensor, group_indices: Tensor) -> None:
        self.sums.index_add_(0, group_indices, features.detach())
        self.weights += group_indices.bincount(minlength=len(self.weights))

    def decay_history(self) -> None:
        self.sums *= DECAY_FACTOR
        self.weights *= DECAY_FACTOR
