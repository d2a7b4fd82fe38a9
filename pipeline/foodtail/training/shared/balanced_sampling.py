"""Class-balanced sampling."""

import torch
from torch import Tensor

from foodtail.training.method import Method


def sample_class_balanced(method: Method, count: int) -> Tensor:
    """Return `count` dataset indices, sampled with replacement so that classes are uniform."""
    weights = 1 / method.class_sizes.cpu()[method.dataset.labels]
    return torch.multinomial(weights, count, replacement=True, generator=method.generator)
