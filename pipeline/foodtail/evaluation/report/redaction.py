"""Paths for files that are shared: never absolute, and without a home directory or user name."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from foodtail.core.locations import get_project_root, resolve_path

MIN_COMPONENTS = 3  # split/class/file
# Any user's home directory or mount point, also within a table's cell that was joined to a root.
HOME_PATTERN = re.compile(
    r"(?:^(?:/var|/usr|/export|/mnt/\w)?/(?:home|Users)|^(?:/run)?/media|.*:/+(?:home|Users))"
    r"/[^/]+/"
)
ABSOLUTE_PATH_PATTERN = re.compile(
    r"""(?<![^\s"'`(\[<=,])(?:file://|[A-Za-z]:|~\w*|\\)?[/\\][^\s"'`,/][^\s"'`,]*"""
)


def shorten_paths(file_paths: Iterable[str]) -> dict[str, str]:
    """Map each path to its relative form if it is in the project, or else to a unique suffix."""
    project, home_directories = _to_posix(get_project_root()), _get_home_directories()
    short_paths, remaining = {}, {}
    for path in dict.fromkeys(file_paths):
        absolute = _to_posix(os.path.normpath(resolve_path(path.replace("\\", "/"))))
        private_length = _measure_private_prefix(absolute, home_directories)
        if absolute.startswith(f"{project}/") and private_length <= len(project) + 1:
            short_paths[path] = absolute.removeprefix(f"{project}/")
        else:
            remaining[path] = absolute[private_length:].strip("/").split("/")
    length = MIN_COMPONENTS
    while remaining:
        suffixes = {path: "/".join(components[-length:]) for path, components in remaining.items()}
        counts = Counter(suffixes.values())
        short_paths |= suffixes
        remaining = {
            path: components
            for path, components in remaining.items()
            if counts[suffixes[path]] > 1 and len(components) > length
        }
        length += 1
    return short_paths


def redact_paths(text: str) -> str:
    """Shorten the absolute paths in a message."""
    # Known directories go first, because a space in one would end a match of the pattern.
    directories = {
        _to_posix(get_project_root()): ".",
        **dict.fromkeys(_get_home_directories(), "~"),
    }
    for directory in sorted(filter(None, directories), key=len, reverse=True):
        pattern = r"(?<![\w.])" + r"[/\\]+".join(map(re.escape, directory.split("/")))
        text = re.sub(rf"{pattern}[/\\]+", "", text)
        text = re.sub(rf"{pattern}(?![\w-]|\.\w)", directories[directory], text)
    return ABSOLUTE_PATH_PATTERN.sub(lambda match: shorten_paths([match[0]])[match[0]] or "~", text)


def _measure_private_prefix(path: str, home_directories: set[str]) -> int:
    """Return the length of the longest prefix that ends in a home directory or the user's name."""
    path += "/"
    lengths = [len(home) + 1 for home in home_directories if path.startswith(f"{home}/")]
    if match := HOME_PATTERN.match(path) or re.match(r".*(?<![^/])[A-Za-z]:/", path):
        lengths.append(match.end())
    for home in home_directories:  # as in /scratch/NAME
        component = f"/{home.rpartition('/')[2]}/"
        if not lengths and component in path:
            lengths.append(path.index(component) + len(component))
    return max(lengths, default=0)


def _get_home_directories() -> set[str]:
    home = resolve_path("~")
    return {_to_posix(home), _to_posix(home.resolve())} - {""}


def _to_posix(path: str | Path) -> str:
    return Path(path).as_posix().rstrip("/")
