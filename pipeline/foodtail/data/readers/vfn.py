"""VIPER-FoodNet (Mao et al. 2021), as bounding-box crops labeled with He et al.'s food types.

An image of several foods is stored under each of them. So the split comes from the archive's image
lists, not from its directories, and all crops of an image are in one split.

vfn_foods.csv is He et al.'s Table 1. Its last column, the archive's classes for each food type, is
model-labelled: the paper gives no such list.
"""

import csv
import hashlib
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from foodtail.core.console import show_progress
from foodtail.core.digests import compute_file_digests
from foodtail.core.errors import FoodtailError
from foodtail.core.locations import get_download_directory
from foodtail.core.parallel import map_with_prefetch
from foodtail.data import decode
from foodtail.data.readers.entries import ImageEntry
from foodtail.data.readers.listing import find_marked_directory, list_source
from foodtail.data.readers.remote import RemoteFile
from foodtail.data.readers.workspace import PROJECT_WORKSPACE, Workspace, build_directory_once

ARCHIVE = RemoteFile("https://lorenz.ecn.purdue.edu/~vfn/vfn_1_0.zip")
FOODS_PATH = Path(__file__).with_name("vfn_foods.csv")
SPLIT_BY_LIST = {"training": "train", "validation": "val", "testing": "test"}
MIN_CROP_SIZE = 8  # pixels
SKIP_REASON = f"its image is missing or damaged, or its box is under {MIN_CROP_SIZE} pixels a side"


class Crop(NamedTuple):
    image_file: str
    box: tuple[int, ...]  # left, top, right, bottom
    label: str
    split: str

    @property
    def name(self) -> str:
        return f"{Path(self.image_file).name}@{'-'.join(map(str, self.box))}.jpg"


def download_archive(archive: RemoteFile = ARCHIVE) -> Path:
    return archive.download_and_extract("vfn")


def find_root(directory: Path) -> Path | None:
    """Return the directory with VFN's Meta/ and Images/, if `directory` has that layout."""
    root = find_marked_directory(directory, "Meta/category_ids.txt", "vfn_1_0")
    return root if root and (root / "Meta/annotations.txt").is_file() else None


def read_entries(directory: Path, workspace: Workspace = PROJECT_WORKSPACE) -> list[ImageEntry]:
    """Return the crops, which are written to `workspace` once for these images and boxes."""
    crops = _read_crops(find_root(directory) or directory)
    if not workspace.extracts_images:
        return [ImageEntry(crop.name, crop.label, crop.split) for crop in crops]
    crops_by_image = defaultdict(list)
    for crop in crops:
        if not decode.get_unreadable_reason(crop.image_file):
            crops_by_image[crop.image_file].append(crop)

    def write_all_crops(output_directory: Path) -> None:
        with show_progress("Cropping VFN's boxes", len(crops_by_image)) as advance:
            for batch in map_with_prefetch(
                lambda group: _write_crops(group, output_directory), crops_by_image.values(), 16
            ):
                advance(len(batch))

    if workspace.temporary_directory:
        crop_directory = workspace.temporary_directory / "vfn"
    else:
        digests = compute_file_digests(list(crops_by_image))
        key = f"{decode.VERSION} {digests} {[crop.name for crop in crops]}".encode()
        crop_directory = get_download_directory() / f"vfn-{hashlib.sha256(key).hexdigest()[:12]}"
    names = {file.name for file in build_directory_once(crop_directory, write_all_crops).iterdir()}
    return [
        ImageEntry(
            str(crop_directory / crop.name),
            crop.label,
            crop.split,
            None if crop.name in names else SKIP_REASON,
        )
        for crop in crops
    ]


def _read_crops(root: Path) -> list[Crop]:
    def read_rows(name: str) -> list[list[str]]:
        lines = (root / "Meta" / f"{name}.txt").read_text("utf-8-sig").splitlines()
        return [line.split() for line in lines if line.strip()]

    foods = csv.DictReader(FOODS_PATH.read_text("utf-8").splitlines())
    food_types = {name: food["food_type"] for food in foods for name in food["vfn_classes"].split()}
    try:
        label_by_id = {
            class_id: food_types.get("_".join(words))
            for class_id, *words in read_rows("category_ids")
        }
        # An image that is in two lists takes the later one's split, so it is never trained on.
        split_by_name = {
            name: split for file, split in SPLIT_BY_LIST.items() for name, *_ in read_rows(file)
        }
        file_by_name = {
            Path(file).name: file
            for directory in list_source(root / "Images").directories
            for file in directory.list_files()
        }
        crops = [
            Crop(
                file_by_name.get(name, str(root / "Images" / class_id / Path(name).name)),
                tuple(max(0, round(float(edge))) for edge in (x1, y1, x2, y2)),
                label,
                split_by_name[name],
            )
            for name, y1, x1, y2, x2, class_id in read_rows("annotations")
            if (label := label_by_id[class_id]) and name in split_by_name
        ]
    except (FileNotFoundError, ValueError, KeyError, OverflowError) as error:
        raise FoodtailError(
            f"{root} is not laid out as VFN 1.0, with Images/ and Meta/ ({error}). "
            f"Get {ARCHIVE.url} and set data.photos to it."
        ) from error
    return list(dict.fromkeys(crops))


def _write_crops(crops: list[Crop], output_directory: Path) -> None:
    """Write the crops of one image."""
    try:
        image = decode.decode_image(decode.read_file(crops[0].image_file), 2**16)  # at full size
    except decode.DecoderMemoryError as error:  # the crops are cached, so none may be missing
        raise FoodtailError(f"Cannot crop {crops[0].image_file}: {error}.") from error
    except decode.UnreadableImageError:
        return
    image.info = {}
    for crop in crops:
        left, top, right, bottom = crop.box
        right, bottom = min(right, image.width), min(bottom, image.height)
        if min(right - left, bottom - top) >= MIN_CROP_SIZE:
            image.crop((left, top, right, bottom)).save(
                output_directory / crop.name, quality=95, subsampling=0
            )
