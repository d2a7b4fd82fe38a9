"""Atomic directory replacement: the path always holds a complete version."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

AT_FDCWD = -100
EXCHANGE_FLAG = 2  # Linux's RENAME_EXCHANGE and macOS's RENAME_SWAP


@contextmanager
def replace_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory that replaces `directory` if the block succeeds."""
    staging = directory.with_name(f".{directory.name}.staging")
    shutil.rmtree(staging, ignore_errors=True)  # left by a killed process
    (new_directory := staging / "new").mkdir(parents=True)
    try:
        yield new_directory
        _flush_files(new_directory)
        if not _exchange_paths(new_directory, directory):
            if directory.exists():
                directory.rename(staging / "old")
            new_directory.rename(directory)
    finally:
        if not directory.exists() and (staging / "old").exists():
            (staging / "old").rename(directory)
        shutil.rmtree(staging, ignore_errors=True)


def _flush_files(directory: Path) -> None:
    """Call fsync on each file, or a power failure after the rename can leave it empty."""
    if sys.platform != "win32":  # where fsync needs write access
        for file in filter(Path.is_file, directory.rglob("*")):
            with file.open("rb") as stream:
                os.fsync(stream.fileno())


def _exchange_paths(first: Path, second: Path) -> bool:
    """Swap two paths in one system call. Return False if one is missing or it is unsupported."""
    if sys.platform == "win32":
        return False
    libc, names = ctypes.CDLL(None), (bytes(first), bytes(second))
    if hasattr(libc, "renameat2"):
        return libc.renameat2(AT_FDCWD, names[0], AT_FDCWD, names[1], EXCHANGE_FLAG) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(*names, EXCHANGE_FLAG) == 0
