"""`foodtail store` lists, counts, prunes and deletes only the files that foodtail wrote."""

import os
import shutil
import sqlite3
import zlib
from contextlib import closing

import numpy as np
import polars as pl
import pytest
import safetensors.numpy

from foodtail.core import cache_maintenance
from foodtail.core.cache import DiskCache, get_entry_directory
from foodtail.core.cache_files import find_cache_files
from foodtail.core.files import create_parent_directory, write_atomically
from foodtail.core.locations import get_cache_directory, get_checkpoint_directory
from foodtail.stages import paths

KEPT, REMOVED, OTHER_HASH = "a" * 64, "b" * 64, "c" * 64
TENSORS = safetensors.numpy.save({"weights/head": np.zeros(1000)})
CHECKPOINT = zlib.crc32(TENSORS).to_bytes(4) + TENSORS


def create_cache(kind, keys=(KEPT, REMOVED), **settings):
    cache = DiskCache(kind, **settings)
    cache.put(dict.fromkeys(keys, b"value"))
    return cache


def prune_cache():
    pl.DataFrame({"digest": [KEPT]}).write_parquet(create_parent_directory(paths.MANIFEST))
    cache_maintenance.prune_unlisted_images([], paths.MANIFEST)


def read_cache_files():
    return {file: file.read_bytes() for file in get_cache_directory().rglob("*") if file.is_file()}


def test_user_files_are_not_listed_pruned_or_deleted(tmp_path):
    cache = create_cache("features", side=1)
    databases, checkpoints = get_entry_directory(), get_checkpoint_directory()
    for name in ("notes.sqlite", f"features-{'0' * 16}.sqlite"):
        with closing(sqlite3.connect(databases / name)) as db, db:
            db.execute("CREATE TABLE results AS SELECT ? AS key", (REMOVED,))
    shutil.copy(cache.path, databases / f"features-{'1' * 16}.sqlite")
    shutil.copy(cache.path, databases / f"backup-{cache.path.name}")
    (databases / f"features-{'2' * 16}.sqlite").write_text("notes")
    (databases / f"features-{'3' * 16}.sqlite").mkdir()
    (databases / f"pooled-{cache.path.name.partition('-')[2]}").symlink_to(cache.path.name)
    files = {"best.pt": CHECKPOINT, "a.draft": b"", "0" * 24: b"notes", "1" * 24: TENSORS}
    for name, content in (files | {f"run/{'2' * 24}": CHECKPOINT}).items():
        create_parent_directory(checkpoints / name).write_bytes(content)
    (checkpoints / ("3" * 24)).symlink_to("best.pt")
    (checkpoints / ("4" * 24)).symlink_to(tmp_path / "absent")

    assert cache_maintenance.get_cache_size() == cache.path.stat().st_size
    assert len(cache_maintenance.format_cache_listing().splitlines()) == 3
    entries = set(get_cache_directory().rglob("*")) - {cache.path}
    expected = {
        file: data for file, data in read_cache_files().items() if not file.samefile(cache.path)
    }
    prune_cache()
    cache_maintenance.delete_unused_files(0)
    assert read_cache_files() == expected
    assert set(get_cache_directory().rglob("*")) == entries


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda data: data,
        lambda data: data[:5000],
        lambda data: bytes(100) + data[100:] if len(data) > 10_000 else bytes(12) + data[12:],
        lambda data: data[:-2000] + b"x" * 2000,
        lambda data: data.replace(b'"side"', b'"sidx"', 1),
    ],
)
def test_corrupt_and_temporary_files_are_deleted(corrupt):
    files = [create_cache("features", side=1).path, create_cache("digests").path]
    files.append(create_parent_directory(get_checkpoint_directory() / ("0" * 24)))
    files[-1].write_bytes(CHECKPOINT)
    for file in files:
        file.write_bytes(corrupt(file.read_bytes()))
        with write_atomically(file.with_name(file.name)) as temporary_file:
            shutil.copy(file, temporary_file)
        temporary_file.write_bytes(b"x")
    assert len(find_cache_files()) == 6
    cache_maintenance.format_cache_listing()
    prune_cache()
    files[0].with_name(f"{files[0].name}-journal").touch()
    cache_maintenance.delete_unused_files(0)
    assert read_cache_files() == {}


def test_prune_deletes_only_rows_keyed_by_removed_images():
    keys = [KEPT, REMOVED, f"{REMOVED} jpeg", OTHER_HASH, "pizza"]
    faults, other = create_cache("faults"), create_cache("new_kind", keys)
    os.utime(other.path, (1000, 1000))
    prune_cache()
    assert other.path.stat().st_mtime == 1000
    assert faults.find_missing_keys([KEPT, REMOVED]) == [REMOVED]
    assert other.find_missing_keys(keys) == [REMOVED, f"{REMOVED} jpeg"]
