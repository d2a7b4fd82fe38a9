"""The entry point of reading: list a source, apply the first reader that accepts it, validate."""

import os
from collections.abc import Callable
from pathlib import Path

from foodtail.core.errors import FoodtailError
from foodtail.core.locations import resolve_path
from foodtail.data.class_names import is_placeholder_name, match_class_names
from foodtail.data.readers import food101, vfn
from foodtail.data.readers.annotations import read_annotated_directory, read_annotation_source
from foodtail.data.readers.archives import open_archive
from foodtail.data.readers.directories import read_class_directories, read_file_name_labels
from foodtail.data.readers.entries import Dataset, ImageEntry, LayoutOptions
from foodtail.data.readers.hub_dataset import download_dataset, is_hub_name
from foodtail.data.readers.label_names import find_label_names
from foodtail.data.readers.listing import (
    ANNOTATION_SUFFIXES,
    CLASS_LIST_NAME,
    Listing,
    list_source,
    list_surroundings,
    matches_pattern,
)
from foodtail.data.readers.split_names import TRAINVAL, find_file_name_splits, find_split_word
from foodtail.data.readers.validation import validate_dataset
from foodtail.data.readers.workspace import Workspace

WORKBOOK_SUFFIXES = (".xlsx", ".xls", ".ods", ".numbers")
EXCLUDED_REASON = "it matches data.exclude"

type Reader = Callable[[Listing, LayoutOptions, Workspace], Dataset | None]

# In descending priority. A reader returns None if it does not recognize the listing.
READERS: tuple[Reader, ...] = (
    lambda listing, options, _: (
        read_file_name_labels(listing, options.label_pattern) if options.label_pattern else None
    ),
    read_annotated_directory,
    lambda listing, options, _: read_class_directories(listing, options),
)
# The values of data.dataset that have a fixed layout, each with the function that finds its root.
KNOWN_DATASETS = {"food101": food101.find_root, "vfn": vfn.find_root}


def open_source(source: str | Path, workspace: Workspace) -> Path:
    """Return a directory or an annotation file. An archive is extracted and a Hub name fetched."""
    if is_hub_name(str(source)):
        return download_dataset(str(source), workspace)
    path = Path(source)
    if path.is_dir() or path.suffix.lower() in ANNOTATION_SUFFIXES:
        return path
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        raise FoodtailError(f'{path} is a workbook. Save it as "CSV UTF-8".')
    return open_archive(path, workspace)


def detect_known_dataset(path: Path) -> str | None:
    """Return the value of data.dataset whose fixed layout `path` has, if there is one."""
    return next((name for name, find_root in KNOWN_DATASETS.items() if find_root(path)), None)


def read_dataset(path: Path, options: LayoutOptions, workspace: Workspace) -> Dataset:
    """Read and validate the directory or annotation file that `open_source` returned."""
    path = path.absolute()
    if path.is_dir():
        listing = list_source(path, options.exclude)
        dataset = next(filter(None, (read(listing, options, workspace) for read in READERS)))
    else:
        if options.label_pattern or options.annotations != "auto":
            raise FoodtailError(
                f"data.annotations and data.label_pattern apply to a directory, but {path} is a "
                "file. Set them to auto and null."
            )
        listing = list_surroundings(path.parent, options.exclude, max_depth=0)
        dataset = read_annotation_source(path, options, workspace)
    _apply_exclusions(dataset, listing, options)
    _resolve_splits(dataset)
    dataset.class_lists = _find_class_lists(dataset, listing)
    _name_labels(dataset, listing, options)
    validate_dataset(dataset, listing, options)
    if listing.is_complete:
        dataset.entries += [
            ImageEntry(file, None, None, "it is not an image") for file in listing.documents
        ]
    _note_unread_files(dataset, listing)
    return dataset


def rename_labels(dataset: Dataset, new_labels: dict[str, str]) -> None:
    dataset.entries = [
        entry._replace(label=new_labels[entry.label]) if entry.label in new_labels else entry
        for entry in dataset.entries
    ]
    dataset.display_names = {
        label: name for label, name in dataset.display_names.items() if label not in new_labels
    }


