"""The two prototypes of each class: its name's embedding, and the mean of its images.

The features are not whitened. A within-class covariance would learn to discount the very
directions in which off-topic images differ from their class.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

MIN_COSINE_DEVIATION = 0.01


class NameSimilarity(NamedTuple):
    """A linear layer that standardizes the cosine to each class name, whatever the encoder."""

    weight: Tensor  # [C, D]; a zero row marks a placeholder name
    bias: Tensor  # [C]

    @classmethod
    def fit(cls, features: Tensor, labels: Tensor, class_embeddings: Tensor) -> NameSimilarity:
        """Map the median cosine of an image to its own class's name to 0."""
        is_named = class_embeddings.any(1)
        if not (has_name := is_named[labels]).any():
            return cls(torch.zeros_like(class_embeddings), torch.zeros(len(class_embeddings)))
        cosines = features @ class_embeddings.T
        is_other_name = is_named & (labels[:, None] != torch.arange(len(is_named)))
        scale = cosines[is_other_name if is_other_name.any() else ...].std(correction=0)
        scale = scale.clamp(min=MIN_COSINE_DEVIATION)
        median = cosines[has_name, labels[has_name]].median()
        return cls(class_embeddings / scale, -median / scale * is_named)


class ClassMeans(NamedTuple):
    means: Tensor  # [C, D], unit vectors; zero for a class without images
    reliabilities: Tensor  # [C], n / (n + 1) for a class whose image weights sum to n

    @classmethod
    def fit(
        cls, embeddings: Tensor, labels: Tensor, weights: Tensor, class_count: int
    ) -> ClassMeans:
        sizes = labels.bincount(weights, minlength=class_count)
        sums = sum_by_class(embeddings * weights[:, None], labels, class_count)
        return cls(F.normalize(sums), sizes / (sizes + 1))


def compute_center(features: Tensor, labels: Tensor, class_count: int) -> Tensor:
    """Return the mean [D] of the class means, which the largest classes do not dominate."""
    sizes = labels.bincount(minlength=class_count)
    return (sum_by_class(features, labels, class_count) / sizes[:, None])[sizes > 0].mean(0)


def sum_by_class(vectors: Tensor, labels: Tensor, class_count: int) -> Tensor:
    return vectors.new_zeros(class_count, vectors.shape[1]).index_add_(0, labels, vectors)
