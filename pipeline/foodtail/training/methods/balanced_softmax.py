"""Balanced softmax (Ren et al. 2020), which is also Wang et al.'s calibration loss."""

from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_balanced_softmax_loss
from foodtail.training.method import Method


class BalancedSoftmax(Method):
    spec = MethodSpec(corrects_prior=True)

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        return compute_balanced_softmax_loss(outputs.logits, batch, self.domain_class_counts).mean()
