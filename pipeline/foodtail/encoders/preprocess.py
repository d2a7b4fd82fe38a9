"""Resizing and normalization. They are separate steps, so that resizing can run on a thread."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image

from foodtail.data import decode, thumbnails
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.image_config import read_image_size, read_normalization
from foodtail.encoders.runtime import Runtime


@dataclass(frozen=True)
class SquareResize:
    image_size: int
    resample: int  # a Pillow filter
    mean: list[float]
    std: list[float]

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, image_size: int | None) -> SquareResize:
        image_size = image_size or read_image_size(checkpoint, "image_size")
        # Bicubic is the default of SigLIP's and BLIP's image processors.
        resample = checkpoint.preprocessing.get("resample", Image.Resampling.BICUBIC)
        return cls(image_size, resample, *read_normalization(checkpoint))

    @property
    def settings(self) -> dict[str, int]:
        """The cache key settings, besides the model's revision."""
        return {"side": self.image_size, "decoder": decode.VERSION}

    def load_pixels(self, source: bytes | Image.Image) -> np.ndarray:
        """Return `source` as uint8 [image_size, image_size, 3]."""
        return decode.resize_square(
            decode.decode_image(source, self.image_size), self.image_size, self.resample
        )

    def normalize_batch(self, pixels: Sequence[np.ndarray], runtime: Runtime) -> torch.Tensor:
        """Return the model's input, [B, 3, H, W]. The transfer to the device is in uint8."""
        return self.normalize_tensor(torch.from_numpy(np.stack(pixels)).to(runtime.device)).to(
            runtime.dtype
        )

    def normalize_tensor(self, pixels: torch.Tensor) -> torch.Tensor:
        """Map uint8 [B, H, W, 3] to normalized float32 [B, 3, H, W]."""
        batch = pixels.float() / 255
        batch = (batch - batch.new_tensor(self.mean)) / batch.new_tensor(self.std)
        return batch.permute(0, 3, 1, 2).contiguous()


@dataclass(frozen=True)
class CenterCrop:
    """The inference transform of a fine-tuned encoder."""

    image_size: int

    @property
    def settings(self) -> dict[str, int]:
        return {
            "side": self.image_size,
            "decoder": decode.VERSION,
            "thumbnails": thumbnails.VERSION,
        }

    def load_pixels(self, source: bytes | Image.Image) -> np.ndarray:
        return thumbnails.crop_center(
            thumbnails.create_thumbnail(source, self.image_size), self.image_size
        )


@dataclass(frozen=True)
class AspectResize:
    """A downscale that keeps the aspect ratio, for a model whose processor does the rest."""

    image_size: int  # the maximum length of the longer edge

    @property
    def settings(self) -> dict[str, int]:
        return {"longer_side": self.image_size, "decoder": decode.VERSION}

    def load_pixels(self, source: bytes | Image.Image) -> np.ndarray:
        image = decode.decode_image(source, self.image_size)
        image.thumbnail((self.image_size, self.image_size))
        return np.asarray(image)


type ImageTransform = SquareResize | CenterCrop | AspectResize


def stack_pixels(pixels: Sequence[np.ndarray]) -> torch.Tensor:
    """Return uint8 [B, 3, H, W] in channels-last memory format."""
    return torch.from_numpy(np.stack(pixels)).permute(0, 3, 1, 2)
