"""Visual-aware multi-image CutMix (He et al., section 4.2).

An image is any [channels, size, size] tensor: pixels, or the cells of a frozen encoder's grid.
"""

from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.config.section import Background


def find_most_similar(queries: Tensor, candidates: Tensor, k: int) -> Tensor:
    """Return the indices [B, k] of the `candidates` [N, D] nearest to `queries` [B, D] by cosine.

    If N is less than k, the indices repeat.
    """
    cosines = F.normalize(queries, dim=1) @ F.normalize(candidates, dim=1).T
    closest = cosines.topk(min(k, len(candidates))).indices
    return closest[:, torch.arange(k) % len(candidates)]


def sample_cutmix_masks(
    count: int,
    k: int,
    image_size: int,
    generator: torch.Generator,
    min_box: float = 0,
    background: Background = "head",
) -> Tensor:
    """Return source masks [count, size, size]: 0 selects the tail image, i its i-th partner.

    The background is the first partner or the tail image, and a square of each other partner is
    pasted on it. A square of the tail image is pasted last, so that no partner can hide it.
    """
    sample_squares = partial(_sample_squares, count, image_size, generator)
    background_source = int(background == "head" and k > 0)
    source_masks = torch.full((count, image_size, image_size), background_source, dtype=torch.uint8)
    for partner in range(background_source + 1, k + 1):
        source_masks.masked_fill_(sample_squares(1, image_size - 1), partner)
    min_length = max(1, int(min_box * image_size))
    max_length = image_size - 1 if background == "head" else min_length
    return source_masks.masked_fill_(sample_squares(min_length, max_length), 0)


def _sample_squares(
    count: int, image_size: int, generator: torch.Generator, min_length: int, max_length: int
) -> Tensor:
    """Return masks [count, size, size] of squares with a uniform side and position."""
    length = torch.randint(min_length, max_length + 1, (count, 1, 1), generator=generator)
    start = (torch.rand(count, 2, 1, generator=generator) * (image_size - length + 1)).long()
    positions = torch.arange(image_size)
    rows, columns = ((positions >= start) & (positions < start + length)).unbind(1)
    return rows[:, :, None] & columns[:, None, :]


def sample_standard_cutmix_masks(count: int, image_size: int, generator: torch.Generator) -> Tensor:
    """Return CutMix masks that share one partner box (1), of uniform area before clipping."""
    area, *center = torch.rand(3, generator=generator)
    offsets = (torch.arange(image_size) + 0.5) / image_size - torch.stack(center)[:, None]
    rows, columns = offsets.abs() < area.sqrt() / 2
    return (rows[:, None] & columns).byte().expand(count, -1, -1)


def apply_masks(images: Tensor, source_masks: Tensor) -> Tensor:
    """Mix `images` [B, 1 + k, C, size, size] into [B, C, size, size]."""
    index = source_masks[:, None, None].long().expand(-1, 1, images.shape[2], -1, -1)
    return images.gather(1, index).squeeze(1)
