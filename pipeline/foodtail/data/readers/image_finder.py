"""Resolution of an annotation's cell to the image file that it names."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from foodtail.core.errors import FoodtailError
from foodtail.data.readers.links import check_path_links
from foodtail.data.readers.listing import Directory, Listing, has_image_suffix, list_surroundings

MAX_SEARCH_DEPTH = 6  # below an annotation file that is given by itself
MAX_PATH_LENGTH = 1024


class ImageFinder:
    """An index of a listing's images by the trailing components of their paths."""

    def __init__(self, root: Path, exclude: Sequence[str], listing: Listing | None = None) -> None:
        """Without `listing`, `root` is listed only if a cell is not a path relative to it."""
        self.root, self._exclude, self._listing = root, exclude, listing
        self._max_depth = MAX_SEARCH_DEPTH
        self._indices: dict[tuple[int, bool], dict[str, list[str]]] = {}

    def score_cell(self, cell: str) -> int:
        """Return 2 if all of `cell` matches an image, 1 if its last component does, and else 0."""
        if not cell or len(cell) > MAX_PATH_LENGTH:
            return 0
        if self._listing is None and self._find_exact(cell, self.root):
            return 2
        parts = _normalize_cell(cell).split("/")
        if not self._find_by_suffix(parts[-1:]):
            return 0
        return 2 if self._find_by_suffix(parts) else 1

    def count_images(self) -> int:
        return len(self._listed_files)

    def find_files(
        self,
        cells: Sequence[str],
        directory: Path,
        narrow: Callable[[int, list[str]], list[str]],
        describe_row: Callable[[int], str],
    ) -> list[str | None]:
        """Return the file that each cell names, or None.

        A cell is a path relative to `directory` or to the root, or else the end of an image's
        path. Only if most cells are neither are their leading components dropped, as those of
        another machine. `narrow` filters the candidates of a row by its split and label.
        """
        files = [self._find_exact(cell, directory) if cell else None for cell in cells]
        pending = [index for index, file in enumerate(files) if file is None and cells[index]]
        if pending and self._listing is None and 2 * len(pending) <= len(cells):
            self._max_depth = 1 + max(_normalize_cell(cells[i]).count("/") for i in pending)
        if self._listing is None:  # a complete listing has checked its links
            parents = {_normalize_cell(cells[index]).rpartition("/")[0] for index in pending}
            check_path_links(directory / parent for parent in parents)
        for drops_prefix in (False, True):
            if drops_prefix and 2 * len(pending) <= len(cells):
                pending = [index for index in pending if _is_absolute(cells[index])]
            claimed = set(files) if pending else set()
            matches = {
                index: self._match_cell(cells[index], drops_prefix=drops_prefix)
                for index in pending
            }
            # A missing a/1.jpg must not resolve to the b/1.jpg that another row matches better.
            best_depths: dict[str, int] = {}
            for depth, candidates in matches.values():
                if len(candidates) == 1:
                    best_depths[candidates[0]] = max(depth, best_depths.get(candidates[0], 0))
            for index, (depth, candidates) in matches.items():
                if drops_prefix:
                    candidates = [
                        file
                        for file in candidates
                        if file not in claimed and best_depths.get(file, 0) <= depth
                    ]
                if len(candidates) > 1:
                    candidates = _drop_aliases(narrow(index, candidates))
                if len(candidates) > 1:
                    raise FoodtailError(
                        f"{describe_row(index)}: {cells[index]} could be {candidates[0]} or "
                        f"{candidates[1]}. Add the directory that is not meant to data.exclude."
                    )
                files[index] = candidates[0] if candidates else None
            pending = [index for index in pending if files[index] is None]
        return files

    def _find_exact(self, cell: str, directory: Path) -> str | None:
        name = _normalize_cell(cell)
        # An annotation file that is given by itself may be in a directory such as meta/.
        root = self.root.parent if self._listing is None and "/" in name else self.root
        for base in (directory,) if directory is root else (directory, root):
            file = name if name.startswith("/") else f"{base}/{name}"
            if self._listing is not None and file in self._listed_files:
                return file
            is_outside = self._listing is None or name.startswith(("/", "../"))
            if is_outside and os.path.lexists(file) and not os.path.isdir(file):  # noqa: PTH112
                return file
        return None

    def _match_cell(self, cell: str, *, drops_prefix: bool) -> tuple[int, list[str]]:
        """Return the number of trailing components that match, and the files that have them."""
        parts = _normalize_cell(cell).split("/")
        if not drops_prefix:
            return len(parts), self._find_by_suffix(parts)
        for depth in range(min(len(parts) - 1, self._path_depth), 0, -1):
            if candidates := self._find_by_suffix(parts[-depth:]):
                # If the next component is a local directory, the file is missing from it.
                is_missing = _get_key(parts[-depth - 1]) in self._image_directory_names
                return depth, [] if is_missing else candidates
        return 0, []

    def _find_by_suffix(self, parts: list[str]) -> list[str]:
        if len(parts) > self._path_depth:
            return []
        key = _get_key("/".join(parts))
        for variant in (key, _get_key(unquote(key))) if "%" in key else (key,):
            if candidates := self._get_index(len(parts), has_suffix=True).get(variant):
                if len(candidates) > 1:  # 1.JPG beside 1.jpg
                    return [file for file in candidates if file.endswith(parts[-1])] or candidates
                return candidates
        if has_image_suffix(key):
            key, _, suffix = key.rpartition(".")
            if suffix in self._suffixes:
                return []  # otherwise all images were converted to another format
        return self._get_index(len(parts), has_suffix=False).get(_strip_zeros(key), [])

    def _get_index(self, depth: int, *, has_suffix: bool) -> dict[str, list[str]]:
        if (depth, has_suffix) not in self._indices:
            index = self._indices[depth, has_suffix] = defaultdict(list)
            for directory in self._directories:
                if len(directory.parts) >= depth - 1:
                    parts = directory.parts[len(directory.parts) - depth + 1 :]
                    prefix = "".join(f"{part}/" for part in parts)
                    for name, file in zip(
                        directory.image_names, directory.list_files(), strict=True
                    ):
                        key = _get_key(prefix + name)
                        if has_suffix:
                            index[key].append(file)
                        elif has_image_suffix(name):
                            index[_strip_zeros(key.rpartition(".")[0])].append(file)
        return self._indices[depth, has_suffix]

    @cached_property
    def _directories(self) -> list[Directory]:
        listing = self._listing or list_surroundings(self.root, self._exclude, self._max_depth)
        return listing.directories

    @cached_property
    def _listed_files(self) -> set[str]:
        return {file for directory in self._directories for file in directory.list_files()}

    @cached_property
    def _image_directory_names(self) -> set[str]:
        """Return the names of the directories with images, if there are several to confuse."""
        names = {
            _get_key(directory.parts[-1]) for directory in self._directories if directory.parts
        }
        return names if len(names) > 1 else set()

    @cached_property
    def _suffixes(self) -> set[str]:
        names = (name for directory in self._directories for name in directory.image_names)
        return {name.rpartition(".")[2].lower() for name in names}

    @cached_property
    def _path_depth(self) -> int:
        return 1 + max((len(directory.parts) for directory in self._directories), default=0)


def get_expected_path(cell: str, directory: Path) -> str:
    return str(directory / _normalize_cell(cell))


def _normalize_cell(cell: str) -> str:
    name = cell.replace("\\", "/")
    if "?" in name:  # a signed URL, or Label Studio's /data/local-files/?d=PATH
        name = re.sub(r"^.*\?d=", "/", name)
        name = name.partition("?")[0] if "://" in name else name
    if "./" in name or "//" in name:
        name = Path(name).as_posix()
    return os.path.expanduser(name) if name.startswith("~") else name  # noqa: PTH111


def _is_absolute(cell: str) -> bool:
    return bool(re.match(r"[/\\]|\w+:[/\\]", cell))


def _get_key(path: str) -> str:
    return unicodedata.normalize("NFC", path).casefold()


def _strip_zeros(key: str) -> str:
    """Return 7 for 007, because a spreadsheet drops an id's leading zeros."""
    return key.lstrip("0") or "0" if key.isdigit() else key


def _drop_aliases(files: list[str]) -> list[str]:
    return files if len(files) < 2 else sorted({os.path.realpath(f): f for f in files}.values())
