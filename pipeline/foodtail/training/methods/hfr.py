"""Hierarchical food recognition (Mao et al. 2021): an auxiliary loss on clusters of classes."""

import warnings

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.config.method_spec import MethodSpec
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.method import Method


class ClusterHead(nn.Linear):
    """Has one output per class, because the cluster count is unknown until mid-training."""

    cluster_by_class: Tensor  # [C]

    def __init__(self, width: int, class_count: int) -> None:
        super().__init__(width, class_count)
        self.register_buffer("cluster_by_class", torch.zeros(class_count, dtype=torch.long))

    def compute_loss(self, features: Tensor, labels: Tensor) -> Tensor:
        """Return the cross-entropy on cluster labels, which is 0 while there is one cluster."""
        logits = self(features)[:, : int(self.cluster_by_class.max()) + 1]
        return F.cross_entropy(logits, self.cluster_by_class[labels])


class Hfr(Method):
    spec = MethodSpec(
        options={"start": 0.5, "cluster_weight": 1},
        constraints={"start": "fraction", "cluster_weight": "non_negative"},
    )

    def setup(self) -> None:
        self.cluster_head = ClusterHead(self.linear.in_features, len(self.class_sizes))
        self.trainable_modules["clusters"] = self.cluster_head

    def on_epoch_start(self, epoch: int) -> None:
        if epoch == int(self.options["start"] * self.schedule.epochs):
            features = predict_dataset(self.classifier, self.dataset, "fused_embedding")
            overlaps = compute_class_overlaps(features, self.dataset.labels, len(self.class_sizes))
            self.cluster_head.cluster_by_class.copy_(cluster_classes(overlaps))

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        cluster_loss = self.cluster_head.compute_loss(outputs.fused_embedding, batch.labels[:, 0])
        return (
            super().compute_classification_loss(outputs, batch)
            + self.options["cluster_weight"] * cluster_loss
        )


def compute_class_overlaps(features: Tensor, labels: Tensor, class_count: int) -> Tensor:
    """Return the overlap [C, C] of the classes' Gaussians, averaged over feature dimensions."""
    sizes = labels.bincount(minlength=class_count).clamp(min=1)[:, None]
    zeros = features.new_zeros(class_count, features.shape[1])
    means = zeros.index_add(0, labels, features) / sizes
    squares = zeros.index_add(0, labels, (features - means[labels]).square())
    # Adding the pooled variance once gives a class of one image a nonzero deviation.
    deviations = ((squares + squares.sum(0) / len(labels)) / sizes).sqrt().clamp(min=1e-6)
    pairs = zip(means, deviations, strict=True)
    return torch.stack(
        [compute_gaussian_overlap(*pair, means, deviations).mean(1) for pair in pairs]
    )


def compute_gaussian_overlap(
    mean: Tensor, std: Tensor, other_mean: Tensor, other_std: Tensor
) -> Tensor:
    """Return the area under the minimum of the two densities."""
    # Standardized by the first Gaussian, the densities cross at the roots of a·x² + 2b·x + c.
    shift, ratio = (other_mean - mean) / std, other_std / std
    a, b, c = ratio**2 - 1, shift, -(shift**2) - 2 * ratio**2 * ratio.log()
    q = -(b + (b**2 - a * c).clamp(min=0).sqrt().copysign(b))
    gaps = (torch.special.ndtr(x) - torch.special.ndtr((x - shift) / ratio) for x in (q / a, c / q))
    return 1 - torch.stack([gap.abs().nan_to_num() for gap in gaps]).sum(0)


def cluster_classes(overlaps: Tensor) -> Tensor:
    """Return each class's cluster by affinity propagation, or all zeros if it finds none."""
    from sklearn.cluster import affinity_propagation  # here, because it is slow to import

    with warnings.catch_warnings(action="ignore"):
        _, cluster_indices = affinity_propagation(
            overlaps.double().numpy(), damping=0.8, max_iter=500, random_state=0
        )
    return torch.tensor(cluster_indices).clamp(min=0)
