"""Atomic file writes. An existing output may be a hard link into DVC's cache."""

import json
import re
import uuid
from collections.abc import Buffer, Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_SUFFIX = ".draft"
TOKEN_LENGTH = 8  # hexadecimal digits
TEMPORARY_SUFFIX_PATTERN = rf"\.[0-9a-f]{{{TOKEN_LENGTH}}}{re.escape(TEMPORARY_SUFFIX)}"


def create_parent_directory(file: Path) -> Path:
    """Create the directory that will contain `file`, and return `file`."""
    file.parent.mkdir(parents=True, exist_ok=True)
    return file


@contextmanager
def write_atomically(file: Path) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `file` if the block succeeds."""
    temporary_name = f"{file.name}.{uuid.uuid4().hex[:TOKEN_LENGTH]}{TEMPORARY_SUFFIX}"
    temporary_file = create_parent_directory(file).with_name(temporary_name)
    try:
        yield temporary_file
        temporary_file.replace(file)
    finally:
        temporary_file.unlink(missing_ok=True)


def write_bytes(file: Path, content: Buffer) -> None:
    with write_atomically(file) as temporary_file:
        temporary_file.write_bytes(content)


def write_text(file: Path, text: str) -> None:
    write_bytes(file, text.encode())


def write_json(file: Path, content: object) -> None:
    write_text(file, json.dumps(content, indent=2) + "\n")
