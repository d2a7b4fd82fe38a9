"""Classification heads, from an image's feature and optional caption to logits."""

from typing import Literal, NamedTuple

import torch
from pydantic import BaseModel, ConfigDict, Field
from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.models.caption_encoder import CaptionEncoder, CaptionEncoderSpec


class ClassifierOutput(NamedTuple):
    image_embedding: Tensor  # [B, D]
    caption_embedding: Tensor | None  # [B, D], of the whole caption, from a trained caption encoder
    fused_embedding: Tensor  # [B, D], the input of a learned head's last layer
    logits: Tensor  # [B, C]


class Head(nn.Module):
    def classify(
        self, backbone: nn.Module | None, inputs: Tensor, captions: Tensor | None
    ) -> ClassifierOutput:
        """Classify `inputs`: pixels for `backbone`, or frozen features if it is None."""
        return self(backbone(inputs) if backbone else inputs, captions)


class AffineWeights(NamedTuple):
    image_weight: Tensor  # [C, D]
    caption_weight: Tensor  # [C, D]
    bias: Tensor  # [C]

    def compute_logits(self, features: Tensor, captions: Tensor | None) -> Tensor:
        logits = F.linear(features, self.image_weight, self.bias)
        return logits if captions is None else logits + F.linear(captions, self.caption_weight)


class NameAnchoredSpec(BaseModel):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    kind: Literal["name_anchored"]
    name_scale: float
    photo_scale: float
    caption_weight: float
    is_whitened: bool = False
    web_weight: float = 1  # the loss weight of a web image
    # Factors on the zero-shot logits and on the learned ones. The alias is the stored key.
    logit_scales: tuple[float, float] = Field(default=(1, 1), alias="trust")

    def build_head(
        self, class_count: int, embedding_width: int, backbone: nn.Module | None
    ) -> NameAnchoredHead:
        return NameAnchoredHead(self, torch.zeros(class_count, embedding_width))


class NameAnchoredHead(Head):
    """Adds a learned correction, initially zero, to the zero-shot logits.

        zero-shot:  name_scale · class_embeddings·x
        learned:    photo_scale · weight·whitening·(x + caption_weight · e − feature_mean) + bias

    Here x and e are the unit embeddings of the image and its caption. Under an L2 penalty, a class
    with one image stays near its zero-shot logit, and a class with many is fitted to its images.
    """

    class_embeddings: Tensor  # [C, D]
    feature_mean: Tensor  # [D], the mean fused feature of the training images
    whitening: Tensor | None  # [D, D]
    zero_shot_bias: Tensor  # [C], for the classes that have no training image

    def __init__(self, spec: NameAnchoredSpec, class_embeddings: Tensor) -> None:
        super().__init__()
        self.spec = spec
        self.register_buffer("class_embeddings", class_embeddings)
        self.register_buffer("feature_mean", torch.zeros_like(class_embeddings[0]))
        whitening = torch.eye(class_embeddings.shape[1]) if spec.is_whitened else None
        self.register_buffer("whitening", whitening)
        self.register_buffer("zero_shot_bias", torch.zeros_like(class_embeddings[:, 0]))
        self.weight = nn.Parameter(torch.zeros_like(class_embeddings))
        self.bias = nn.Parameter(torch.zeros_like(class_embeddings[:, 0]))

    def fuse_features(self, features: Tensor, captions: Tensor | None) -> Tensor:
        """Return Wang et al.'s additive fusion of the image and caption embeddings."""
        return features if captions is None else features + self.spec.caption_weight * captions

    def forward(self, features: Tensor, captions: Tensor | None) -> ClassifierOutput:
        weights = self.compute_affine_weights(*self.spec.logit_scales)
        logits = weights.compute_logits(features, captions)
        return ClassifierOutput(features, None, features, logits)

    def compute_logit_terms(self, features: Tensor, captions: Tensor | None) -> Tensor:
        """Return the zero-shot and the learned logits [2, B, C], without `logit_scales`."""
        terms = self.compute_affine_weights(1, 0), self.compute_affine_weights(0, 1)
        return torch.stack([weights.compute_logits(features, captions) for weights in terms])

    def compute_affine_weights(self, zero_shot_scale: float, learned_scale: float) -> AffineWeights:
        """Return the head as one affine map, with the given factor on each term."""
        learned_weight = learned_scale * self.spec.photo_scale * self.weight
        if self.whitening is not None:
            learned_weight = learned_weight @ self.whitening
        return AffineWeights(
            zero_shot_scale * self.spec.name_scale * self.class_embeddings + learned_weight,
            self.spec.caption_weight * learned_weight,
            learned_scale * (self.bias + self.zero_shot_bias) - learned_weight @ self.feature_mean,
        )


class LearnedSpec(BaseModel):
    kind: Literal["learned"] = "learned"
    width: int  # of the image encoder's feature
    feature_scale: float
    projection: int | None
    is_bottleneck: bool = False  # the projection ends in batch normalization and ReLU, not tanh
    cosine_scale: float | None  # None for an ordinary linear layer
    captions: CaptionEncoderSpec | None

    def build_head(
        self, class_count: int, embedding_width: int, backbone: nn.Module | None
    ) -> LearnedHead:
        return LearnedHead(self, class_count)


class LearnedHead(Head):
    """Applies a linear layer to e_I, or to e_I + e_T (Wang et al., section 3.2)."""

    def __init__(self, spec: LearnedSpec, class_count: int) -> None:
        super().__init__()
        self.spec = spec
        width = spec.projection or spec.width
        activation = [nn.BatchNorm1d(width), nn.ReLU()] if spec.is_bottleneck else [nn.Tanh()]
        layers = [nn.Linear(spec.width, width), *activation] if spec.projection else []
        self.projection = nn.Sequential(*layers)
        self.linear = nn.Linear(width, class_count, bias=spec.cosine_scale is None)
        self.caption_encoder = CaptionEncoder(spec.captions, width) if spec.captions else None

    def forward(self, features: Tensor, captions: Tensor | None) -> ClassifierOutput:
        fused = image_embedding = self.projection(self.spec.feature_scale * features)
        caption_embedding = None
        if self.caption_encoder and captions is not None:
            caption_embedding, fusion_term = self.caption_encoder(captions)
            fused = image_embedding + fusion_term
        if self.spec.cosine_scale is None:
            return ClassifierOutput(image_embedding, caption_embedding, fused, self.linear(fused))
        cosines = F.linear(F.normalize(fused), F.normalize(self.linear.weight))
        return ClassifierOutput(
            image_embedding, caption_embedding, fused, self.spec.cosine_scale * cosines
        )
