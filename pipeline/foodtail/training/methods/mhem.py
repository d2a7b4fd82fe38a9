"""MHEM (Liang et al. 2022): moderate up-weighting of hard examples."""

from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_cross_entropy
from foodtail.training.method import Method


class Mhem(Method):
    """Computes the weight from the true class's probability alone, as in the paper."""

    spec = MethodSpec(
        options={"slope": 0.2, "offset": 0.9},
        constraints={"slope": "non_negative", "offset": "non_negative"},
    )

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        losses = compute_cross_entropy(outputs.logits, batch)
        modulation = self.options["slope"] * (self.options["offset"] + (-losses).exp())
        return ((1 - modulation).square() * losses).mean()
