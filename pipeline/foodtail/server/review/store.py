"""Updates of corrections.csv that are safe against kills, other tabs and external edits."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import NamedTuple

from filelock import FileLock

from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory, write_atomically
from foodtail.data.corrections import Correction, CorrectionsTable, read_corrections_text

LOCK_TIMEOUT = 10  # seconds


class ConflictError(FoodtailError):
    """The file has another decision than the one that a change expects to replace."""


class Change(NamedTuple):
    digest: str
    expected: Correction | None  # None: undecided
    correction: Correction | None
    path: str
    previous_label: str


class CorrectionStore:
    """Reads `file` for every operation, and parses it again only if its content changed."""

    def __init__(self, file: Path, lock_file: Path) -> None:
        self.file = file
        self._thread_lock = Lock()
        self._process_lock = FileLock(create_parent_directory(lock_file), timeout=LOCK_TIMEOUT)
        self._cached: tuple[str, CorrectionsTable] | None = None

    def read_corrections(self) -> tuple[dict[str, Correction], str]:
        """Return the corrections by digest, and a revision that changes when the file does."""
        with self._thread_lock:
            text, table = self._load_table()
            return dict(table.corrections), hashlib.sha256(text.encode()).hexdigest()

    def apply_changes(self, changes: Sequence[Change]) -> None:
        """Write all of `changes` durably, or none. Repeating a successful call has no effect."""
        with self._thread_lock, self._process_lock:
            _, table = self._load_table()
            for change in changes:
                if table.corrections.get(change.digest) not in (change.expected, change.correction):
                    raise ConflictError(
                        f"Another tab or an edit of {self.file.name} changed the decision on "
                        f"{change.path}."
                    )
            self._cached = None  # if the write fails, `table` differs from the file
            for digest, _, correction, path, label in changes:
                if correction:
                    table.set_correction(digest, correction, path=path, previous_label=label)
                else:
                    table.remove_correction(digest)
            text = table.format_text()
            self._write_text(text)
            self._cached = text, table

    def _load_table(self) -> tuple[str, CorrectionsTable]:
        text = read_corrections_text(self.file)
        if self._cached is None or self._cached[0] != text:
            self._cached = text, CorrectionsTable(text, Path(self.file.name))
        return self._cached

    def _write_text(self, text: str) -> None:
        with write_atomically(self.file.resolve()) as draft_file, draft_file.open("wb") as stream:
            stream.write(text.encode("utf-8-sig"))  # Excel needs the BOM to detect UTF-8
            stream.flush()
            os.fsync(stream.fileno())
