"""Vector scaling (Kini et al. 2021): logits are scaled and shifted by their classes' sizes."""

from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_cross_entropy, compute_log_prior
from foodtail.training.method import Method


class VectorScaling(Method):
    spec = MethodSpec(
        options={"gamma": 0.3, "tau": 1},
        constraints={"gamma": "non_negative", "tau": "non_negative"},
        corrects_prior=True,
    )

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        scales = (self.class_sizes / self.class_sizes.max()) ** self.options["gamma"]
        shifts = self.options["tau"] * compute_log_prior(batch, self.domain_class_counts)
        return compute_cross_entropy(outputs.logits * scales + shifts, batch).mean()
