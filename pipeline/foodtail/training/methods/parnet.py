"""PAR-Net (Qiu et al. 2019): mines discriminative regions by adversarial erasing."""

from collections.abc import Iterator

import torch

from foodtail.config.method_spec import MethodSpec
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_cross_entropy
from foodtail.training.method import StepOutput
from foodtail.training.shared.fine_grained import FineGrainedMethod


class Parnet(FineGrainedMethod):
    spec = MethodSpec(needs_feature_maps=True, uses_projection=False)
    head_kind = "parnet"

    def training_steps(self, batch: Batch) -> Iterator[StepOutput]:
        feature, pass_logits = self.head.mine_regions(
            self.backbone, batch.inputs, batch.labels[:, 0]
        )
        joint_logits = self.head.joint_classifier(feature.detach())
        losses = torch.stack(
            [compute_cross_entropy(logits, batch).mean() for logits in (*pass_logits, joint_logits)]
        )
        yield StepOutput.from_logits(losses.sum(), joint_logits, batch)
