"""The networks of CMAL, PRENet and PARNet. Their methods in training/methods train them."""

import copy
from typing import Any, Literal, NamedTuple

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.encoders.backbone import Backbone
from foodtail.models.fine_grained import attention
from foodtail.models.fine_grained.experts import (
    WIDTH,
    ExpertOutput,
    MlpClassifier,
    create_stage_experts,
)
from foodtail.models.heads import ClassifierOutput, Head

CROP_MARGIN = 0.1
KEY_WIDTH = 128
REGION_COUNT = 3


class EnsembleOutput(NamedTuple):
    expert_outputs: list[ExpertOutput]  # shallow to deep
    feature: Tensor  # the joint classifier's input
    joint_logits: Tensor

    @property
    def logits(self) -> Tensor:
        """Return the logits [4, B, C] of the three experts and the joint classifier."""
        return torch.stack([*(output.logits for output in self.expert_outputs), self.joint_logits])


class CmalHead(Head):
    """Sums the four sets of logits over the image and over its joint attention crop."""

    def __init__(self, backbone: Backbone, class_count: int) -> None:
        super().__init__()
        self.experts = create_stage_experts(backbone, class_count)
        self.joint_classifier = MlpClassifier(3 * WIDTH, class_count)

    def run_experts(self, backbone: Backbone, pixels: Tensor) -> EnsembleOutput:
        stages = backbone.extract_feature_maps(pixels)
        expert_outputs = [expert(stage) for expert, stage in zip(self.experts, stages, strict=True)]
        feature = torch.cat([output.feature for output in expert_outputs], 1)
        return EnsembleOutput(expert_outputs, feature, self.joint_classifier(feature))

    def compute_attention_crops(self, pixels: Tensor, ensemble: EnsembleOutput) -> list[Tensor]:
        """Return each expert's crop, and then the crop of their summed heatmaps."""
        experts: Any = self.experts
        heatmaps = [
            expert.compute_attention(output)
            for expert, output in zip(experts, ensemble.expert_outputs, strict=True)
        ]
        heatmaps.append(attention.normalize_heatmap(torch.stack(heatmaps).sum(0)))
        return [attention.crop_region(pixels, heatmap, CROP_MARGIN) for heatmap in heatmaps]

    def classify(self, backbone: Any, inputs: Tensor, captions: Tensor | None) -> ClassifierOutput:
        image_output = self.run_experts(backbone, inputs)
        joint_crop = self.compute_attention_crops(inputs, image_output)[-1]
        logits = image_output.logits + self.run_experts(backbone, joint_crop).logits
        return ClassifierOutput(image_output.feature, None, image_output.feature, logits.sum(0))


class PrenetHead(Head):
    """Classifies the global feature together with each stage's map after self-attention."""

    def __init__(self, backbone: Backbone, class_count: int) -> None:
        super().__init__()
        self.experts = create_stage_experts(backbone, class_count)
        self.query_key_projections = nn.ModuleList(
            nn.Linear(WIDTH, 2 * KEY_WIDTH) for _ in range(3)
        )
        self.joint_classifier = MlpClassifier(
            3 * WIDTH + backbone.get_stage_widths()[-1], class_count
        )

    def run_experts(self, backbone: Backbone, pixels: Tensor) -> EnsembleOutput:
        stages = backbone.extract_feature_maps(pixels)
        expert_outputs = [expert(stage) for expert, stage in zip(self.experts, stages, strict=True)]
        features = [stages[-1].mean((2, 3))]
        for projection, output in zip(self.query_key_projections, expert_outputs, strict=True):
            tokens = output.maps.flatten(2).mT[:, None]  # [B, 1, h·w, WIDTH]
            queries, keys = projection(tokens).chunk(2, 3)
            features.append(
                (tokens + F.scaled_dot_product_attention(queries, keys, tokens)).amax((1, 2))
            )
        feature = torch.cat(features, 1)
        return EnsembleOutput(expert_outputs, feature, self.joint_classifier(feature))

    def classify(self, backbone: Any, inputs: Tensor, captions: Tensor | None) -> ClassifierOutput:
        ensemble = self.run_experts(backbone, inputs)
        return ClassifierOutput(ensemble.feature, None, ensemble.feature, ensemble.logits.sum(0))


class ParnetHead(Head):
    """Uses the backbone as its primary network, and copies as the auxiliary and region networks."""

    def __init__(self, backbone: Backbone, class_count: int) -> None:
        super().__init__()
        width = backbone.get_stage_widths()[-1]
        self.auxiliary, self.region = copy.deepcopy(backbone), copy.deepcopy(backbone)
        self.primary_classifier, self.auxiliary_classifier, self.region_classifier = (
            nn.Linear(width, class_count) for _ in range(3)
        )
        self.joint_classifier = nn.Linear((1 + REGION_COUNT) * width, class_count)

    def mine_regions(
        self, backbone: Backbone, pixels: Tensor, labels: Tensor | None = None
    ) -> tuple[Tensor, list[Tensor]]:
        """Return the concatenated global and region features, and the logits of every pass.

        The regions are those of `labels`, or else of the primary network's predictions.
        """
        maps = backbone.extract_feature_maps(pixels)[-1]
        linear, erased_pixels = self.primary_classifier, pixels
        features = [maps.mean((2, 3))]
        logits = [linear(features[0])]
        labels = logits[0].argmax(1) if labels is None else labels
        for region_number in range(1, REGION_COUNT + 1):
            heatmap = attention.compute_activation_map(maps, linear.weight[labels])
            region_pixels = attention.crop_region(pixels, heatmap)
            features.append(self.region.extract_feature_maps(region_pixels)[-1].mean((2, 3)))
            logits.append(self.region_classifier(features[-1]))
            if region_number < REGION_COUNT:
                erased_pixels = attention.erase_region(erased_pixels, heatmap, backbone.mean)
                maps = self.auxiliary.extract_feature_maps(erased_pixels)[-1]
                linear = self.auxiliary_classifier
                logits.append(linear(maps.mean((2, 3))))
        return torch.cat(features, 1), logits

    def classify(self, backbone: Any, inputs: Tensor, captions: Tensor | None) -> ClassifierOutput:
        feature, _ = self.mine_regions(backbone, inputs)
        return ClassifierOutput(feature, None, feature, self.joint_classifier(feature))


class FineGrainedSpec(BaseModel):
    kind: Literal["cmal", "prenet", "parnet"]
    captions: None = None

    def build_head(self, class_count: int, embedding_width: int, backbone: Any) -> Head:
        head_classes = {"cmal": CmalHead, "prenet": PrenetHead, "parnet": ParnetHead}
        return head_classes[self.kind](backbone, class_count)
