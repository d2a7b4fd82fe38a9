import hashlib
import io
import json
import shutil
import tarfile
from http.server import BaseHTTPRequestHandler
from pathlib import Path

import polars as pl
import pytest
from helpers import (
    create_texture,
    edit_params,
    read_json,
    run_loopback_server,
    run_stages,
    save_image,
)

from foodtail.core.errors import FoodtailError
from foodtail.data.readers import archives, food101
from foodtail.data.readers.remote import RemoteFile
from foodtail.data.readers.workspace import Workspace
from foodtail.evaluation.audit.duplicates import find_duplicate_images


@pytest.fixture
def archive(tmp_path):
    """Return an archive in Food-101's layout, with a training duplicate of a test image."""
    root = tmp_path / "food-101"
    seeds = {"pho/1": 1, "pho/2": 2, "pho/3": 2, "ramen/4": 4, "ramen/5": 5}
    for name, seed in seeds.items():
        save_image(create_texture(seed, (640, 480)), root / f"images/{name}.jpg", quality=98)
    (root / "meta").mkdir()
    (root / "meta/train.json").write_text(
        json.dumps({"pho": ["pho/1", "pho/2"], "ramen": ["ramen/4"]})
    )
    (root / "meta/test.json").write_text(json.dumps({"pho": ["pho/3"], "ramen": ["ramen/5"]}))
    return Path(shutil.make_archive(root, "gztar", tmp_path, "food-101"))


def create_handler(content, offsets, *, supports_ranges=True, max_bytes=None, fail_after=None):
    """Return a handler that records each request's offset, and disconnects after `max_bytes`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if len(offsets) == fail_after:
                return self.send_error(503)
            offset = int(self.headers["Range"][len("bytes=") : -1]) if supports_ranges else 0
            offsets.append(offset)
            self.send_response(206 if supports_ranges else 200)
            self.send_header("Content-Length", str(len(content) - offset))
            self.end_headers()
            return self.wfile.write(content[offset:][:max_bytes])

    return Handler


def download_archive(archive, handler):
    content = archive.read_bytes()
    with run_loopback_server(handler) as url:
        url += "/food-101.tar.gz"
        return food101.download_archive(
            RemoteFile(url, len(content), hashlib.sha256(content).hexdigest())
        )


def test_download_resumes_broken_connection_and_is_cached(archive):
    offsets = []
    handler = create_handler(archive.read_bytes(), offsets, max_bytes=2**17)
    assert len(food101.read_entries(download_archive(archive, handler))) == 5
    download_archive(archive, handler)
    assert offsets == list(range(0, archive.stat().st_size, 2**17))


@pytest.mark.parametrize(("supports_ranges", "offset"), [(True, 2**17), (False, 0)])
def test_download_resumes_in_next_run(archive, supports_ranges, offset):
    content, offsets = archive.read_bytes(), []
    with pytest.raises(FoodtailError, match=r"503.*Run again to resume"):
        download_archive(archive, create_handler(content, [], max_bytes=2**17, fail_after=1))
    assert (
        len(
            food101.read_entries(
                download_archive(
                    archive, create_handler(content, offsets, supports_ranges=supports_ranges)
                )
            )
        )
        == 5
    )
    assert offsets == [offset]


def test_download_deletes_file_with_wrong_checksum(archive):
    with pytest.raises(FoodtailError, match="checksum"):
        download_archive(archive, create_handler(archive.read_bytes()[::-1], []))
    assert [file for file in Path("data/downloads").iterdir() if file.suffix != ".lock"] == []


@pytest.mark.parametrize("source", ["food-101.tar.gz", "food-101"])
def test_local_copy_keeps_official_split_and_reports_duplicates(archive, image_directory, source):
    edit_params({"data": {"dataset": "food101", "photos": str(archive.parent / source)}})
    run_stages("download", "split")
    splits = pl.read_parquet("data/splits.parquet")
    assert sorted(Path(path).stem for path in splits.filter(split="train")["path"]) == [
        "1",
        "2",
        "4",
    ]
    duplicates = read_json("data/split_summary.json")["copies"]
    assert [row["left_out"] for row in duplicates] == [False]
    for table, split in ((splits, "train"), (splits.filter(split="test"), "left out")):
        assert find_duplicate_images(table, duplicates)["across_splits"][0][1]["split"] == split


@pytest.mark.parametrize(
    "corrupt", [lambda data: data[:-5000], lambda data: data[:-6] + b"\0" * 6, lambda data: b"text"]
)
def test_open_archive_leaves_no_directory_if_corrupt(archive, corrupt):
    archive.write_bytes(corrupt(archive.read_bytes()))
    with pytest.raises(FoodtailError, match="Cannot unpack"):
        archives.open_archive(archive, Workspace())
    assert not any(file.is_dir() for file in Path("data/downloads").iterdir())


def test_open_archive_rejects_member_outside_destination(tmp_path):
    with tarfile.open(tmp_path / "bad.tar", "w") as bad:
        bad.addfile(tarfile.TarInfo("../outside.txt"), io.BytesIO())
    with pytest.raises(FoodtailError, match="outside the destination"):
        archives.open_archive(tmp_path / "bad.tar", Workspace())


def test_open_archive_rejects_size_above_limit(archive, monkeypatch):
    monkeypatch.setattr(archives, "MAX_EXTRACTED_BYTES", 1000)
    with pytest.raises(FoodtailError, match="unpacks to more than"):
        archives.open_archive(archive, Workspace())


def test_open_archive_rejects_corrupt_zstd_stream(archive, tmp_path):
    file = Path(shutil.make_archive(tmp_path / "images", "zstdtar", tmp_path, "food-101"))
    content = file.read_bytes()
    file.write_bytes(content[: len(content) // 2] + b"\xff" * 2**18)
    with pytest.raises(FoodtailError, match="Cannot unpack"):
        archives.open_archive(file, Workspace())
