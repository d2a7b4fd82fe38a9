"""VLP-UDA (Zhou and Zhou 2024): an image-text encoder's zero-shot logits guide a new head."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.config.method_spec import MethodSpec
from foodtail.config.training_params import Phase1Params
from foodtail.models.heads import ClassifierOutput
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_cross_entropy
from foodtail.training.method import Method
from foodtail.training.shared.discriminator import compute_ramp_weight

ZERO_SHOT_SCALE = 100


class VlpUda(Method):
    spec = MethodSpec(
        options={"encoder_pace": 0.001},
        constraints={"encoder_pace": "non_negative"},
        needs_two_domains=True,
        needs_class_embeddings="image_text",
        uses_projection=False,
    )

    @staticmethod
    def get_head_overrides(params: Phase1Params, options: Mapping[str, float]) -> dict[str, Any]:
        return {"projection": None}  # image features must stay in the text embedding space

    def setup(self) -> None:
        self.class_embeddings = self.dataset.encoder_outputs.get_class_embeddings().to(self.device)

    def compute_classification_loss(self, outputs: ClassifierOutput, batch: Batch) -> Tensor:
        zero_shot_logits = (
            ZERO_SHOT_SCALE * F.normalize(outputs.image_embedding) @ self.class_embeddings.T
        )
        is_target = ~batch.is_source
        p, q = outputs.logits[is_target].softmax(1), zero_shot_logits[is_target].softmax(1)
        log_p = outputs.logits[is_target].log_softmax(1)
        agreement = (-F.kl_div(log_p, q, reduction="none").sum(1)).exp().detach()
        head_impurity = compute_gini_impurity(p, agreement)
        mixture_impurity = compute_gini_impurity((p + q.detach()) / 2, 1 - agreement)
        zero_shot_impurity = compute_gini_impurity(q, torch.ones_like(agreement))
        impurity_loss = 0.25 * (head_impurity + mixture_impurity) + 0.025 * zero_shot_impurity
        zero_shot_loss = 0.1 * compute_cross_entropy(zero_shot_logits, batch).mean()
        loss = super().compute_classification_loss(outputs, batch)
        return loss + zero_shot_loss + compute_ramp_weight(batch.progress) * impurity_loss


def compute_gini_impurity(probabilities: Tensor, weights: Tensor) -> Tensor:
    """Return an impurity that is lowest when predictions are confident and diverse."""
    class_totals = probabilities.sum(0).detach().clamp(min=1e-12)
    return weights @ (1 - (probabilities.square() / class_totals).sum(1))
