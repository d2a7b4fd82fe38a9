"""LDAM with deferred reweighting (Cao et al. 2019): rarer classes get wider margins."""

from torch import Tensor
from torch.nn import functional as F

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.shared.cosine_head import CosineMethod


class Ldam(CosineMethod):
    spec = MethodSpec(
        options={"max_margin": 0.5, "scale": 30, "start": 0.8, "beta": 0.9999},
        constraints={
            "max_margin": "non_negative",
            "scale": "non_negative",
            "start": "fraction",
            "beta": "fraction",
        },
    )

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        options, labels = self.options, batch.labels[:, 0]
        margins = options["max_margin"] * (self.class_sizes / self.class_sizes.min()) ** -0.25
        logits = outputs.logits - options["scale"] * margins * F.one_hot(labels, len(margins))
        if batch.progress < options["start"]:
            return F.cross_entropy(logits, labels)
        beta = options["beta"]
        effective_counts = (
            (1 - beta**self.class_sizes) / (1 - beta) if beta < 1 else self.class_sizes
        )
        return F.cross_entropy(logits, labels, weight=1 / effective_counts)  # a weighted mean

    def get_learned_class_counts(self) -> None:
        """Return None, because the final class weights cancel the imbalance."""
