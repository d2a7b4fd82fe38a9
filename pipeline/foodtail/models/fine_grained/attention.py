"""Class activation maps, and cropping or erasing the region that they select."""

import torch
from torch import Tensor
from torch.nn import functional as F

HEATMAP_SIZE = 32
THRESHOLD = 0.5


def compute_activation_map(maps: Tensor, weights: Tensor) -> Tensor:
    """Return heatmaps from feature `maps` [B, D, h, w] and each image's class `weights` [B, D]."""
    heatmaps = torch.einsum("bdhw,bd->bhw", maps.detach(), weights.detach())[:, None]
    return normalize_heatmap(F.interpolate(heatmaps, HEATMAP_SIZE, mode="bilinear")[:, 0])


def normalize_heatmap(heatmaps: Tensor) -> Tensor:
    """Scale each heatmap [B, size, size] to the range 0 to 1. A constant one becomes all 1."""
    low, high = heatmaps.amin((1, 2), keepdim=True), heatmaps.amax((1, 2), keepdim=True)
    return 1 - (high - heatmaps) / (high - low).clamp(min=1e-4)


def compute_bounding_box(heatmaps: Tensor) -> tuple[Tensor, Tensor]:
    """Return the (x, y) corners [B, 2] of the region at or above THRESHOLD, from 0 to 1."""
    is_active = torch.stack([heatmaps.amax(1), heatmaps.amax(2)], 1) >= THRESHOLD
    starts = torch.arange(heatmaps.shape[1], device=heatmaps.device) / heatmaps.shape[1]
    return starts.where(is_active, 1).amin(2), starts.where(is_active, 0).amax(
        2
    ) + 1 / heatmaps.shape[1]


def crop_region(pixels: Tensor, heatmaps: Tensor, margin: float = 0) -> Tensor:
    """Return each heatmap's bounding box, resized to the image size."""
    start, end = compute_bounding_box(heatmaps)
    start, end = (start - margin).clamp(min=0)[..., None], (end + margin).clamp(max=1)[..., None]
    x, y = (2 * (start + (end - start) * _compute_pixel_centers(pixels)) - 1).unbind(1)
    grid = torch.stack(torch.broadcast_tensors(x[:, None], y[:, :, None]), 3)
    return F.grid_sample(pixels.float(), grid, padding_mode="border", align_corners=False)


def erase_region(pixels: Tensor, heatmaps: Tensor, fill_color: Tensor) -> Tensor:
    """Return `pixels` with each heatmap's bounding box set to `fill_color`."""
    start, end = (corner[..., None] for corner in compute_bounding_box(heatmaps))
    x, y = (
        (start < _compute_pixel_centers(pixels)) & (_compute_pixel_centers(pixels) < end)
    ).unbind(1)
    return fill_color.where((x[:, None] & y[:, :, None])[:, None], pixels.float())


def _compute_pixel_centers(pixels: Tensor) -> Tensor:
    return (torch.arange(pixels.shape[3], device=pixels.device) + 0.5) / pixels.shape[3]
