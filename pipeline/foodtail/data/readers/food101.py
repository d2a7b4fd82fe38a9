"""ETH Food-101 (Bossard, Guillaumin and Van Gool, 2014), with its official split."""

import json
from pathlib import Path

from foodtail.core.errors import FoodtailError
from foodtail.data.readers.entries import ImageEntry
from foodtail.data.readers.listing import find_marked_directory
from foodtail.data.readers.remote import RemoteFile

ARCHIVE = RemoteFile(
    "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz",
    size=4_996_278_331,
    sha256="d97d15e438b7f4498f96086a4f7e2fa42a32f2712e87d3295441b2b6314053a4",
)


def download_archive(archive: RemoteFile = ARCHIVE) -> Path:
    return archive.download_and_extract("food101")


def find_root(directory: Path) -> Path | None:
    """Return the directory with Food-101's meta/ and images/, if `directory` has that layout."""
    root = find_marked_directory(directory, "meta/train.json", "food-101")
    try:
        entries = read_entries(root) if root else []
    except FoodtailError:
        return None
    return root if any(Path(entry.file).is_file() for entry in entries) else None


def read_entries(directory: Path) -> list[ImageEntry]:
    root = find_marked_directory(directory, "meta/train.json", "food-101") or directory
    return [*_read_split(root, "train"), *_read_split(root, "test")]


def _read_split(root: Path, split: str) -> list[ImageEntry]:
    file = root / "meta" / f"{split}.json"
    try:
        return [
            ImageEntry(f"{root}/images/{name}.jpg", label, split)
            for label, names in json.loads(file.read_bytes()).items()
            for name in names
        ]
    except (FileNotFoundError, NotADirectoryError, ValueError, AttributeError, TypeError) as error:
        raise FoodtailError(
            f"{file} is missing or damaged. Food-101 has images/ and meta/; "
            "for any other layout, set data.dataset to folders."
        ) from error
