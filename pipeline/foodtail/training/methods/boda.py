"""BoDA (Yang et al. 2022): aligns each feature with its class's centroid in the other domain."""

import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.method import Method
from foodtail.training.shared.running_means import RunningMeans


class Boda(Method):
    spec = MethodSpec(
        options={"weight": 0.1, "coral_weight": 0.1, "start": 0.2},
        constraints={"weight": "non_negative", "coral_weight": "non_negative", "start": "fraction"},
        needs_two_domains=True,
    )

    def setup(self) -> None:
        centroids = RunningMeans(2 * len(self.class_sizes), self.linear.in_features)
        self.centroids = self.trainable_modules["centroids"] = centroids

    def on_epoch_start(self, epoch: int) -> None:
        self.centroids.decay_history()

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        features = outputs.fused_embedding
        groups = batch.get_domain_class_indices(len(self.class_sizes))
        self.centroids.add_features(features, groups)
        loss = super().compute_classification_loss(outputs, batch)
        loss = loss + self.options["coral_weight"] * compute_coral_loss(features, batch.is_source)
        if batch.progress < self.options["start"]:
            return loss
        return loss + self.options["weight"] * self.compute_transfer_loss(features, groups)

    def compute_transfer_loss(self, features: Tensor, groups: Tensor) -> Tensor:
        """Return the mean loss over images whose class is in both domains, or 0 if none is."""
        sizes, is_seen = self.domain_class_counts.flatten().clamp(min=1), self.centroids.is_seen
        paired_groups = (groups + len(sizes) // 2) % len(sizes)
        features, groups, paired_groups = (
            tensor[is_seen[paired_groups]] for tensor in (features, groups, paired_groups)
        )
        group_sizes = sizes[groups, None]
        distances = torch.cdist(features, self.centroids.means)
        logits = -distances / group_sizes * (sizes / group_sizes).sqrt()
        is_candidate = is_seen & (torch.arange(len(sizes), device=groups.device) != groups[:, None])
        total_loss = F.cross_entropy(
            logits.where(is_candidate, -torch.inf), paired_groups, reduction="sum"
        )
        return total_loss / max(1, len(paired_groups))


def compute_coral_loss(features: Tensor, is_source: Tensor) -> Tensor:
    """Return the distance between the domains' means and covariances (Sun and Saenko 2016)."""
    source, target = features[is_source], features[~is_source]
    if min(len(source), len(target)) < 2:
        return features.new_zeros(())
    return F.mse_loss(source.mean(0), target.mean(0)) + F.mse_loss(source.T.cov(), target.T.cov())
