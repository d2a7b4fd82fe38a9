"""A content-addressed cache, kept outside DVC so that it outlives a changed or killed stage.

A DiskCache is one SQLite file, for one kind of result under one set of settings. SQLite provides
atomic batches and locking between runs. A value that fails its checksum is a cache miss, and
every caller recomputes its misses.
"""

import hashlib
import json
import sqlite3
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from foodtail.core.console import log_message, show_progress
from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory, write_atomically
from foodtail.core.locations import get_cache_directory
from foodtail.core.parallel import map_with_prefetch

FORMAT = 1
KEYS_PER_QUERY = 500
KEYS_PER_WRITE = 64
LOCK_TIMEOUT_SECONDS = 120
MAX_CORRUPT_ROWS = 50_000  # consecutive unreadable rows, after which recovery stops
ROW_COLUMNS = "CAST(key AS BLOB), crc, CAST(value AS BLOB)"  # corruption can change their types
TABLES = ("settings (json TEXT PRIMARY KEY)", "results (key TEXT PRIMARY KEY, crc INT, value BLOB)")
INSERT_ROW = "INSERT OR REPLACE INTO results VALUES (?, ?, ?)"
CORRUPTION_ERRORS = (
    "SQLITE_CORRUPT",
    "SQLITE_NOTADB",
    "SQLITE_ERROR",
    "SQLITE_CONSTRAINT",
    "SQLITE_TOOBIG",
)

type Batches = Iterable[Mapping[str, bytes]]


class DiskCache:
    """A key-value cache. `settings` must include every input, besides the key, of a value."""

    def __init__(self, kind: str, **settings: object) -> None:
        self._settings_json = json.dumps(settings, sort_keys=True)
        name = f"{kind}-{hash_settings(self._settings_json.encode())}.sqlite"
        self.path = create_parent_directory(get_entry_directory() / name)
        self._run_transaction(self._create_tables)
        with suppress(PermissionError):  # another user's file in a shared cache
            self.path.touch()  # `foodtail store` reads the mtime as the time of last use

    def put(self, results: Mapping[str, bytes]) -> None:
        """Write `results` in one transaction."""
        rows = [
            (key, _compute_checksum(key.encode(), value), value) for key, value in results.items()
        ]
        self._run_transaction(lambda db: db.executemany(INSERT_ROW, rows))

    def find(self, keys: Sequence[str]) -> Iterator[tuple[str, bytes]]:
        """Yield (key, value) for the intact entries among `keys`, in arbitrary order."""
        for start in range(0, len(keys), KEYS_PER_QUERY):
            yield from self._query_entries(keys[start : start + KEYS_PER_QUERY])

    def find_missing_keys(self, keys: Iterable[str]) -> list[str]:
        unique_keys = list(dict.fromkeys(keys))
        present = {key for key, _ in self.find(sorted(unique_keys))}
        return [key for key in unique_keys if key not in present]

    def read(self, keys: Sequence[str]) -> list[bytes]:
        """Return the values for `keys`, in order. Call `fill` first."""
        value_by_key = dict(self.find(keys))
        if not value_by_key.keys() >= set(keys):
            raise FoodtailError(
                f"Cache entries were deleted from {self.path} during this run. Rerun the stage."
            )
        return [value_by_key[key] for key in keys]

    def fill(
        self, keys: Iterable[str], compute: Callable[[list[str]], Batches], description: str | None
    ) -> int:
        """Compute and cache the missing values, and return their count.

        `compute` is called only if a key is missing, so it can load a model lazily.
        """
        if missing := self.find_missing_keys(keys):
            self.write_batches(compute(missing), len(missing), description)
        return len(missing)

    def write_batches(self, batches: Batches, count: int, description: str | None) -> None:
        """Commit each batch as it arrives. `count` is the total for the progress bar."""
        with show_progress(description, count) as advance:
            for batch in batches:
                self.put(batch)
                advance(len(batch))

    def iterate_values(
        self, keys: Sequence[str], compute_value: Callable[[str], bytes], description: str | None
    ) -> Iterator[bytes]:
        """Compute the missing values on threads, then return an iterator over all, in order."""
        self.fill(keys, lambda missing: compute_on_threads(compute_value, missing), description)
        starts = range(0, len(keys), KEYS_PER_QUERY)
        return (
            value for start in starts for value in self.read(keys[start : start + KEYS_PER_QUERY])
        )

    def load_values(
        self, keys: Sequence[str], compute: Callable[[list[str]], Batches], description: str | None
    ) -> list[bytes]:
        """Return the values for `keys` in order, computing any misses. Each is read only once."""
        value_by_key = dict(self.find(sorted(keys)))
        if missing := [key for key in dict.fromkeys(keys) if key not in value_by_key]:
            self.write_batches(compute(missing), len(missing), description)
            value_by_key |= zip(missing, self.read(missing), strict=True)
        return [value_by_key[key] for key in keys]

    def _query_entries(self, keys: Sequence[str]) -> list[tuple[str, bytes]]:
        query = f"SELECT {ROW_COLUMNS} FROM results WHERE key IN ({','.join('?' * len(keys))})"
        rows = self._run_transaction(lambda db: db.execute(query, keys).fetchall())
        return [(key.decode(), value) for key, _, value in filter(_is_intact, rows)]

    def _create_tables(self, db: sqlite3.Connection) -> None:
        for table in TABLES:
            db.execute(f"CREATE TABLE IF NOT EXISTS {table}")
        db.execute("INSERT OR IGNORE INTO settings VALUES (?)", (self._settings_json,))

    def _run_transaction[Result](self, operation: Callable[[sqlite3.Connection], Result]) -> Result:
        try:
            try:
                return run_transaction(self.path, operation)
            except (sqlite3.Error, UnicodeDecodeError) as error:  # it may quote corrupt bytes
                if not is_corruption(error):
                    raise
                self._rebuild_file()
                return run_transaction(self.path, operation)
        except sqlite3.Error as error:
            raise FoodtailError(f"Cannot use the cache file {self.path}: {error}.") from error

    def _rebuild_file(self) -> None:
        """Replace the file with one that has the rows that are still readable."""
        with write_atomically(self.path) as temporary_file:
            run_transaction(temporary_file, self._create_tables)
            recovered_count = run_transaction(
                temporary_file,
                lambda db: db.executemany(INSERT_ROW, _recover_rows(self.path)).rowcount,
            )
        log_message(f"The cache file {self.path} was corrupt. Recovered {recovered_count} entries.")


