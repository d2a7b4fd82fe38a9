"""Wang et al.'s alignment of image and caption embeddings."""

from functools import cache

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def compute_alignment_loss(
    image_embeddings: Tensor, caption_embeddings: Tensor, captions: Tensor, margin: float
) -> Tensor:
    """Return Wang et al.'s triplet loss (equation 1), averaged over pairs of distinct captions."""
    cosines = F.normalize(image_embeddings) @ F.normalize(caption_embeddings).T
    positives = cosines.diagonal()
    losses = (cosines - positives[:, None] + margin).relu() + (cosines - positives + margin).relu()
    _, caption_ids = torch.unique(captions.flatten(1), dim=0, return_inverse=True)
    is_negative = caption_ids[:, None] != caption_ids
    return (losses * is_negative).sum() / is_negative.sum().clamp(min=1)


def create_frozen_targets(captions: Tensor, width: int) -> Tensor:
    """Map sentence embeddings [B, 1 + ingredients, X] to [B, width], with no trained weight.

    The title and the ingredient list count equally.
    """
    embeddings = captions[:, 0] + F.normalize(captions[:, 1:].sum(1))
    return embeddings @ _create_projection(embeddings.shape[1], width, embeddings.device)


@cache
def _create_projection(input_width: int, output_width: int, device: torch.device) -> Tensor:
    """Return a constant matrix that preserves cosines, exactly unless the output is narrower."""
    matrix = torch.empty(input_width, output_width)
    return nn.init.orthogonal_(matrix, generator=torch.Generator().manual_seed(0)).to(device)
