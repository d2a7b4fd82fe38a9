"""Downscaled images, and the crops of them that are a fine-tuned encoder's input."""

import io
import math
import random

import numpy as np
from PIL import Image

from foodtail.data.decode import decode_image

VERSION = 1  # part of the cache key of thumbnails, and of results computed from them
CROP_MARGIN = 4 / 3  # a thumbnail's shorter edge divided by the encoder's image size
MAX_ASPECT = 4  # a panorama is center-cropped to this aspect ratio
CENTER_CROP_FRACTION = 0.875  # of the shorter edge, at inference
MAX_CROP_ASPECT = 4 / 3


def create_thumbnail(source: bytes | Image.Image, image_size: int) -> Image.Image:
    shorter_edge = math.ceil(image_size * CROP_MARGIN)
    image = decode_image(source, shorter_edge)
    width, height = (min(length, MAX_ASPECT * min(image.size)) for length in image.size)
    scale = min(1, shorter_edge / min(image.size))
    size = (round(width * scale), round(height * scale))
    return image.resize(size, Image.Resampling.BICUBIC, _compute_crop_box(image, width, height))


def encode_thumbnail(thumbnail: Image.Image, *, lossless: bool) -> bytes:
    """Encode as PNG, which matches the input of `predict`, or as smaller and faster JPEG."""
    buffer = io.BytesIO()
    thumbnail.info = {}  # its orientation and color profile are already applied
    if lossless:
        thumbnail.save(buffer, "PNG", compress_level=1)
    else:
        thumbnail.save(buffer, "JPEG", quality=95, subsampling=0)
    return buffer.getvalue()


def decode_thumbnail(data: bytes) -> Image.Image:
    return Image.open(io.BytesIO(data), formats=("JPEG", "PNG"))


def crop_center(thumbnail: Image.Image, image_size: int) -> np.ndarray:
    length = CENTER_CROP_FRACTION * min(thumbnail.size)
    return _resize_region(thumbnail, _compute_crop_box(thumbnail, length, length), image_size)


def crop_random(
    thumbnail: Image.Image, image_size: int, min_area: float, rng: random.Random
) -> np.ndarray:
    """Return a random resized crop, flipped horizontally with probability 0.5."""
    area = rng.uniform(min_area, 1) * thumbnail.width * thumbnail.height
    aspect = MAX_CROP_ASPECT ** rng.uniform(-1, 1)
    width, height = math.sqrt(area * aspect), math.sqrt(area / aspect)
    scale = min(1, thumbnail.width / width, thumbnail.height / height)
    box = _compute_crop_box(thumbnail, width * scale, height * scale, rng.random(), rng.random())
    pixels = _resize_region(thumbnail, box, image_size)
    return pixels[:, ::-1] if rng.random() < 0.5 else pixels


type Box = tuple[float, float, float, float]


def _compute_crop_box(
    image: Image.Image, width: float, height: float, x: float = 0.5, y: float = 0.5
) -> Box:
    """Return a crop box. `x` and `y` are the fractions of the margins to its left and above it."""
    margin_x, margin_y = max(0, image.width - width), max(0, image.height - height)
    return (
        x * margin_x,
        y * margin_y,
        image.width - (1 - x) * margin_x,
        image.height - (1 - y) * margin_y,
    )


def _resize_region(image: Image.Image, box: Box, image_size: int) -> np.ndarray:
    """Return the `box` region as uint8 [image_size, image_size, 3]."""
    return np.asarray(image.resize((image_size, image_size), Image.Resampling.BILINEAR, box))