def get_entry_directory() -> Path:
    return get_cache_directory() / f"v{FORMAT}"


def is_corruption(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", CORRUPTION_ERRORS[0]).startswith(CORRUPTION_ERRORS)


def hash_settings(settings_json: bytes) -> str:
    return hashlib.sha256(settings_json).hexdigest()[:16]


def compute_on_threads(compute_value: Callable[[str], bytes], keys: Sequence[str]) -> Batches:
    return map(dict, map_with_prefetch(compute_value, keys, KEYS_PER_WRITE))


def run_transaction[Result](
    file: Path, operation: Callable[[sqlite3.Connection], Result]
) -> Result:
    with closing(sqlite3.connect(file, timeout=LOCK_TIMEOUT_SECONDS)) as db, db:
        return operation(db)


def _recover_rows(file: Path) -> Iterator[tuple[str, int, bytes]]:
    """Yield the intact rows, one query each, so that a corrupt page loses only its rows."""
    with closing(sqlite3.connect(file, timeout=LOCK_TIMEOUT_SECONDS)) as db:
        db.execute("PRAGMA writable_schema = ON")  # otherwise a truncated file does not open
        query = f"SELECT {ROW_COLUMNS}, rowid FROM results WHERE rowid >= ? LIMIT 1"
        row_id = last_intact_id = 0
        while row_id - last_intact_id < MAX_CORRUPT_ROWS:
            row_id += 1
            with suppress(sqlite3.Error, UnicodeDecodeError):
                row = db.execute(query, (row_id,)).fetchone()
                if row is None:
                    return
                if row[3] >= row_id and _is_intact(row[:3]):
                    row_id = last_intact_id = row[3]
                    yield row[0].decode(), row[1], row[2]


def _is_intact(row: tuple[Any, ...]) -> bool:
    key, checksum, value = row
    return key is not None and value is not None and checksum == _compute_checksum(key, value)


def _compute_checksum(key: bytes, value: bytes) -> int:
    return zlib.crc32(value, zlib.crc32(key))
