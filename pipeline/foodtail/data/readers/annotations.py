"""The reader of annotated data sets. Annotations outrank directory names."""

import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import get_class_key, is_number
from foodtail.data.readers.annotation_file import Annotation, read_annotation
from foodtail.data.readers.annotation_rows import assign_splits, merge_rows
from foodtail.data.readers.columns import check_configured_columns
from foodtail.data.readers.directories import (
    NO_CLASS_REASON,
    is_structural_name,
    read_class_directories,
)
from foodtail.data.readers.entries import Dataset, ImageEntry, LayoutOptions
from foodtail.data.readers.image_finder import ImageFinder
from foodtail.data.readers.listing import (
    ANNOTATION_SUFFIXES,
    CLASS_LIST_NAME,
    Listing,
    has_image_suffix,
    matches_pattern,
)
from foodtail.data.readers.split_names import split_words
from foodtail.data.readers.workspace import Workspace

# Files with these words in their names mention images, but are not ground truth.
NON_ANNOTATION_WORDS = {
    *("submission", "submit", "prediction", "predictions", "preds", "log", "logs"),
    *("readme", "license", "licence", "licenses", "credits", "attribution", "attributions"),
}
UNLISTED_REASON = "no annotation file lists it"


def read_annotation_source(file: Path, options: LayoutOptions, workspace: Workspace) -> Dataset:
    """Read a source that is a single annotation file."""
    finder = ImageFinder(file.parent, options.exclude)
    annotation = read_annotation(file, finder, options, workspace, is_required=True)
    if annotation is None:
        raise FoodtailError(f"{file} has no rows.")
    annotation.file_split = None
    _check_columns([annotation], options)
    entries = merge_rows([annotation], assign_splits([annotation], file.parent, options))
    if annotation.labels is None:
        entries = [_label_by_parent(entry) for entry in entries]
        if annotation.table.has_header or len(_get_labels(entries)) < 2:
            raise _create_label_error(annotation)
    dataset = _create_dataset([annotation], entries, file.parent)
    _drop_sole_split(dataset, [annotation])
    if not dataset.display_names and all(map(is_number, _get_labels(entries))):
        parent_names = {entry.file: _label_by_parent(entry).label for entry in entries}
        dataset.display_names = _name_numbers(entries, parent_names)
    return dataset


def read_annotated_directory(
    listing: Listing, options: LayoutOptions, workspace: Workspace
) -> Dataset | None:
    """Read the annotation files of `listing`, or return None if none describes its images."""
    annotations, unused = _read_annotations(listing, options, workspace)
    _check_columns(annotations, options)
    if not annotations and not unused:
        return None
    outer_entries = _read_directories(listing, options, level=1)
    has_class_directories = len(_get_labels(outer_entries)) > 1
    if not annotations:
        if not has_class_directories:
            raise _create_label_error(unused[0])
        return None
    _check_shard_directories(annotations)
    entries = merge_rows(annotations, assign_splits(annotations, listing.root, options, listing))
    dataset = _create_dataset(annotations, entries, listing.root)
    if has_class_directories:
        _reconcile_with_directories(dataset, annotations, listing, options, outer_entries)
    _drop_sole_split(dataset, annotations)
    listed = {entry.file for entry in dataset.entries}
    dataset.entries += [
        ImageEntry(entry.file, None, entry.split, UNLISTED_REASON)
        for entry in outer_entries
        if entry.file not in listed
    ]
    dataset.entries = [
        entry if entry.label or entry.skip_reason else entry._replace(skip_reason=NO_CLASS_REASON)
        for entry in dataset.entries
    ]
    return dataset


def is_annotation_candidate(file: Path) -> bool:
    return file.suffix.lower() in ANNOTATION_SUFFIXES and NON_ANNOTATION_WORDS.isdisjoint(
        split_words(file.stem)
    )


def _read_annotations(
    listing: Listing, options: LayoutOptions, workspace: Workspace
) -> tuple[list[Annotation], list[Annotation]]:
    """Return the files that give labels or splits, and those that only name images."""
    if options.annotations is None:
        return [], []
    finder, is_required = ImageFinder(listing.root, (), listing), options.annotations != "auto"
    if options.annotations == "auto":
        files = [file for file in listing.text_files if is_annotation_candidate(file)]
        files = _drop_sidecars(files, finder)
    else:
        files = _select_files(listing, options.annotations)
    found = [
        annotation
        for file in files
        if (
            annotation := read_annotation(file, finder, options, workspace, is_required=is_required)
        )
        and not _is_class_table(annotation)
    ]
    informative = [
        a for a in found if a.labels or a.file_split or a.has_split_column or a.has_groups
    ]
    for annotation in found:
        is_subset = annotation.has_images and len(annotation.entries) < finder.count_images()
        if is_subset and len(annotation.table.columns) == 1 and not annotation.file_split:
            if not is_required:
                raise FoodtailError(
                    f"{annotation.file} lists some of the images, with no label or split. Set "
                    f"data.annotations to [{annotation.file.name}] to use only those, put train, "
                    "val or test in its name, or add it to data.exclude."
                )
            informative.append(annotation)
    if not any(annotation.has_images for annotation in informative):
        return [], [annotation for annotation in found if annotation.has_images]
    # A split's table is kept without its images, so that their loss is reported.
    return [a for a in informative if a.has_images or a.file_split], []


