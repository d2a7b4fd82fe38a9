"""Greedy batch selection by rarity, uncertainty and novelty."""

from typing import NamedTuple

import torch
from torch import Tensor

UNKNOWN_RARITY = 0.5  # of an image of no class; the smallest class has 1
UNCERTAINTY_EXPONENT = 0.25
MIN_FACTOR = 0.02  # so that a factor of zero does not erase the others


class Candidates(NamedTuple):
    probabilities: Tensor  # [N, C + 1], with "no class" last
    embeddings: Tensor  # [N, D], unit vectors
    max_cosines: Tensor  # [N], to the nearest labeled image
    weights: Tensor  # [N]


def compute_rarities(class_sizes: Tensor, min_class_size: Tensor) -> Tensor:
    """Return the value [C + 1] of one more image of each class, and last of an unknown dish."""
    return torch.cat([(1 + min_class_size) / (1 + class_sizes), torch.tensor([UNKNOWN_RARITY])])


def compute_values(probabilities: Tensor, rarities: Tensor) -> Tensor:
    """Return each image's expected rarity times its uncertainty [N]."""
    return (probabilities @ rarities) * _compute_uncertainties(probabilities)


def select_batch(candidates: Candidates, class_sizes: Tensor, count: int) -> list[int]:
    """Return the indices of up to `count` candidates, best first.

    A selected image counts as labeled: it adds its probabilities to `class_sizes`, and lowers the
    novelty of the images that resemble it.
    """
    probabilities, embeddings, max_cosines, weights = candidates
    weights = weights * _compute_uncertainties(probabilities)
    min_class_size, selected = class_sizes.min(), list[int]()
    for _ in range(min(count, len(weights))):
        novelties = (1 - max_cosines).clamp(MIN_FACTOR, 1)
        values = (
            weights * novelties * (probabilities @ compute_rarities(class_sizes, min_class_size))
        )
        values[selected] = -1
        selected.append(index := int(values.argmax()))
        class_sizes = class_sizes + probabilities[index, :-1]
        max_cosines = max_cosines.maximum(embeddings @ embeddings[index])
    return selected


def _compute_uncertainties(probabilities: Tensor) -> Tensor:
    return (1 - probabilities[:, :-1].amax(1)).clamp(min=MIN_FACTOR) ** UNCERTAINTY_EXPONENT
