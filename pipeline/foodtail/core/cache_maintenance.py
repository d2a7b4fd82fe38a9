"""List and prune the cache, for `foodtail store`."""

import json
import os
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import polars as pl

from foodtail.core import cache
from foodtail.core.cache_files import find_cache_files
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.core.locations import get_cache_directory, get_checkpoint_directory, get_project_root

SECONDS_PER_DAY = 24 * 3600
LISTED_SETTINGS = ("revision", "device", "precision", "side")
# The kinds whose keys start with an image's digest. Other kinds may have keys of any form.
IMAGE_KINDS = (
    *("faults", "signatures", "views", "comparisons", "previews"),
    *("thumbnails", "captions", "features", "pooled", "fingerprints", "sizes"),
)
DEFAULT_DIGEST_EXPRESSION = "substr(key, 1, 64)"
DIGEST_EXPRESSION_BY_KIND = {"digests": "lower(hex(value))"}  # this kind's values are the digests


def format_cache_listing() -> str:
    """Return a text table with one row for each cache file, and a total."""
    rows = [
        ("kind", "results", "MB", "days unused", "settings"),
        *map(_describe_file, find_cache_files()),
    ]
    rows.append(("all", "", f"{get_cache_size() / 1e6:.1f}", "", str(get_cache_directory())))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join(
        "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() + "\n" for row in rows
    )


def get_cache_size() -> int:
    """Return the total size of the cache files in bytes."""
    return sum(file.stat().st_size for file in find_cache_files())


def delete_unused_files(days: float) -> None:
    """Delete the cache files that have been unused for at least `days`."""
    for file in find_cache_files():
        if _get_unused_days(file) >= days:
            file.unlink(missing_ok=True)
            file.with_name(f"{file.name}-journal").unlink(missing_ok=True)  # of a killed process


def prune_unlisted_images(projects: Sequence[Path], manifest_path: Path) -> None:
    """Delete the entries of images that none of `projects` lists. The default is this project."""
    cache_directory = get_cache_directory()
    if not projects and not cache_directory.resolve().is_relative_to(get_project_root().resolve()):
        raise FoodtailError(
            f"Other projects may use {cache_directory}. "
            "Name each project whose cache entries should be kept."
        )
    listed_digests: set[str] = set()
    for project in projects or [Path()]:
        if not (manifest_file := project / manifest_path).is_file():
            raise FoodtailError(f"{manifest_file} does not exist. `foodtail download` creates it.")
        listed_digests.update(
            pl.read_parquet(manifest_file, columns=["digest"], glob=False)["digest"]
        )
    files = [file for file in find_cache_files() if file.suffix == ".sqlite"]
    stale_digests = {
        digest for file in files if _get_kind(file) in IMAGE_KINDS for digest in _read_digests(file)
    } - listed_digests
    for file in files:
        is_file_digests = _get_kind(file) in DIGEST_EXPRESSION_BY_KIND
        _delete_rows(
            file, _read_digests(file) - listed_digests if is_file_digests else stale_digests
        )


def _get_digest_expression(file: Path) -> str:
    return DIGEST_EXPRESSION_BY_KIND.get(_get_kind(file), DEFAULT_DIGEST_EXPRESSION)


def _read_digests(file: Path) -> set[str]:
    """Return the digests that the rows of `file` refer to, or an empty set if it is corrupt."""
    query = f"SELECT DISTINCT {_get_digest_expression(file)} FROM results"
    with suppress(sqlite3.Error, UnicodeDecodeError):
        return cache.run_transaction(file, lambda db: {digest for (digest,) in db.execute(query)})
    return set()


def _delete_rows(file: Path, digests: set[str]) -> None:
    def delete_stale_rows(db: sqlite3.Connection) -> int:
        db.execute("CREATE TEMP TABLE stale (digest TEXT PRIMARY KEY)")
        db.executemany("INSERT INTO stale VALUES (?)", zip(digests))
        query = f"DELETE FROM results WHERE {_get_digest_expression(file)} IN stale"
        return db.execute(query).rowcount

    file_stat = file.stat()
    try:
        if cache.run_transaction(file, delete_stale_rows):
            cache.run_transaction(file, lambda db: db.execute("VACUUM"))
            with suppress(PermissionError):  # pruning does not count as use
                os.utime(file, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    except (sqlite3.Error, UnicodeDecodeError) as error:
        if not cache.is_corruption(error):
            raise FoodtailError(f"Cannot prune {file}: {error}.") from error
        log_message(
            f"Skipped the corrupt file {file}. Its next use repairs it, and --unused deletes it."
        )


def _get_kind(file: Path) -> str:
    is_checkpoint = file.parent == get_checkpoint_directory()
    return "checkpoint" if is_checkpoint else file.name.partition("-")[0]


def _get_unused_days(file: Path) -> float:
    return max(0, time.time() - file.stat().st_mtime) / SECONDS_PER_DAY


def _describe_file(file: Path) -> tuple[str, str, str, str, str]:
    entry_count, summary = "", ""
    if file.suffix == ".sqlite":
        query, summary = "SELECT (SELECT count(*) FROM results), json FROM settings", "corrupt"
        with suppress(sqlite3.Error, ValueError, TypeError):
            entry_count, settings_json = cache.run_transaction(
                file, lambda db: db.execute(query).fetchone()
            )
            settings = json.loads(settings_json)
            summary = ", ".join(
                f"{name} {settings[name]!s:.10}" for name in LISTED_SETTINGS if name in settings
            )
    return (
        _get_kind(file),
        str(entry_count),
        f"{file.stat().st_size / 1e6:.1f}",
        f"{_get_unused_days(file):.0f}",
        summary,
    )
