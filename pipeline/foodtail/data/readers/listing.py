"""A single traversal of a source directory, which every reader then works from."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from foodtail.core.locations import get_project_root
from foodtail.data.readers.links import check_path_links

CLASS_LIST_NAME = "classes.csv"
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".heic", ".heif", ".avif", ".gif"),
    *(".bmp", ".tif", ".tiff"),
)
ANNOTATION_SUFFIXES = (".csv", ".tsv", ".txt", ".lst", ".json", ".jsonl", ".ndjson", ".parquet")
METADATA_SUFFIXES = (".yaml", ".yml", ".md", ".names")  # these may name numeric labels
IGNORED_SUFFIXES = (
    *(".xml", ".xmp", ".aae", ".ipynb", ".py", ".db", ".ini", ".mp4", ".mov", ".zip"),
    *(":zone.identifier", "icon\r"),
)
# Files with these suffixes are listed as unreadable images, but do not make a directory a class.
DOCUMENT_SUFFIXES = (".pdf", ".html", ".doc", ".docx", ".xls", ".xlsx", ".ods", ".mat", ".log")
NON_IMAGE_SUFFIXES = (*ANNOTATION_SUFFIXES, *METADATA_SUFFIXES, *IGNORED_SUFFIXES)
IGNORED_DIRECTORIES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
MAX_WRAPPER_DEPTH = 8
MAX_TABLES_PER_DIRECTORY = 500  # more than this are per-image sidecars

type Parts = tuple[str, ...]


class Directory(NamedTuple):
    path: str
    parts: Parts  # relative to the root
    image_names: list[str]  # any file that is not known to be something else

    def list_files(self) -> list[str]:
        return [f"{self.path}{os.sep}{name}" for name in self.image_names]


@dataclass
class Listing:
    root: Path
    is_complete: bool = True  # False for the surroundings of a single annotation file
    directories: list[Directory] = field(default_factory=list)  # those with images
    text_files: list[Path] = field(default_factory=list)  # annotations and metadata
    documents: list[str] = field(default_factory=list)
    excluded: list[str] = field(default_factory=list)
    links: list[str] = field(default_factory=list)


def list_source(root: Path, exclude: Sequence[str] = ()) -> Listing:
    """List `root` recursively, and raise if it contains a dangling link."""
    listing = Listing(root)
    _add_directory(listing, str(root), (), (), exclude, max_depth=None)
    check_path_links(listing.links)
    return listing


def list_surroundings(root: Path, exclude: Sequence[str], max_depth: int) -> Listing:
    """List the directory of an annotation file, which may also contain unrelated files."""
    listing = Listing(root, is_complete=False)
    outputs = os.path.realpath(get_project_root() / "data/downloads")
    _add_directory(listing, str(root), (), (outputs,), exclude, max_depth)
    return listing


def find_marked_directory(directory: Path, marker: str, usual_name: str) -> Path | None:
    """Return the directory that has the relative path `marker`, looking through wrappers."""
    for _ in range(MAX_WRAPPER_DEPTH):
        if not directory.is_dir():
            return None
        if (directory / marker).exists():
            return directory
        names = [entry.name for entry, is_directory in scan_directory(directory) if is_directory]
        directory /= names[0] if len(names) == 1 else usual_name
    return None


def is_ignored_file(name: str) -> bool:
    return (
        name.startswith(".")
        or name in IGNORED_DIRECTORIES
        or name.lower().endswith(NON_IMAGE_SUFFIXES)
    )


def has_image_suffix(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def matches_pattern(parts: Parts, patterns: Sequence[str]) -> bool:
    """Return whether a glob matches the end of the relative path `parts`."""
    for pattern in patterns:
        pattern = pattern.replace("\\", "/").removeprefix("./").strip("/")
        if "/" not in pattern:
            if pattern == parts[-1] or fnmatchcase(parts[-1], pattern):
                return True
        elif PurePosixPath(*parts).full_match(f"**/{pattern}"):
            return True
    return False


def scan_directory(path: str | Path) -> Iterator[tuple[os.DirEntry[str], bool]]:
    """Yield each visible entry in name order, and whether it is a directory."""
    for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
        if not entry.name.startswith(".") and entry.name not in IGNORED_DIRECTORIES:
            # DirEntry.is_dir raises on a link that points to itself.
            yield entry, os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()  # noqa: PTH112


def _add_directory(
    listing: Listing,
    path: str,
    parts: Parts,
    ancestors: Parts,
    exclude: Sequence[str],
    max_depth: int | None,
) -> None:
    real_path = os.path.realpath(path)
    if real_path in ancestors or (max_depth is not None and not os.access(path, os.R_OK)):
        return
    image_names, text_names, subdirectories = [], [], []
    for entry, is_directory in scan_directory(path):
        if exclude and matches_pattern((*parts, entry.name), exclude):
            listing.excluded.append(entry.path)
            continue
        name = entry.name.lower()
        if is_directory:
            if not name.endswith(IGNORED_SUFFIXES):
                subdirectories.append(entry)
        elif name.endswith(IMAGE_SUFFIXES):
            image_names.append(entry.name)
        elif name.endswith(ANNOTATION_SUFFIXES + METADATA_SUFFIXES):
            text_names.append(entry.name)
        elif name.endswith(DOCUMENT_SUFFIXES):
            listing.documents.append(entry.path)
        elif not name.endswith(IGNORED_SUFFIXES):
            image_names.append(entry.name)
        if not is_directory and entry.is_symlink() and not name.endswith(IGNORED_SUFFIXES):
            listing.links.append(entry.path)
    if image_names:
        listing.directories.append(Directory(path, parts, image_names))
    listing.text_files += [Path(path, name) for name in _drop_sidecars(text_names, image_names)]
    if max_depth is None or len(parts) < max_depth:
        for entry in subdirectories:
            child_parts = (*parts, entry.name)
            _add_directory(
                listing, entry.path, child_parts, (*ancestors, real_path), exclude, max_depth
            )


def _drop_sidecars(text_names: list[str], image_names: list[str]) -> list[str]:
    """Drop the files that describe a single image, such as 1.json beside 1.jpg."""
    if not text_names:
        return []
    stems = {name.partition(".")[0] for name in image_names} - {"labels", "train", "val", "test"}
    names = [name for name in text_names if name.partition(".")[0] not in stems]
    if len(names) > MAX_TABLES_PER_DIRECTORY:
        return [name for name in names if name.lower().endswith((".parquet", ".csv", ".jsonl"))]
    return names
