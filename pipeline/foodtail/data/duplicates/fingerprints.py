"""A 116-byte perceptual hash of an image, and its correlation with a window of another image.

    layout hash   the signs of the 128 lowest DCT coefficients of the central 60% of each side
    detail hash   for each of 5 x 5 tiles, the signs of 32 random projections of its fine detail

A window is (top, bottom, left, right): the hashed image's edges, as fractions of the query's sides.
"""

import hashlib
from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from foodtail.data import decode

VERSION = 1  # of the hash function; in the cache key and in the saved model
GRAYSCALE_SIZE = 160
TILES_PER_SIDE, TILE_SIZE, BITS_PER_TILE = 5, 16, 32
SAMPLE_SIZE = TILES_PER_SIDE * TILE_SIZE
LAYOUT_MARGIN = 0.2  # so that any crop to 80% of each side contains the whole layout region
LAYOUT_BITS, FREQUENCY_COUNT = 128, 13
LAYOUT_BYTES = LAYOUT_BITS // 8
FINGERPRINT_BYTES = LAYOUT_BYTES + TILES_PER_SIDE**2 * BITS_PER_TILE // 8
MIN_CONTRAST = 4.0  # standard deviation in gray levels; lower contrast is not amplified
MIN_TILE_DETAIL = 0.02  # RMS, relative to the contrast; a tile with less is flat
FULL_WINDOW = np.array([0.0, 1.0, 0.0, 1.0])

_FREQUENCIES = np.indices((FREQUENCY_COUNT, FREQUENCY_COUNT)).reshape(2, -1)
_RADII = np.hypot(*_FREQUENCIES).astype(np.float32)
_ORDER = np.argsort((_FREQUENCIES**2).sum(0), kind="stable")[1 : LAYOUT_BITS + 1]
# Unlike NumPy's generators, SHAKE gives the same stream in every release.
_RANDOM_BYTES = hashlib.shake_128(b"foodtail").digest(TILE_SIZE**2 * BITS_PER_TILE // 8)


def unpack_signs(packed: np.ndarray) -> np.ndarray:
    """Convert uint8 [..., B] to float32 [..., 8 B] of -1 and 1."""
    return np.unpackbits(packed, axis=-1).astype(np.float32) * 2 - 1


_PROJECTION = unpack_signs(np.frombuffer(_RANDOM_BYTES, np.uint8)).reshape(-1, BITS_PER_TILE)


class Descriptor(NamedTuple):
    """The real values whose signs are a fingerprint."""

    layout: np.ndarray  # [LAYOUT_BITS]
    tiles: np.ndarray  # [25, BITS_PER_TILE]
    tile_detail: np.ndarray  # [25], RMS relative to the contrast


def load_grayscale(source: bytes | Image.Image) -> np.ndarray:
    """Decode to a smoothed float32 square of GRAYSCALE_SIZE, normalized in mean and contrast."""
    image = decode.decode_image(source, GRAYSCALE_SIZE // 2).convert("L")
    pixels = decode.resize_square(image, GRAYSCALE_SIZE, Image.Resampling.BICUBIC)
    pixels = pixels.astype(np.float32)
    pixels = np.asarray(cv2.GaussianBlur(pixels, (0, 0), 1.6), np.float32)
    return (pixels - pixels.mean()) / np.maximum(pixels.std(), MIN_CONTRAST)


def compute_fingerprint(source: bytes | Image.Image) -> bytes:
    """Return the layout hash, then the detail hash, in which a flat tile is all zeros."""
    descriptor = describe_window(load_grayscale(source), FULL_WINDOW)
    tiles = (descriptor.tiles > 0) & (descriptor.tile_detail[:, None] > MIN_TILE_DETAIL)
    return np.packbits(descriptor.layout > 0).tobytes() + np.packbits(tiles).tobytes()


def create_dct_basis(intervals: np.ndarray, size: int) -> np.ndarray:
    """Return [I, FREQUENCY_COUNT, size]: cosines over the layout region of each interval [I, 2]."""
    length = np.diff(intervals) * (1 - 2 * LAYOUT_MARGIN)
    start = intervals.mean(1, keepdims=True) - length / 2
    edges = ((np.linspace(0, 1, size + 1) - start) / length).clip(0, 1)[:, None]
    frequencies = np.arange(FREQUENCY_COUNT)[:, None]
    integrals = edges * np.sinc(frequencies * edges)
    return np.diff(integrals).round(9).astype(np.float32)


def compute_layouts(grayscale: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return whitened DCT coefficients [I * I, LAYOUT_BITS] for each pair of `basis` intervals."""
    rows, columns = _FREQUENCIES[:, _ORDER]
    interval_count, _, size = basis.shape
    flat_basis = basis.reshape(-1, size)
    products = flat_basis @ grayscale @ flat_basis.T
    coefficients = products.reshape((interval_count, FREQUENCY_COUNT) * 2)[:, rows, :, columns]
    return np.ascontiguousarray(coefficients.reshape(LAYOUT_BITS, -1).T * _RADII[_ORDER])


def mirror_layouts(layouts: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    """Return the layouts [..., LAYOUT_BITS] of the same regions, flipped along the image `axes`."""
    is_odd = _FREQUENCIES[list(axes)].sum(0)[_ORDER] % 2
    return np.asarray(layouts * (1 - 2 * is_odd).astype(np.float32))


_SAMPLE_BASIS = create_dct_basis(np.array([[0.0, 1.0]]), SAMPLE_SIZE)[0]


def describe_window(grayscale: np.ndarray, window: np.ndarray) -> Descriptor:
    top, bottom, left, right = window * GRAYSCALE_SIZE
    step_x, step_y = (right - left) / SAMPLE_SIZE, (bottom - top) / SAMPLE_SIZE
    affine = np.array([[step_x, 0, left + (step_x - 1) / 2], [0, step_y, top + (step_y - 1) / 2]])
    sample = cv2.warpAffine(
        grayscale,
        affine,
        (SAMPLE_SIZE, SAMPLE_SIZE),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    layout = ((_SAMPLE_BASIS @ sample @ _SAMPLE_BASIS.T).ravel() * _RADII)[_ORDER]
    detail = sample - cv2.GaussianBlur(sample, (7, 7), 1.3)
    energy = detail**2
    # Local normalization keeps one strong edge, such as a caption's, from dominating its tile.
    normalized = detail / np.sqrt(cv2.blur(energy, (5, 5)) + MIN_TILE_DETAIL**2)
    tile_detail = np.sqrt(_split_tiles(energy).mean(1))
    return Descriptor(layout, _split_tiles(normalized) @ _PROJECTION, tile_detail)


def correlate_signs(values: np.ndarray, signs: np.ndarray) -> np.ndarray:
    """Estimate, along the last axis, the correlation of `values` with the source of `signs`."""
    return np.asarray(np.vecdot(values, signs) / (np.abs(values).sum(-1) + 1e-9))


def _split_tiles(sample: np.ndarray) -> np.ndarray:
    tiles = sample.reshape(TILES_PER_SIDE, TILE_SIZE, TILES_PER_SIDE, TILE_SIZE)
    return tiles.swapaxes(1, 2).reshape(TILES_PER_SIDE**2, -1)