def _drop_sidecars(files: list[Path], finder: ImageFinder) -> list[Path]:
    """Drop the files of a directory such as labels/, in which each is named after an image."""
    files_by_directory = defaultdict(list)
    for file in files:
        files_by_directory[file.parent].append(file)
    return [
        file
        for siblings in files_by_directory.values()
        if len(siblings) < 2
        or not all(
            file.suffix in (".txt", ".json") and finder.score_cell(file.stem) for file in siblings
        )
        for file in siblings
    ]


def _select_files(listing: Listing, patterns: Sequence[str]) -> list[Path]:
    files: set[Path] = set()
    for pattern in patterns:
        matches = [
            file
            for file in listing.text_files
            if matches_pattern(file.relative_to(listing.root).parts, [pattern])
        ]
        if not matches:
            raise FoodtailError(f"data.annotations: {pattern} matches no file in {listing.root}.")
        files.update(matches)
    return sorted(files)


def _is_class_table(annotation: Annotation) -> bool:
    """Return whether this is a classes.csv with one example image for each class."""
    labels = [entry.label for entry in annotation.entries]
    return annotation.file.name.lower() == CLASS_LIST_NAME and len(set(labels)) in (1, len(labels))


def _check_columns(annotations: list[Annotation], options: LayoutOptions) -> None:
    if options.requires_columns:
        check_configured_columns([annotation.table for annotation in annotations], options)


def _check_shard_directories(annotations: list[Annotation]) -> None:
    """Raise if one split has Parquet shards in two directories, as a Hub set's configs do."""
    directory_by_split: dict[str | None, Path] = {}
    for shard in (annotation for annotation in annotations if annotation.has_embedded_images):
        directory = directory_by_split.setdefault(shard.file_split, shard.file.parent)
        if directory != shard.file.parent:
            raise FoodtailError(
                f"{directory} and {shard.file.parent} are two configurations of the data set. "
                "Add the one that is not meant to data.exclude."
            )


def _create_dataset(
    annotations: list[Annotation], entries: list[ImageEntry], root: Path
) -> Dataset:
    files = [annotation.file for annotation in annotations]
    names = format_truncated_list([file.relative_to(root).as_posix() for file in files], 3)
    labels = [annotation.labels for annotation in annotations if annotation.labels]
    origin = ", ".join(dict.fromkeys(item.description for item in labels)) or "directory names"
    display_names = {
        label: name for item in labels for label, name in (item.display_names or {}).items()
    }
    return Dataset(f"{names} (labels: {origin})", entries, files, display_names)


def _drop_sole_split(dataset: Dataset, annotations: list[Annotation]) -> None:
    """Drop a split name that only the paths state, if it does not divide the labeled images."""
    splits = {entry.split for entry in dataset.entries if entry.label}
    is_undivided = len(splits) == 1 or splits == {"train", None}
    if is_undivided and not any(annotation.has_split_column for annotation in annotations):
        dataset.entries = [e._replace(split=None) if e.split else e for e in dataset.entries]


def _create_label_error(annotation: Annotation) -> FoodtailError:
    return FoodtailError(
        f"{annotation.file} needs columns named path and label. Its columns are "
        f"{', '.join(annotation.table.columns)}. Set data.label_column to the one with the classes."
    )


