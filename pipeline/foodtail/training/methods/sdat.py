"""SDAT (Rangwani et al. 2022): adversarial training with a sharpness-aware task loss.

The discriminator is CDAN's, and the task loss includes class confusion on the target domain.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.method import StepOutput
from foodtail.training.methods.dann import Dann
from foodtail.training.shared.look_ahead import compute_gradient, forward_with_perturbation


class Sdat(Dann):
    spec = MethodSpec(
        options={"weight": 1, "encoder_pace": 0.1, "rho": 0.05, "temperature": 2},
        constraints={
            "weight": "non_negative",
            "encoder_pace": "non_negative",
            "rho": "non_negative",
            "temperature": "positive",
        },
        needs_two_domains=True,
    )

    def get_discriminator_input_width(self) -> int:
        return self.linear.weight.numel()

    def compute_discriminator_input(self, outputs: ClassifierOutput) -> Tensor:
        """Return the flattened outer product of the class probabilities and the feature."""
        probabilities = outputs.logits.detach().softmax(1)
        return (probabilities[:, :, None] * outputs.fused_embedding[:, None]).flatten(1)

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        confusion = compute_class_confusion(
            outputs.logits[~batch.is_source] / self.options["temperature"]
        )
        return super().compute_classification_loss(outputs, batch) + confusion

    def training_steps(self, batch: Batch) -> Iterator[StepOutput]:
        outputs = self.classifier(batch.inputs, batch.captions)
        task_loss = self.compute_classification_loss(outputs, batch)
        gradient = compute_gradient(task_loss, self.classifier)
        step_size = self.options["rho"] / (torch.nn.utils.get_total_norm(gradient.values()) + 1e-12)
        outputs = forward_with_perturbation(self.classifier, step_size, gradient, batch)
        yield StepOutput.from_logits(self.compute_loss(outputs, batch), outputs.logits, batch)


def compute_class_confusion(logits: Tensor) -> Tensor:
    """Return the mean off-diagonal mass of the normalized class correlations (Jin et al. 2020)."""
    probabilities = logits.softmax(1)
    entropy_weights = 1 + (-torch.special.entr(probabilities.detach()).sum(1, keepdim=True)).exp()
    correlations = (entropy_weights * probabilities).T @ probabilities
    totals = correlations.sum(1)
    return ((totals - correlations.diagonal()) / (totals + 1e-12)).mean()
