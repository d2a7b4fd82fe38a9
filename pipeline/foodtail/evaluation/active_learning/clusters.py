"""Clustering of the images that resemble no class into candidates for new classes."""

import torch
from sklearn.cluster import AgglomerativeClustering
from torch import Tensor

from foodtail.evaluation.prototypes.similarity import sum_by_class

MIN_CLUSTER_SIZE = 3
COHESION_FRACTION = 0.9  # of the mean cosine within a class, which a cluster must reach
DEFAULT_COHESION = 0.6  # if no class has two images


def estimate_min_cosine(embeddings: Tensor, labels: Tensor) -> float:
    """Return the threshold for `find_clusters`, from labeled unit `embeddings` [N, D].

    Fine-grained classes are tight and close to each other, so no constant suits every project.
    """
    sizes = labels.bincount()
    sums = sum_by_class(embeddings, labels, len(sizes))
    mean_cosines = ((sums.square().sum(1) - sizes) / (sizes * (sizes - 1)))[sizes > 1]
    cohesion = mean_cosines.mean().item() if len(mean_cosines) else DEFAULT_COHESION
    return COHESION_FRACTION * cohesion


def find_clusters(embeddings: Tensor, min_cosine: float) -> list[Tensor]:
    """Return the row indices of each cluster, in descending similarity to its mean.

    Average linkage joins the unit `embeddings` [N, D] while their mean cosine exceeds `min_cosine`.
    """
    if len(embeddings) < MIN_CLUSTER_SIZE:
        return []
    clustering = AgglomerativeClustering(
        None, metric="precomputed", linkage="average", distance_threshold=1 - min_cosine
    )
    distances = (1 - embeddings @ embeddings.T).clamp(min=0)
    assignments = torch.from_numpy(clustering.fit_predict(distances.numpy()))
    clusters = assignments.argsort(stable=True).split(assignments.bincount().tolist())
    return [
        indices[distances[indices][:, indices].sum(1).argsort(stable=True)]
        for indices in clusters
        if len(indices) >= MIN_CLUSTER_SIZE
    ]
