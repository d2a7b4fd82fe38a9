"""CMAL-Net (Liu et al. 2023): experts at three depths train on each other's attention crops."""

from collections.abc import Iterator

import torch

from foodtail.config.method_spec import MethodSpec
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_cross_entropy
from foodtail.training.method import StepOutput
from foodtail.training.shared.fine_grained import FineGrainedMethod, compute_cross_entropy_step


class Cmal(FineGrainedMethod):
    spec = MethodSpec(needs_feature_maps=True, uses_projection=False)
    head_kind = "cmal"

    def training_steps(self, batch: Batch) -> Iterator[StepOutput]:
        ensemble = self.head.run_experts(self.backbone, batch.inputs)
        *expert_crops, joint_crop = self.head.compute_attention_crops(batch.inputs, ensemble)
        yield compute_cross_entropy_step(ensemble.expert_outputs[2].logits, batch)
        for depth in (1, 0):
            candidates = [batch.inputs, *expert_crops[:depth], *expert_crops[depth + 1 :]]
            pixels = candidates[int(torch.randint(len(candidates), (), generator=self.generator))]
            yield self.compute_expert_step(depth, pixels, batch)
        all_logits = self.head.run_experts(self.backbone, joint_crop).logits
        losses = torch.stack([compute_cross_entropy(logits, batch).mean() for logits in all_logits])
        yield StepOutput.from_logits(losses.sum(), all_logits.sum(0), batch)
        joint_logits = self.head.run_experts(self.backbone, batch.inputs).joint_logits
        yield compute_cross_entropy_step(joint_logits, batch)
