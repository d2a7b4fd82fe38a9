"""Identify the cache files that foodtail wrote. FOODTAIL_STORE may also contain a user's files.

A file must have a name that foodtail generates, and content that confirms it. This module never
writes: SQLite opens a file as immutable, or it would replay the journal of a user's database.
"""

import re
import sqlite3
import zlib
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from foodtail.core import cache
from foodtail.core.files import TEMPORARY_SUFFIX_PATTERN
from foodtail.core.locations import get_checkpoint_directory

DATABASE_NAME_PATTERN = r"\w+-[0-9a-f]{16}\.sqlite"
CHECKPOINT_NAME_PATTERN = r"[0-9a-f]{24}"
HEADER_BYTES = 2**16  # a database's schema and settings are in its first pages
SETTINGS_PATTERN = rb'\{(?:"[ -~]*)?\}'
CHECKPOINT_TENSOR_PATTERN = rb'"(weights|optimizer|random|notes)/[^"]+":\{"dtype":'


def find_cache_files() -> list[Path]:
    """Return the databases and checkpoints, including corrupt and leftover temporary files."""
    return sorted(
        _find_files(cache.get_entry_directory(), DATABASE_NAME_PATTERN, _is_cache_database)
        + _find_files(get_checkpoint_directory(), CHECKPOINT_NAME_PATTERN, _is_checkpoint)
    )


def _find_files(
    directory: Path, name_pattern: str, verify_content: Callable[[Path, bytes], bool]
) -> list[Path]:
    def is_owned(file: Path) -> bool:
        if file.is_symlink() or not file.is_file():
            return False
        if re.fullmatch(name_pattern + TEMPORARY_SUFFIX_PATTERN, file.name):  # may be truncated
            return True
        if not re.fullmatch(name_pattern, file.name):
            return False
        try:
            with file.open("rb") as stream:
                return verify_content(file, stream.read(HEADER_BYTES))
        except OSError:
            return False

    return list(filter(is_owned, directory.glob("*")))


def _is_cache_database(file: Path, header: bytes) -> bool:
    """Return whether `file` has the settings hashed in its name, or corrupt ones and the schema.

    An empty file also matches, because SQLite creates the file before the first table.
    """
    expected_hash = file.stem.rpartition("-")[2]
    if not header or expected_hash in map(
        cache.hash_settings, re.findall(SETTINGS_PATTERN, header)
    ):
        return True
    has_schema = all(f"CREATE TABLE {table}".encode() in header for table in cache.TABLES)
    return has_schema and not _has_intact_settings(file)


def _has_intact_settings(file: Path) -> bool:
    """Return whether the settings table is readable and consistent with its index."""
    query = "SELECT json FROM settings NOT INDEXED INTERSECT SELECT json FROM settings"
    with (
        suppress(sqlite3.Error, UnicodeDecodeError),
        closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as db,
    ):
        return db.execute(f"{query} INDEXED BY sqlite_autoindex_settings_1").fetchone() is not None
    return False


def _is_checkpoint(file: Path, header: bytes) -> bool:
    """Return whether `file` is a CRC-32 and safetensors, with known tensor names or a valid CRC."""
    if header[8:9] == b"{":  # plain safetensors, whose header follows its 8-byte length
        return False
    if re.search(CHECKPOINT_TENSOR_PATTERN, header):
        return True
    if header[12:13] != b"{":
        return False
    with file.open("rb") as stream:
        expected, actual = stream.read(4), 0
        while chunk := stream.read(2**24):
            actual = zlib.crc32(chunk, actual)
    return expected == actual.to_bytes(4)
