"""A decoding error in a cached stage names the file and the remedy."""

from pathlib import Path

import polars as pl
import pytest
from helpers import create_texture, encode_image

from foodtail.core.cache import DiskCache
from foodtail.core.digests import hash_file
from foodtail.core.errors import FoodtailError
from foodtail.data import decode
from foodtail.encoders.cached.backbone import load_thumbnails
from foodtail.encoders.cached.batch_runner import cache_image_results
from foodtail.encoders.preprocess import AspectResize

PATH = "pizza.jpg"
JPEG = encode_image(create_texture(0), "JPEG")


def run_model(digest):
    cache_image_results(DiskCache("t"), {digest: PATH}, AspectResize(32), list, 1, "")


def create_thumbnails(digest):
    list(load_thumbnails(pl.DataFrame({"digest": digest, "path": PATH, "split": "train"}), 32))


@pytest.mark.parametrize("decode_file", [run_model, create_thumbnails])
def test_corrupt_image_error_names_file_and_remedy(decode_file):
    Path(PATH).write_bytes(JPEG[:3000])
    expected = r"Cannot decode pizza\.jpg: .*truncated.* Replace or remove the file, .*dvc repro"
    with pytest.raises(FoodtailError, match=expected):
        decode_file(hash_file(PATH).hex())


@pytest.mark.parametrize("decode_file", [run_model, create_thumbnails])
def test_out_of_memory_error_names_file_and_remedy(decode_file, monkeypatch):
    def raise_memory_error(_):
        raise MemoryError

    Path(PATH).write_bytes(JPEG)
    monkeypatch.setattr(decode, "_open_image", raise_memory_error)
    with pytest.raises(FoodtailError, match=r"pizza\.jpg: .*not enough memory.* downscale"):
        decode_file(hash_file(PATH).hex())
