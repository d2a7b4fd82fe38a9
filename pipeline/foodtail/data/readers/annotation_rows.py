"""Combination of the rows of annotation files into one entry for each image."""

import os
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import get_class_key
from foodtail.data.readers.annotation_file import SEVERAL_LABELS_REASON, Annotation
from foodtail.data.readers.entries import ImageEntry, LayoutOptions
from foodtail.data.readers.listing import Listing
from foodtail.data.readers.split_names import TRAINVAL, UNLABELED, find_path_splits

# An image that is listed in two splits goes to the later one, so it is never trained on.
SPLIT_ORDER = (None, TRAINVAL, "train", "val", "test")
MAX_OVERLAP_FRACTION = 0.05  # more than this means alternative splits, such as folds


def assign_splits(
    annotations: list[Annotation],
    root: Path,
    options: LayoutOptions,
    listing: Listing | None = None,
) -> list[list[str | None]]:
    """Return each row's split: that of its column, of its annotation file, or of its path."""
    directories = {
        _get_directory(entry.file)
        for annotation in annotations
        if not annotation.has_embedded_images
        for entry in annotation.entries
    }
    directories.update(directory.path for directory in (listing.directories if listing else ()))
    path_splits = _find_directory_splits(directories, root)
    splits = []
    for annotation in annotations:
        file_split = None if annotation.file_split == UNLABELED else annotation.file_split
        is_trusted = options.annotations != "auto" or (
            annotation.has_split_column and options.split_column != "auto"
        )
        row_splits = []
        for entry in annotation.entries:
            stated = (entry.split if entry.split != UNLABELED else None) or file_split
            path_split = path_splits.get(_get_directory(entry.file))
            if stated == TRAINVAL and path_split == "val":
                stated = None
            if stated in ("train", TRAINVAL) and path_split in ("val", "test") and not is_trusted:
                raise _create_split_error(annotation, entry, path_split)
            row_splits.append(stated or path_split)
        splits.append(row_splits)
    return splits


def merge_rows(annotations: list[Annotation], splits: list[list[str | None]]) -> list[ImageEntry]:
    """Return one entry for each image, and raise if two files contradict each other."""
    entries: dict[str, ImageEntry] = {}
    overlaps: dict[str, Annotation] = {}
    for annotation, row_splits in zip(annotations, splits, strict=True):
        for entry, split in zip(annotation.entries, row_splits, strict=True):
            if split != entry.split:
                entry = entry._replace(split=split)
            if (previous := entries.setdefault(entry.file, entry)) != entry:
                if len({previous.split, split} - {None, TRAINVAL}) > 1:
                    overlaps[entry.file] = annotation
                entries[entry.file] = _merge_entries(previous, entry, annotation, annotations)
    if len(overlaps) > max(1, MAX_OVERLAP_FRACTION * len(entries)):
        file, annotation = next(iter(overlaps.items()))
        raise FoodtailError(
            f"{len(overlaps)} images are in two splits, such as {file} in "
            f"{_find_first_file(annotations, file)} and {annotation.file}. "
            "Set data.annotations to the files of a single partition."
        )
    return _normalize_splits(list(entries.values()), annotations)


def _merge_entries(
    first: ImageEntry, second: ImageEntry, annotation: Annotation, annotations: list[Annotation]
) -> ImageEntry:
    split = max(first.split, second.split, key=SPLIT_ORDER.index)
    merged = second if second.label and not first.label else first
    if first.skip_reason == SEVERAL_LABELS_REASON:
        merged = first
    elif first.label and second.label and get_class_key(first.label) != get_class_key(second.label):
        if len(annotations) > 1:
            first_file = _find_first_file(annotations, first.file)
            if first_file != annotation.file:
                raise FoodtailError(
                    f"{first.file} is {first.label} in {first_file}, but {second.label} in "
                    f"{annotation.file}. Set data.annotations to the files that are meant."
                )
        merged = first._replace(label=None, skip_reason=SEVERAL_LABELS_REASON)
    return merged._replace(split=split, group=first.group or second.group)


def _normalize_splits(entries: list[ImageEntry], annotations: list[Annotation]) -> list[ImageEntry]:
    """Resolve TRAINVAL, and raise if only some of the images have a split."""
    has_labels = any(annotation.labels for annotation in annotations)
    labeled = [entry for entry in entries if entry.label or not has_labels]
    splits = {"train" if entry.split == TRAINVAL else entry.split for entry in labeled}
    is_partial = {None, "train"} <= splits and (len(splits) > 2 or len(annotations) > 1)
    if is_partial and not any(annotation.has_split_column for annotation in annotations):
        file = next(entry.file for entry in labeled if entry.split is None)
        raise FoodtailError(
            f"The data set is split, but {file}, which {_find_first_file(annotations, file)} "
            "lists, is in no split. Put train, val or test in the name of its annotation file "
            "or directory, or add that to data.exclude."
        )
    return [
        entry._replace(split="train") if entry.split == TRAINVAL else entry for entry in entries
    ]


def _create_split_error(annotation: Annotation, entry: ImageEntry, split: str) -> FoodtailError:
    remedy = f"Rename the file, or set data.annotations to [{annotation.file.name}] to follow it."
    if entry.split:
        remedy = "Set data.split_column to its title to follow it, or to null to follow the paths."
    return FoodtailError(
        f"{annotation.file} puts {entry.file} in train, but its path puts it in {split}. {remedy}"
    )


def _find_first_file(annotations: list[Annotation], image: str) -> Path:
    return next(a.file for a in annotations if any(entry.file == image for entry in a.entries))


def _get_directory(file: str) -> str:
    return file.rpartition(os.sep)[0]


def _find_directory_splits(directories: Iterable[str], root: Path) -> dict[str, str | None]:
    """Return the split that each directory states below `root`, or below their common parent."""
    parts = {directory: Path(directory).parts for directory in directories}
    outside = [path for path in parts.values() if path[: len(root.parts)] != root.parts]
    outside_depth = len(
        [*takewhile(lambda names: len(set(names)) == 1, zip(*outside, strict=False))]
    )
    parts = {
        directory: path[len(root.parts) :]
        if path[: len(root.parts)] == root.parts
        else path[outside_depth:]
        for directory, path in parts.items()
    }
    split_paths = find_path_splits(parts.values())
    return {
        directory: None if (split := split_paths[path].split) == UNLABELED else split
        for directory, path in parts.items()
    }