def _apply_exclusions(dataset: Dataset, listing: Listing, options: LayoutOptions) -> None:
    """Replace the rows that name excluded files by an entry for each excluded path."""
    if not options.exclude:
        return
    excluded = dict.fromkeys(listing.excluded if listing.is_complete else ())
    entries = []
    for entry in dataset.entries:
        parts = tuple(entry.file.removeprefix(f"{listing.root}{os.sep}").split(os.sep))  # noqa: PTH206
        prefixes = (parts[:end] for end in range(1, len(parts) + 1))
        if entry.root or not any(matches_pattern(prefix, options.exclude) for prefix in prefixes):
            entries.append(entry)
        elif not listing.is_complete:
            excluded[entry.file] = None
    dataset.entries = entries + [ImageEntry(path, None, None, EXCLUDED_REASON) for path in excluded]
    if not excluded:
        dataset.notes.append(f"data.exclude matches nothing in {listing.root}.")


def _resolve_splits(dataset: Dataset) -> None:
    """Resolve TRAINVAL directories, and read the splits of file names if nothing else has any."""
    splits = {entry.split for entry in dataset.entries if entry.label}
    if TRAINVAL in splits:
        dataset.entries = [
            entry._replace(split="train") if entry.split == TRAINVAL else entry
            for entry in dataset.entries
        ]
    elif splits == {None}:
        names = (entry.file.rpartition(os.sep)[2] for entry in dataset.entries if entry.label)
        if split_by_name := find_file_name_splits(names):
            dataset.entries = [
                entry._replace(split=split_by_name.get(entry.file.rpartition(os.sep)[2]))
                for entry in dataset.entries
            ]


def _find_class_lists(dataset: Dataset, listing: Listing) -> list[Path]:
    """Return each classes.csv that is beside an annotation file or above all labeled images."""
    annotation_directories = {file.parent for file in dataset.annotation_files}

    def is_above_images(directory: Path) -> bool:
        prefix = f"{directory}{os.sep}"
        return all(entry.file.startswith(prefix) for entry in dataset.entries if entry.label)

    return [
        file
        for file in listing.text_files
        if file.name.lower() == CLASS_LIST_NAME and file not in dataset.annotation_files
        if file.parent in annotation_directories or is_above_images(file.parent)
    ]


def _name_labels(dataset: Dataset, listing: Listing, options: LayoutOptions) -> None:
    """Name numeric labels, and give annotations the spelling of the class directories."""
    kinds = {(entry.label, bool(entry.root)) for entry in dataset.entries if entry.label}
    directory_labels = {label for label, is_directory in kinds if is_directory}
    table_labels = {label for label, _ in kinds} - directory_labels
    if directory_labels and table_labels:
        rename_labels(dataset, match_class_names(table_labels, directory_labels))
    labels = {entry.label for entry in dataset.entries if entry.label and not entry.root}
    labels = labels if not all(map(_is_code, directory_labels)) else labels | directory_labels
    if options.classes is None:
        dataset.display_names = {}
    elif len(labels) > 1 and all(map(_is_code, labels)) and not dataset.display_names:
        files = [resolve_path(options.classes)]
        if options.classes == "auto":
            files = dataset.class_lists or [
                file for file in listing.text_files if file not in dataset.annotation_files
            ]
        is_class_list = any(file.suffix.lower() == ".csv" for file in files) and (
            options.classes != "auto" or bool(dataset.class_lists)
        )
        file, names = find_label_names(
            files, labels, is_strict=not (directory_labels or is_class_list)
        )
        if matches := match_class_names(names.values(), directory_labels - labels):
            rename_labels(
                dataset, {label: matches.get(name, name) for label, name in names.items()}
            )
        elif file and not is_class_list:
            dataset.display_names = names
        if file:
            dataset.annotation_files.append(file)
            dataset.notes.append(f"The class names are from {file.name}.")


def _is_code(label: str) -> bool:
    return is_placeholder_name(label.replace("_", " ").lower())


def _note_unread_files(dataset: Dataset, listing: Listing) -> None:
    read_files = {*dataset.annotation_files, *dataset.class_lists}
    dataset.unread_files = [
        file.relative_to(listing.root).as_posix()
        for file in listing.text_files
        if file.suffix.lower() in ANNOTATION_SUFFIXES and file not in read_files
    ]
    split_files = [
        name for name in dataset.unread_files if find_split_word(name) in ("val", "test")
    ]
    if split_files and not listing.is_complete:
        dataset.notes.append(f"To read {split_files[0]} too, set data.photos to its directory.")
