"""Initialization and training objective of the name-anchored linear probe."""

from typing import NamedTuple

import torch
from torch import Tensor

from foodtail.config.training_params import Phase1Params
from foodtail.models.heads import NameAnchoredHead, NameAnchoredSpec
from foodtail.training.batches import Batch
from foodtail.training.losses import compute_balanced_softmax_loss

# Training raises the logits of classes with images, so a class with none needs a compensating bias.
ZERO_SHOT_BIAS = 1.3
CLASS_MEAN_WEIGHT = 0.6  # the weight of a class's mean feature where it replaces a placeholder name


class ProbeSettings(NamedTuple):
    name_scale: float
    photo_scale: float
    caption_weight: float
    weight_penalty: float
    bias_penalty: float
    whitening: float
    web_weight: float = 1

    @classmethod
    def from_params(
        cls, params: Phase1Params, tuned_spec: NameAnchoredSpec | None = None
    ) -> ProbeSettings:
        values = params.model_dump() | (tuned_spec.model_dump() if tuned_spec else {})
        return cls(**{name: values[name] for name in cls._fields if name in values})


def initialize_head(
    images: Batch, class_embeddings: Tensor, settings: ProbeSettings
) -> NameAnchoredHead:
    """Return a zero-shot head with the feature mean and the whitening of `images`.

    A zero row of `class_embeddings` marks a placeholder name.
    """
    is_whitened = settings.whitening > 0
    spec = NameAnchoredSpec(kind="name_anchored", is_whitened=is_whitened, **settings._asdict())
    head = NameAnchoredHead(spec, class_embeddings.clone()).to(images.inputs.device)
    fused, labels = head.fuse_features(images.inputs, images.captions), images.labels[:, 0]
    sizes = labels.bincount(minlength=len(class_embeddings))[:, None]
    head.feature_mean = fused.mean(0)
    sums = torch.zeros_like(head.class_embeddings).index_add_(0, labels, fused)
    means = sums / sizes.clamp(min=1)
    is_named = head.class_embeddings.any(1, keepdim=True)
    if is_named.any():
        offsets = CLASS_MEAN_WEIGHT * (means - means[sizes[:, 0] > 0].mean(0)) * (sizes > 0)
        replacements = head.class_embeddings[is_named[:, 0]].mean(0) + offsets
        head.class_embeddings = head.class_embeddings.where(is_named, replacements)
    if settings.name_scale:
        head.zero_shot_bias = ZERO_SHOT_BIAS * (is_named & (sizes == 0))[:, 0].float()
    if is_whitened:
        centered_means = means - head.feature_mean
        head.whitening = _compute_whitening(fused, centered_means, sizes, settings.whitening)
    return head


def _compute_whitening(fused: Tensor, means: Tensor, sizes: Tensor, strength: float) -> Tensor:
    """Return a matrix that shrinks directions of within-class variance, such as lighting.

    The covariance is pooled, so small classes benefit from large ones. The total variance is
    preserved, and with it the strength of the penalty.
    """
    feature_mean = fused.mean(0)
    scatter = sum(
        ((chunk - feature_mean).T @ (chunk - feature_mean)).cpu().double()
        for chunk in fused.split(2**14)
    )
    assert isinstance(scatter, Tensor)
    between_class_scatter = ((means * sizes).T @ means).cpu().double()
    eigenvalues, eigenvectors = torch.linalg.eigh(scatter - between_class_scatter)
    if eigenvalues.sum() <= 1e-4 * scatter.trace():  # no class has two distinct images
        return torch.eye(len(eigenvectors)).to(fused)
    shrunk_eigenvalues = strength * eigenvalues.clamp(min=0) / eigenvalues.mean() + 1 - strength
    whitening = (eigenvectors * shrunk_eigenvalues.rsqrt()) @ eigenvectors.T
    scale = (scatter.trace() / (whitening @ scatter * whitening).sum()).sqrt()
    return (whitening * scale).to(fused)


def compute_image_losses(
    logits: Tensor, batch: Batch, counts: Tensor, settings: ProbeSettings
) -> Tensor:
    """Return each image's balanced softmax loss [B], with web images scaled by `web_weight`."""
    losses = compute_balanced_softmax_loss(logits, batch, counts)
    return losses.where(~batch.is_source, settings.web_weight * losses)


def compute_penalty(head: NameAnchoredHead, settings: ProbeSettings) -> Tensor:
    """Return the L2 penalty, to be added to a loss that is summed over all images."""
    weight_term = settings.weight_penalty * head.weight.square().sum()
    return weight_term + settings.bias_penalty * head.bias.square().sum()
