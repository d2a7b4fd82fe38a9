"""DANN (Ganin et al. 2016): domain-invariant features by adversarial training."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.config.training_params import Phase1Params
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.method import Method
from foodtail.training.shared.discriminator import Discriminator

BOTTLENECK_WIDTH = 256


class Dann(Method):
    spec = MethodSpec(
        options={"weight": 1, "encoder_pace": 0.1},
        constraints={"weight": "non_negative", "encoder_pace": "non_negative"},
        needs_two_domains=True,
    )

    @staticmethod
    def get_head_overrides(params: Phase1Params, options: Mapping[str, float]) -> dict[str, Any]:
        return {"projection": params.projection or BOTTLENECK_WIDTH, "is_bottleneck": True}

    def setup(self) -> None:
        discriminator = Discriminator(self.get_discriminator_input_width())
        self.discriminator = self.trainable_modules["discriminator"] = discriminator

    def get_discriminator_input_width(self) -> int:
        return self.linear.in_features

    def compute_discriminator_input(self, outputs: ClassifierOutput) -> Tensor:
        return outputs.fused_embedding

    def get_domain_smoothing(self) -> float:
        """Return the label smoothing of the domain targets."""
        return 0

    def compute_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        features = self.compute_discriminator_input(outputs)
        domain_loss = self.discriminator.compute_loss(features, batch, self.get_domain_smoothing())
        return super().compute_loss(outputs, batch) + self.options["weight"] * domain_loss
