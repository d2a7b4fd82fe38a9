"""Focal loss (Lin et al. 2017): down-weights images that are already classified well."""

from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_cross_entropy
from foodtail.training.method import Method


class Focal(Method):
    spec = MethodSpec(options={"gamma": 2}, constraints={"gamma": "non_negative"})

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        losses = compute_cross_entropy(outputs.logits, batch)
        # The clamp keeps the gradient finite where gamma is below 1.
        error_probabilities = (1 - (-losses).exp()).clamp(min=1e-7)
        return (error_probabilities ** self.options["gamma"] * losses).mean()
