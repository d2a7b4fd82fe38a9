"""PRENet (Min et al. 2023): progressive training of stages, with a reward for their divergence."""

from collections.abc import Iterator, Sequence
from itertools import permutations

import torch
from torch import Tensor

from foodtail.config.method_spec import MethodSpec
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_cross_entropy
from foodtail.training.method import StepOutput
from foodtail.training.shared.fine_grained import FineGrainedMethod

EPSILON = 1e-4  # added to each probability, so that the maximized divergence is bounded


class Prenet(FineGrainedMethod):
    spec = MethodSpec(
        options={"divergence_weight": 0.5},
        constraints={"divergence_weight": "non_negative"},
        needs_feature_maps=True,
        uses_projection=False,
    )
    head_kind = "prenet"

    def training_steps(self, batch: Batch) -> Iterator[StepOutput]:
        for depth in range(3):
            yield self.compute_expert_step(depth, batch.inputs, batch)
        ensemble = self.head.run_experts(self.backbone, batch.inputs)
        mean_divergence = compute_mean_divergence(
            [expert_output.feature for expert_output in ensemble.expert_outputs]
        )
        joint_loss = 2 * compute_cross_entropy(ensemble.joint_logits, batch).mean()
        loss = joint_loss - self.options["divergence_weight"] * mean_divergence
        yield StepOutput.from_logits(loss, ensemble.logits.sum(0), batch)


def compute_mean_divergence(features: Sequence[Tensor]) -> Tensor:
    """Return the mean KL divergence between pairs of stages' softmaxes over their channels."""
    pairs = permutations([feature.softmax(1) for feature in features], 2)
    return torch.stack(
        [(p * ((p + EPSILON) / (q + EPSILON)).log()).sum(1) for p, q in pairs]
    ).mean()