def _reconcile_with_directories(
    dataset: Dataset,
    annotations: list[Annotation],
    listing: Listing,
    options: LayoutOptions,
    outer_entries: list[ImageEntry],
) -> None:
    """Take from class directories whatever the annotations leave open."""
    inner_entries = _read_directories(listing, options, level=-1)
    outer_labels, inner_labels = (
        {entry.file: entry.label for entry in entries} for entries in (outer_entries, inner_entries)
    )
    entries = dataset.entries
    names = _name_numbers(entries, inner_labels) or _name_numbers(entries, outer_labels)
    spellings = {
        get_class_key(label): label for label in _get_labels(inner_entries + outer_entries)
    }
    renames = {
        label: names.get(label) or spellings.get(get_class_key(label), label)
        for label in {entry.label for entry in entries if entry.label}
    }
    entries = [
        entry._replace(label=renames[entry.label])
        if entry.label and renames[entry.label] != entry.label
        else entry
        for entry in entries
    ]
    overruled = [
        entry
        for entry in entries
        if entry.label
        and outer_labels.get(entry.file)
        and entry.label not in (outer_labels[entry.file], inner_labels[entry.file])
    ]
    shares_classes = not set(spellings.values()).isdisjoint(renames.values())
    if overruled and not shares_classes:
        _check_inferred_labels(annotations, overruled[0], options)
    if overruled:
        dataset.notes.append(
            f"The annotations overrule the directory name of {len(overruled)} images. "
            "To read the directories instead, set data.annotations to null."
        )

    listed = {entry.file for entry in entries}
    unlisted = [entry for entry in outer_entries if entry.label and entry.file not in listed]
    # A path's split that no annotation touches is read from its directories.
    annotated_splits = {entry.split for entry in outer_entries if entry.file in listed}
    remainder = [e for e in unlisted if e.split in annotated_splits and has_image_suffix(e.file)]
    added = _select_class_directories(e for e in unlisted if e.split not in annotated_splits)
    is_test_list = not renames and all(entry.split in ("val", "test") for entry in entries)
    if is_test_list:
        added += remainder
    elif remainder and (shares_classes or not renames or len(remainder) > len(listed)):
        _check_coverage(annotations, remainder, options)
    if added or any(not entry.label and not entry.skip_reason for entry in entries):
        by_file = {entry.file: entry for entry in read_class_directories(listing, options).entries}
        entries = [_fill_label(entry, by_file.get(entry.file)) for entry in entries]
        entries += [by_file[entry.file]._replace(split=entry.split or "train") for entry in added]
    dataset.entries = entries


def _check_inferred_labels(
    annotations: list[Annotation], example: ImageEntry, options: LayoutOptions
) -> None:
    for annotation in annotations:
        if annotation.labels and annotation.labels.is_inferred and options.annotations == "auto":
            column = annotation.labels.description
            raise FoodtailError(
                f"The class of {example.file} could be its directory, or {example.label} from the "
                f"column {column} of {annotation.file}. Set data.label_column to {column}, or "
                "data.annotations to null to read the directories."
            )


def _check_coverage(
    annotations: list[Annotation], unlisted: list[ImageEntry], options: LayoutOptions
) -> None:
    if options.annotations == "auto":
        names = format_truncated_list([annotation.file.name for annotation in annotations])
        raise FoodtailError(
            f"{len(unlisted)} images in class directories, such as {unlisted[0].file}, are not "
            f"listed in {names}. Set data.annotations to [{names}] to use only the listed images, "
            "or to null to use all images and ignore the annotations."
        )


def _read_directories(listing: Listing, options: LayoutOptions, level: int) -> list[ImageEntry]:
    """Return the entries at `level`, unless a level is configured. Batches are not classes."""
    if options.class_level != "auto":
        level = options.class_level
    entries = read_class_directories(listing, replace(options, class_level=level)).entries
    batches = set(filter(is_structural_name, _get_labels(entries)))
    return [entry._replace(label=None) if entry.label in batches else entry for entry in entries]


def _select_class_directories(entries: Iterable[ImageEntry]) -> list[ImageEntry]:
    """Return the entries of the splits that have several classes. test/unknown/ has one."""
    by_split = defaultdict(list)
    for entry in entries:
        by_split[entry.split].append(entry)
    by_split.pop(None, None)
    return [entry for group in by_split.values() if len(_get_labels(group)) > 1 for entry in group]


def _name_numbers(entries: list[ImageEntry], names: dict[str, str | None]) -> dict[str, str]:
    """Return each numeric label's directory name, if the two correspond one to one."""
    labels = {entry.label for entry in entries if entry.label}
    if len(labels) < 2 or not all(map(is_number, labels)):
        return {}
    pairs = {(e.label, name) for e in entries if e.label and (name := names.get(e.file))}
    is_one_to_one = len(pairs) == len(dict(pairs)) == len({name for _, name in pairs})
    return dict(pairs) if is_one_to_one and len(pairs) == len(labels) else {}


def _label_by_parent(entry: ImageEntry) -> ImageEntry:
    name = entry.file.rpartition(os.sep)[0].rpartition(os.sep)[2]
    return entry._replace(label=None if is_structural_name(name) else name or None)


def _fill_label(entry: ImageEntry, directory_entry: ImageEntry | None) -> ImageEntry:
    if entry.label or entry.skip_reason or directory_entry is None:
        return entry
    return directory_entry._replace(split=entry.split, group=entry.group)


def _get_labels(entries: Iterable[ImageEntry]) -> set[str]:
    return {entry.label for entry in entries if entry.label}
