"""Reject dangling symbolic links, which usually point into a drive that is not mounted."""

import os
from collections.abc import Iterable
from pathlib import Path

from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError


def check_path_links(paths: Iterable[str | Path]) -> None:
    """Raise if one of `paths`, or a parent directory of one, is a dangling link."""
    missing = (Path(path) for path in paths if not os.path.exists(path))  # noqa: PTH110
    candidates = {candidate for path in missing for candidate in (path, *path.parents)}
    links = sorted(path for path in candidates if path.is_symlink() and not path.exists())
    if links:
        targets = format_truncated_list([f"{link} -> {link.readlink()}" for link in links])
        raise FoodtailError(
            f"Dangling symbolic link: {targets}. "
            "Restore the target (is its drive mounted?), or delete the link."
        )
