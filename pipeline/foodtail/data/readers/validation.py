"""The checks that the result of every reader must pass."""

import os
import re
from collections import defaultdict
from pathlib import Path

from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import get_class_key, is_number
from foodtail.data.readers.annotation_file import SEVERAL_LABELS_REASON
from foodtail.data.readers.annotations import is_annotation_candidate
from foodtail.data.readers.directories import is_structural_name
from foodtail.data.readers.entries import (
    AmbiguousClassLevelError,
    Dataset,
    ImageEntry,
    LayoutOptions,
)
from foodtail.data.readers.listing import Listing, has_image_suffix
from foodtail.data.readers.split_names import find_split_word, parse_split, split_words
from foodtail.data.readers.spreadsheet import SPREADSHEET_ERROR, TOTAL

DERIVED_DIRECTORY = re.compile(
    r"outputs?|augmented|thumbnails?|thumbs|masks?|annotations?|docs?|figures|unsorted",
    re.IGNORECASE,
)


def validate_dataset(dataset: Dataset, listing: Listing, options: LayoutOptions) -> None:
    """Raise unless `dataset` is a plausible reading that accounts for the files of `listing`."""
    labeled = [entry for entry in dataset.entries if entry.label]
    multi_label_count = sum(entry.skip_reason == SEVERAL_LABELS_REASON for entry in dataset.entries)
    if multi_label_count > len(labeled):
        raise FoodtailError(
            f"{multi_label_count} images have several labels in {dataset.layout}, but each needs "
            "exactly one. Set data.label_column to a column with a single class."
        )
    if not labeled:
        raise _create_no_labels_error(dataset, listing, options)
    _check_class_names(labeled, options)
    _check_unsplit_directories(labeled, listing.root)
    _check_split_classes(labeled, options)
    is_unsplit = not any(entry.split for entry in labeled)
    if is_unsplit and listing.is_complete and options.annotations == "auto":
        _check_unused_split_files(dataset, listing)


def _create_no_labels_error(
    dataset: Dataset, listing: Listing, options: LayoutOptions
) -> FoodtailError:
    message = (
        f"{listing.root} has no images in class directories, like pad_thai/1.jpg, "
        "and no annotation file labels them."
    )
    workbooks = [file for file in listing.documents if file.endswith((".xlsx", ".xls", ".ods"))]
    images = (entry.file for entry in dataset.entries if has_image_suffix(entry.file))
    name = next(images, "").rpartition(os.sep)[2]
    if options.label_pattern:
        message = f"data.label_pattern matches no file name in {listing.root}, such as {name}."
    elif options.class_level not in ("auto", 1):
        message += f" data.class_level is {options.class_level}, which may be too deep."
    elif dataset.annotation_files:
        message += f" If {dataset.annotation_files[0]} has them, set data.label_column."
    elif workbooks:
        message += f' If {workbooks[0]} has the labels, save it as "CSV UTF-8".'
    elif name:
        message += (
            f" If a file name such as {name} contains the class, set data.label_pattern to a "
            r"regular expression that captures it, such as '^(.+)[_.-]\d+\.'."
        )
    return FoodtailError(message)


def _check_class_names(entries: list[ImageEntry], options: LayoutOptions) -> None:
    """Raise if a class is named like a split, a batch, a total or a spreadsheet error."""
    for label, entry in {entry.label or "": entry for entry in entries}.items():
        is_suspect = (
            parse_split(label)
            or is_structural_name(label)
            or TOTAL.fullmatch(label)
            or SPREADSHEET_ERROR.fullmatch(label)
        )
        if not entry.root:
            if is_suspect and options.label_column == "auto" and not options.label_pattern:
                raise FoodtailError(
                    f"The label of {entry.file} is {label}, which does not look like a class. "
                    "Correct it, or set data.label_column to the column that has the classes."
                )
        elif (is_suspect or DERIVED_DIRECTORY.fullmatch(label)) and options.class_level == "auto":
            raise AmbiguousClassLevelError(
                f"The directory {label} in {entry.root} does not look like a class. Add it to "
                "data.exclude, add a CSV file of paths and labels, or set data.class_level to 1 "
                "if it is a class."
            )


def _check_unsplit_directories(entries: list[ImageEntry], root: Path) -> None:
    unsplit = next((entry for entry in entries if entry.root and entry.split is None), None)
    if unsplit and any(entry.split and entry.root for entry in entries):
        raise FoodtailError(
            f"{root} has train, val or test directories, but {unsplit.file} is in none of them. "
            f"Move it into one, or add {min(unsplit.class_directories)} to data.exclude."
        )


def _check_split_classes(entries: list[ImageEntry], options: LayoutOptions) -> None:
    """Raise if a split's labels look like placeholders, or like another naming of the classes."""
    labels: defaultdict[str, set[str]] = defaultdict(set)
    for split, label in {(entry.split, entry.label or "") for entry in entries}:
        labels[split or "train"].add(label)
    train, val, test = (labels[split] for split in ("train", "val", "test"))
    has_table_labels = any(entry.split == "test" and not entry.root for entry in entries)
    is_code = has_table_labels or all(map(is_number, test))
    if len(test) == 1 and len(train) > 1 and (len(val) > 1 or (len(train) > 2 and is_code)):
        entry = next(entry for entry in entries if entry.split == "test")
        key, value = ("class_level", "1") if entry.root else ("label_column", "its title")
        if getattr(options, key) == "auto":
            raise FoodtailError(
                f"All test images, such as {entry.file}, have the class {entry.label}, so they "
                "may be unlabeled. Add their directory or annotation file to data.exclude, or "
                f"set data.{key} to {value} to accept the label."
            )
    train_keys = set(map(get_class_key, train))
    for split_labels in (val, test):
        is_disjoint = train_keys.isdisjoint(map(get_class_key, split_labels))
        has_numbers = all(map(is_number, train)) or all(map(is_number, split_labels))
        if train and len(split_labels) > 1 and is_disjoint and has_numbers:
            raise FoodtailError(
                f"The training classes ({format_truncated_list(sorted(train), 3)}) and the "
                f"evaluation classes ({format_truncated_list(sorted(split_labels), 3)}) have no "
                "name in common. Rename them, or for numbers in an annotation file, set "
                "data.classes to a file that names them."
            )


def _check_unused_split_files(dataset: Dataset, listing: Listing) -> None:
    for file in filter(is_annotation_candidate, listing.text_files):
        is_split_file = find_split_word(file.stem) in ("val", "test") or not {
            "split",
            "splits",
        }.isdisjoint(split_words(file.stem))
        if is_split_file and file not in dataset.annotation_files and file.stat().st_size:
            if any(entry.skip_reason for entry in dataset.entries) and dataset.annotation_files:
                continue  # it lists the unlabeled images
            raise FoodtailError(
                f"{file} appears to define a split, but it does not assign any image to one. "
                f"Give it rows of image paths, or add {file.name} to data.exclude."
            )
