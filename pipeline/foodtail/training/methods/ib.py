"""Influence-balanced loss (Park et al. 2021): down-weights images with a high influence."""

from torch import Tensor
from torch.nn import functional as F

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_cross_entropy
from foodtail.training.method import Method


class InfluenceBalanced(Method):
    spec = MethodSpec(
        options={"start": 0.5, "alpha": 1000},
        constraints={"start": "fraction", "alpha": "non_negative"},
    )

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        losses, labels = compute_cross_entropy(outputs.logits, batch), batch.labels[:, 0]
        if batch.progress < self.options["start"]:
            return losses.mean()
        errors = outputs.logits.softmax(1) - F.one_hot(labels, len(self.class_sizes))
        influence = (errors.abs().sum(1) * outputs.fused_embedding.abs().sum(1)).detach()
        class_weights = 1 / self.class_sizes / (1 / self.class_sizes).mean()
        return (class_weights[labels] * losses * self.options["alpha"] / (influence + 1e-3)).mean()

    def get_learned_class_counts(self) -> None:
        """Return None, because the final class weights cancel the imbalance."""
