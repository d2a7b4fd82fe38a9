"""SHA-256 digests of files, cached so that an unchanged file is not read again."""

import hashlib
import os
from collections.abc import Sequence
from functools import partial

from foodtail.core.cache import DiskCache, compute_on_threads


def compute_file_digests(files: Sequence[str]) -> list[str]:
    """Return the hexadecimal SHA-256 of each file, in order."""
    # The ctime detects an edit that preserves both the size and the mtime.
    keys = [
        f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns} {file!a}"
        for file, stat in zip(files, map(os.stat, files), strict=True)
    ]
    file_by_key = dict(zip(keys, files, strict=True))
    hash_files = partial(compute_on_threads, lambda key: hash_file(file_by_key[key]))
    digests = DiskCache("digests").load_values(keys, hash_files, "Hashing files")
    return [digest.hex() for digest in digests]


def hash_file(file: str | os.PathLike[str]) -> bytes:
    with open(file, "rb") as stream:  # noqa: PTH123
        return hashlib.file_digest(stream, "sha256").digest()
