"""UPMC Food-101 (Wang X. et al. 2015): web images of ETH Food-101's classes."""

from pathlib import Path

from foodtail.core.errors import FoodtailError
from foodtail.data.readers.listing import find_marked_directory


def find_train_directory(directory: Path) -> Path:
    """Return the directory of training images. Only the target domain is evaluated."""
    for marker in ("images/train", "train"):
        if root := find_marked_directory(directory, marker, "images"):
            return root / marker
    raise FoodtailError(f"{directory} should contain UPMC Food-101's images/train/<class>.")
