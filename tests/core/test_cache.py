import os
import random
import sqlite3
from pathlib import Path

import pytest

from foodtail.core import digests
from foodtail.core.cache import DiskCache


def compute_uppercase(keys):
    return ({key: key.upper().encode()} for key in keys)


def test_fill_computes_only_missing_keys():
    assert DiskCache("t", size=1).fill(["a", "b", "a"], compute_uppercase, "") == 2
    assert DiskCache("t", size=1).fill(["b", "c"], compute_uppercase, "") == 1
    assert DiskCache("t", size=1).read(["c", "a", "c"]) == [b"C", b"A", b"C"]
    assert DiskCache("t", size=2).fill(["a"], compute_uppercase, "") == 1


def test_iterate_values_preserves_order_across_queries():
    keys = [str(number) for number in range(1234, 0, -1)]
    assert list(DiskCache("t").iterate_values(keys, str.encode, "")) == [
        key.encode() for key in keys
    ]


def test_fill_recomputes_corrupt_value():
    cache = DiskCache("t")
    cache.fill(["a", "b"], compute_uppercase, "")
    with sqlite3.connect(cache.path) as db:
        db.execute("UPDATE results SET value = x'00' WHERE key = 'a'")
    assert cache.fill(["a", "b"], compute_uppercase, "") == 1
    assert cache.read(["a"]) == [b"A"]


@pytest.mark.parametrize("seed", range(30))
def test_corrupt_file_loses_only_the_affected_entries(seed):
    rng = random.Random(seed)
    values = {f"{number:064}": rng.randbytes(rng.choice([9, 900, 9000])) for number in range(300)}
    cache = DiskCache("t")
    cache.put(values)
    content = bytearray(cache.path.read_bytes())
    offset = rng.randrange(4, len(content) // 4096) * 4096 + rng.choice([0, 8, 2000])
    if seed % 5:
        content[offset : offset + 300] = rng.randbytes(300)
    cache.path.write_bytes(content if seed % 5 else content[:-8192])
    computed_keys = []
    actual = DiskCache("t").iterate_values(
        list(values), lambda key: computed_keys.append(key) or values[key], ""
    )
    assert list(actual) == list(values.values())
    assert len(computed_keys) < 20


def test_invalid_database_file_is_recreated(capsys):
    DiskCache("t").path.write_bytes(b"not a database" * 100)
    assert list(DiskCache("t").iterate_values(["a"], str.encode, "")) == [b"a"]
    assert "was corrupt. Recovered 0 entries" in capsys.readouterr().err


def test_compute_file_digests_skips_unchanged_file(monkeypatch):
    Path("a").write_text("one")
    expected = digests.compute_file_digests(["a"])
    monkeypatch.setattr(digests, "hash_file", None)
    assert digests.compute_file_digests(["a"]) == expected


def test_compute_file_digests_detects_edit_with_same_size_and_mtime():
    file = Path("a")
    file.write_text("one")
    original_stat, original_digests = file.stat(), digests.compute_file_digests(["a"])
    while file.stat().st_ctime_ns == original_stat.st_ctime_ns:
        file.write_text("two")
    os.utime(file, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
    assert digests.compute_file_digests(["a"]) != original_digests
