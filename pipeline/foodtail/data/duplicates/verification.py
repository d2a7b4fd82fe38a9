"""Verify that an image is a resized, recompressed, cropped, rotated or overlaid version of another.

Such edits apply one affine transform to every pixel and preserve high-frequency detail. A second
capture of the same scene does not: its perspective, background and reflections differ. So the two
images are aligned, and their band-pass responses are correlated.
"""

from functools import cached_property

import cv2
import numpy as np
from PIL import Image, ImageOps

from foodtail.data.decode import decode_image, read_image_bytes

VERSION = 1  # part of the cache key of signatures and comparisons
IMAGE_SIZE = 224
# Keypoints are not invariant to mirroring, nor to the anisotropic scaling between two crops that
# were each resized to a square. So an original is indexed in each view: (stretch, is_mirrored).
VIEWS = [(stretch, is_mirrored) for is_mirrored in (False, True) for stretch in (1, 1.6, 1 / 1.6)]
MIN_MATCHES = 8
MIN_OVERLAP = 0.25  # as a fraction of each image
WINDOW_SIZE = 32  # of the local correlation, in pixels
MIN_TEXTURE = 0.7  # RMS detail in gray levels; less is only compression noise
MIN_CORRELATION = 0.9


class ImageView:
    """One of VIEWS of a grayscale image, resized to about IMAGE_SIZE² pixels."""

    def __init__(self, image: Image.Image, view: int = 0) -> None:
        stretch, is_mirrored = VIEWS[view]
        aspect = (stretch * image.width / image.height) ** 0.5
        width, height = (
            round(np.clip(IMAGE_SIZE * a, 64, 4 * IMAGE_SIZE)) for a in (aspect, 1 / aspect)
        )
        resized = image.resize((width, height), Image.Resampling.BICUBIC)
        self.grayscale = np.asarray(ImageOps.mirror(resized) if is_mirrored else resized)
        self.pixel_size = max(1, width / image.width, height / image.height)  # above 1 if upscaled

    @cached_property
    def keypoints(self) -> tuple[np.ndarray, np.ndarray | None]:
        sift = cv2.SIFT.create(300, enable_precise_upscale=True)
        points, descriptors = sift.detectAndCompute(self.grayscale, None)
        return np.array([point.pt for point in points], np.float32), descriptors


def load_comparison_image(path: str, digest: str) -> Image.Image:
    return decode_image(read_image_bytes(path, digest), IMAGE_SIZE // 2).convert("L")


def is_near_duplicate(first: ImageView, second: ImageView) -> bool:
    alignments = (align(first, second) for align in (_align_corners, _align_keypoints))
    return any(
        affine is not None and _measure_correlation(first, second, affine) >= MIN_CORRELATION
        for affine in alignments
    )


def _align_corners(first: ImageView, second: ImageView) -> np.ndarray:
    """Return the affine transform that maps corners to corners, which needs no keypoints."""
    y, x = np.divide(second.grayscale.shape, first.grayscale.shape)
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2]])


def _align_keypoints(first: ImageView, second: ImageView) -> np.ndarray | None:
    (points, descriptors), (second_points, second_descriptors) = first.keypoints, second.keypoints
    if descriptors is None or second_descriptors is None or len(second_points) < MIN_MATCHES:
        return None
    pairs = cv2.BFMatcher().knnMatch(descriptors, second_descriptors, k=2)
    matches = [best for best, next_best in pairs if best.distance < 0.8 * next_best.distance]
    if len(matches) < MIN_MATCHES:
        return None
    affine, inliers = cv2.estimateAffine2D(
        points[[match.queryIdx for match in matches]],
        second_points[[match.trainIdx for match in matches]],
        ransacReprojThreshold=2,
    )
    return affine if affine is not None and inliers.sum() >= MIN_MATCHES else None


def _measure_correlation(first: ImageView, second: ImageView, affine: np.ndarray) -> float:
    """Return the median local correlation of detail after alignment: 1 for an exact duplicate."""
    size = second.grayscale.shape[::-1]
    warped = cv2.warpAffine(first.grayscale, affine, size, borderMode=cv2.BORDER_REPLICATE)
    overlap = (
        cv2.warpAffine(np.ones_like(first.grayscale), affine, size, flags=cv2.INTER_NEAREST) > 0
    )
    zoom = abs(np.linalg.det(affine[:, :2])) ** 0.5
    if overlap.sum() < MIN_OVERLAP * max(second.grayscale.size, first.grayscale.size * zoom**2):
        return 0
    scale = min(max(first.pixel_size * zoom, second.pixel_size), 8)  # the finest that both resolve
    a, b = (_apply_band_pass(grayscale, scale) for grayscale in (warped, second.grayscale))
    window = (round(WINDOW_SIZE * scale),) * 2
    ab, aa, bb = (cv2.blur(product * overlap, window) for product in (a * b, a * a, b * b))
    correlation = ab / np.sqrt(np.abs(aa * bb) + 1e-6)
    is_textured = overlap & (np.maximum(aa, bb) > MIN_TEXTURE**2)
    # The median ignores a text overlay or a sticker, while a second capture differs everywhere.
    # The center must match too, or all dishes under a fixed camera would be duplicates.
    left, top, width, height = cv2.boundingRect(overlap.astype(np.uint8))
    center = np.s_[
        top + height // 3 : top + 2 * height // 3, left + width // 3 : left + 2 * width // 3
    ]
    regions = (correlation[is_textured], correlation[center][is_textured[center]])
    return min((float(np.median(region)) for region in regions if region.size), default=0)


def _apply_band_pass(grayscale: np.ndarray, scale: float) -> np.ndarray:
    """Return the difference of Gaussians with sigmas of `scale` and 2.5 times `scale`."""
    pixels = grayscale.astype(np.float32)
    fine, coarse = (cv2.GaussianBlur(pixels, (0, 0), scale * factor) for factor in (1, 2.5))
    return fine - coarse
