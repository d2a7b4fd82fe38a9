"""The images on which an export is calibrated and verified."""

import random
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from foodtail.core.errors import FoodtailError
from foodtail.data import decode
from foodtail.data.readers import demo
from foodtail.data.readers.directories import walk_files
from foodtail.encoders.preprocess import CenterCrop, SquareResize

CALIBRATION_IMAGE_COUNT = 48
MIN_CALIBRATION_IMAGE_COUNT = 10
SYNTHETIC_IMAGE_COUNT = 5


class ImageFiles(NamedTuple):
    """Paths of real images, in order of preference. Calibration never uses `held_out`."""

    training: Sequence[str] = ()
    held_out: Sequence[str] = ()

    @classmethod
    def from_directory(cls, directory: Path) -> Self:
        files = sorted(file for file, _ in walk_files(directory)) if directory.is_dir() else []
        if not files:
            raise FoodtailError(f"--images is {directory}, expected a directory of images.")
        random.Random(0).shuffle(files)  # so that a prefix covers all subdirectories
        return cls(files)


class ImageSample(NamedTuple):
    source: str | Image.Image  # a path, or a synthetic image
    pixels: np.ndarray  # uint8 [H, W, 3]


def load_samples(
    files: ImageFiles,
    preprocessing: CenterCrop | SquareResize,
    *,
    verification_count: int,
    needs_calibration: bool,
) -> tuple[list[ImageSample], list[ImageSample]]:
    """Return disjoint calibration and verification samples, skipping unreadable files.

    If `files` is empty, the verification samples are synthetic.
    """
    training = _iterate_samples(files.training, preprocessing)
    candidates = list(islice(training, CALIBRATION_IMAGE_COUNT if needs_calibration else 0))
    remaining = chain(_iterate_samples(files.held_out, preprocessing), training)
    verification = list(islice(remaining, verification_count))
    # Verification gets at least half of a small collection.
    image_count = len(candidates) + len(verification)
    calibration = candidates[: image_count // 2]
    verification += candidates[len(calibration) :]
    if needs_calibration and len(calibration) < MIN_CALIBRATION_IMAGE_COUNT:
        raise FoodtailError(
            f"int4 is calibrated and verified on real images, and found {image_count}, expected at "
            f"least {2 * MIN_CALIBRATION_IMAGE_COUNT}. Pass a directory of typical images with "
            "--images, or use --precision int8."
        )
    if any(files) and not verification:
        raise FoodtailError(f"No file is a readable image, such as {next(chain(*files))}.")
    return calibration, verification or _draw_samples(preprocessing)


def stack_samples(samples: Iterable[ImageSample]) -> np.ndarray:
    """Return uint8 pixels [N, H, W, 3]."""
    return np.array([sample.pixels for sample in samples])


def _iterate_samples(
    paths: Iterable[str], preprocessing: CenterCrop | SquareResize
) -> Iterator[ImageSample]:
    for path in paths:
        try:
            yield ImageSample(path, preprocessing.load_pixels(decode.read_file(path)))
        except decode.UnreadableImageError:
            continue


def _draw_samples(preprocessing: CenterCrop | SquareResize) -> list[ImageSample]:
    images = (demo.draw_image(dish, "web", 0) for dish in list(demo.DISHES)[:SYNTHETIC_IMAGE_COUNT])
    return [ImageSample(image, preprocessing.load_pixels(image)) for image in images]
