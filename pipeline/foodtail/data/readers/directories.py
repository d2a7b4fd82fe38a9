"""Readers that take labels from directory names or file names."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from foodtail.core.console import format_truncated_list
from foodtail.data.class_names import get_class_key
from foodtail.data.readers.entries import (
    AmbiguousClassLevelError,
    Dataset,
    ImageEntry,
    LayoutOptions,
)
from foodtail.data.readers.listing import Listing, Parts, is_ignored_file, scan_directory
from foodtail.data.readers.split_names import (
    CONTAINER_WORDS,
    UNLABELED,
    find_compound_labels,
    find_path_splits,
)

NO_CLASS_REASON = "it is in no class directory"
# Libraries that require class directories make users put unlabeled test images in one of these.
PLACEHOLDER_DIRECTORIES = {"unknown", "all", "all_classes", "none", "no_label", "unsorted"}
CONTAINER = re.compile(
    rf"(all|raw|original)?({CONTAINER_WORDS}|uploads?|labell?ed|classes)", re.IGNORECASE
)
BATCH = re.compile(
    r"(batch|part|shard|chunk|fold|folder|newfolder|session|day|week|set|images?|export|upload)\d+"
    r"|(cam|camera|device|user|run)\d+|newfolder|\d{3}(apple|canon|nikon|media)|dcim|(19|20)\d\d[01]\d([0-3]\d)?",
    re.IGNORECASE,
)
# Inside a class directory, these subdivide the class.
SUBDIVISION = re.compile(
    r"(19|20)\d\d|jan(uary)?|feb(ruary)?|march|april|may|june|july|august|september|october"
    r"|november|december|old|new|extra|more|web|phone",
    re.IGNORECASE,
)


def walk_files(directory: str | Path, ancestors: Parts = ()) -> Iterator[tuple[str, str]]:
    """Yield the path and the name of each candidate image, following links but not cycles."""
    if (real_path := os.path.realpath(directory)) in ancestors:
        return
    for entry, is_directory in scan_directory(directory):
        if is_ignored_file(entry.name):
            continue
        if is_directory:
            yield from walk_files(entry.path, (*ancestors, real_path))
        else:
            yield entry.path, entry.name


def is_structural_name(name: str) -> bool:
    """Return whether `name` is that of a container or a batch, such as `images` or `batch_2`."""
    compact_name = re.sub(r"[\W_]", "", name)
    return bool(CONTAINER.fullmatch(compact_name) or BATCH.fullmatch(compact_name))


def read_class_directories(listing: Listing, options: LayoutOptions) -> Dataset:
    """Label each image by the directory at `options.class_level`."""
    split_paths = find_path_splits(directory.parts for directory in listing.directories)
    labeled = {parts: path for parts, path in split_paths.items() if path.split != UNLABELED}
    levels = _strip_wrappers({parts: path.levels for parts, path in labeled.items()}, every=True)
    for split in {path.split for path in labeled.values()}:
        in_split = {parts: levels[parts] for parts in labeled if labeled[parts].split == split}
        levels |= _strip_wrappers(in_split, every=False)
    if options.class_level == "auto":
        _check_nesting(listing.root, levels)
    level = 1 if options.class_level == "auto" else options.class_level

    placeholders = PLACEHOLDER_DIRECTORIES.difference(
        parts[-1].lower() for parts, path in split_paths.items() if parts and path.split != "test"
    )
    outer_names = {parts[depths[0]] for parts, depths in levels.items() if depths}
    leaf_names = [parts[-1] for parts in levels if parts] if len(outer_names) < 2 else []
    compound_labels = find_compound_labels(leaf_names)
    root, entries = str(listing.root), []
    for directory in listing.directories:
        parts, (split, other_levels) = directory.parts, split_paths[directory.parts]
        is_placeholder = split == "test" and parts[-1].lower() in placeholders
        if parts and parts[-1] in compound_labels:
            depth, label = len(parts) - 1, compound_labels[parts[-1]]
        elif len(levels.get(parts, ())) < abs(level) or is_placeholder:
            entries += [
                ImageEntry(file, None, split, NO_CLASS_REASON) for file in directory.list_files()
            ]
            continue
        else:
            depth = levels[parts][level - 1 if level > 0 else level]
            label = parts[depth]
        split_depth = max(set(range(len(parts))).difference(other_levels), default=0)
        locations = tuple({"/".join(parts[: end + 1]) for end in (depth, max(depth, split_depth))})
        entries += [
            ImageEntry(file, label, split, None, None, root, locations)
            for file in directory.list_files()
        ]
    return Dataset("class directories", entries)


def read_file_name_labels(listing: Listing, pattern: str) -> Dataset:
    """Label each image by the first group of `pattern` in its file name."""
    split_paths = find_path_splits(directory.parts for directory in listing.directories)
    expression, entries = re.compile(pattern), []
    for directory in listing.directories:
        split = split_paths[directory.parts].split
        for file, name in zip(directory.list_files(), directory.image_names, strict=True):
            label = (match := expression.search(name)) and match[1]
            reason = None if label else "its name does not match data.label_pattern"
            entries.append(ImageEntry(file, label or None, split, reason))
    return Dataset("labels in file names", entries)


def _strip_wrappers(
    levels: dict[Parts, tuple[int, ...]], *, every: bool
) -> dict[Parts, tuple[int, ...]]:
    """Drop leading levels of containers and batches, and if `every`, of any sole directory."""
    while names := {parts[depths[0]] for parts, depths in levels.items() if depths}:
        has_children = any(len(depths) > 1 for depths in levels.values())
        is_sole, is_structural = len(names) == 1, all(map(is_structural_name, names))
        if not (is_structural and (has_children or is_sole)) and not (
            every and is_sole and has_children
        ):
            break
        levels = {parts: depths[1:] for parts, depths in levels.items()}
    return levels


def _check_nesting(root: Path, levels: dict[Parts, tuple[int, ...]]) -> None:
    """Raise if a directory's subdirectories could be the classes as well as the directory."""
    nested: defaultdict[str, dict[Parts, Parts]] = defaultdict(dict)  # by outer name
    for parts, depths in levels.items():
        if depths:
            names = tuple(parts[depth] for depth in depths[1:])
            names = tuple(
                name
                for name in names
                if not is_structural_name(name) and not SUBDIVISION.fullmatch(name)
            )
            nested[parts[depths[0]]][names] = parts[: depths[0] + 1]
    outer_keys = set(map(get_class_key, nested))
    for outer_name, parts_by_names in nested.items():
        other_keys = outer_keys - {get_class_key(outer_name)} if any(parts_by_names) else set()
        inner = {
            names: parts
            for names, parts in parts_by_names.items()
            if names and get_class_key(names[-1]) != get_class_key(outer_name)
        }
        repeats_class = any(get_class_key(names[-1]) in other_keys for names in inner)
        has_own_images = () in parts_by_names and not is_structural_name(outer_name)
        if repeats_class or (len(inner) > 1 and not has_own_images):
            _raise_nested(root.joinpath(*next(iter(inner.values()))), [*inner], [*nested])


def _raise_nested(directory: Path, inner: list[Parts], outer_names: list[str]) -> NoReturn:
    inner_names = format_truncated_list(["/".join(names) for names in inner], 3)
    raise AmbiguousClassLevelError(
        f"The classes could be {format_truncated_list(outer_names, 3)}, or the subdirectories of "
        f"{directory} ({inner_names}). Set data.class_level to 1 for the outer directories or to "
        "-1 for the innermost, or add those that are not part of the data set to data.exclude."
    )
