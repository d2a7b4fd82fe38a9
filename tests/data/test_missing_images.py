"""Dangling links, classes that lost their images, and images that exceed the available memory."""

import itertools
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import (
    create_texture,
    edit_params,
    read_json,
    run_split,
    run_stages,
    save_image,
    write_random_images,
)
from PIL import Image

from foodtail.core.errors import FoodtailError
from foodtail.data import decode
from foodtail.data.previews import load_previews
from foodtail.data.readers.directories import walk_files

CORRUPTIONS = {
    "deleted": Path.unlink,
    "empty": lambda file: file.write_bytes(b""),
    "truncated": lambda file: file.write_bytes(file.read_bytes()[:700]),
}


def assert_download_stops(pattern):
    for _ in range(2):
        Path("data/photos.parquet").unlink(missing_ok=True)
        shutil.rmtree("data/store", ignore_errors=True)
        with pytest.raises(FoodtailError, match=pattern):
            run_stages("download")


@pytest.mark.parametrize("corruption", CORRUPTIONS)
@pytest.mark.parametrize("layout", ["{name}", "{split}/{name}", "{name}/{split}"])
def test_emptied_class_stops_the_run_until_it_is_deleted(image_directory, layout, corruption):
    names = itertools.product(("train", "test"), "abc")
    write_random_images(
        image_directory, *{layout.format(split=split_name, name=name) for split_name, name in names}
    )
    run_stages("download")
    directory = image_directory / layout.format(split="train", name="c")
    CORRUPTIONS[corruption](directory / "0.jpg")
    assert_download_stops(f"{directory}, which had images.*delete the directory")
    shutil.rmtree(directory)
    run_stages("download")


def test_reorganized_directories_and_another_source_are_accepted(image_directory, tmp_path):
    files = write_random_images(image_directory, "a", "b", "c")
    run_stages("download")
    for file in files:
        (file.parent / "train").mkdir()
        file.rename(file.parent / "train" / file.name)
    run_stages("download")
    write_random_images(tmp_path / "other", "a", "b")
    (tmp_path / "other/c").mkdir()
    edit_params({"data": {"photos": "../other"}})
    run_stages("download")


def test_table_class_without_files_stops_the_run_until_its_rows_are_deleted(image_directory):
    files = write_random_images(image_directory, "images", count=3)
    table = image_directory / "labels.csv"
    table.write_text("path,label\n0.jpg,a\n1.jpg,b\n2.jpg,c")
    run_stages("download")
    files[2].unlink()
    assert_download_stops("class c.*delete its rows")
    table.write_text("path,label\n0.jpg,a\n1.jpg,b")
    run_stages("download")


def test_excluding_a_class_or_adding_annotations_is_not_a_loss(image_directory):
    write_random_images(image_directory, "a", "b", "c")
    run_stages("download")
    (image_directory / "c/1.jpg").symlink_to("unmounted")
    edit_params({"data": {"exclude": ["c"]}})
    run_stages("download")
    (image_directory / "labels.csv").write_text("path,label\na/0.jpg,x\nb/0.jpg,y")
    run_stages("download")


def test_split_table_without_files_stops_the_run(image_directory):
    files = write_random_images(image_directory, "images", count=4)
    (image_directory / "train.txt").write_text("0.jpg a\n1.jpg b")
    (image_directory / "test.txt").write_text("2.jpg a\n3.jpg b")
    run_stages("download")
    files[2].unlink()
    files[3].unlink()
    assert_download_stops(r"class a \(test\).*delete its rows")


@pytest.mark.parametrize("source", ["photos", "web", "unlabelled"])
@pytest.mark.parametrize("name", ["test", "train/c", "train/a/1.jpg"])
def test_dangling_link_stops_the_run(image_directory, tmp_path, source, name):
    write_random_images(image_directory, "a", "b")
    write_random_images(tmp_path / "source", "train/a", "train/b")
    edit_params({"data": {source: "../source"}})
    (tmp_path / "source" / name).symlink_to("unmounted")
    assert_download_stops(f"{name} -> unmounted.*delete the link")


@pytest.mark.parametrize("rows", ["a/0.jpg,a\nb/0.jpg,b\nc/0.jpg,c", "c/0.jpg,c"])
def test_dangling_link_in_a_table_path_stops_the_run(image_directory, rows):
    write_random_images(image_directory, "a", "b")
    (image_directory / "c").symlink_to("unmounted")
    (image_directory / "labels.csv").write_text(f"path,label\n{rows}")
    edit_params({"data": {"photos": str(image_directory / "labels.csv")}})
    assert_download_stops("c -> unmounted")


def test_walk_yields_dangling_and_cyclic_links(tmp_path):
    Path("dangling").symlink_to("unmounted")
    Path("cyclic").symlink_to("cyclic")
    assert [Path(file).name for file, _ in walk_files(Path())] == ["cyclic", "dangling"]


def limit_image_width(monkeypatch, max_width):
    convert_image = decode._convert_to_srgb

    def convert_or_fail(image, image_size):
        if image.width > max_width:
            raise MemoryError
        return convert_image(image, image_size)

    monkeypatch.setattr(decode, "_convert_to_srgb", convert_or_fail)


def test_memory_error_leaves_the_image_out_and_is_not_cached(image_directory, monkeypatch):
    write_random_images(image_directory, "train/a", "train/b", "test/a")
    large = str(save_image(create_texture(9000, (400, 300)), image_directory / "test/a/large.png"))
    with monkeypatch.context() as patch:
        limit_image_width(patch, 300)
        assert large not in run_split()["path"]
        assert read_json("data/left_out.json") == {large: decode.OUT_OF_MEMORY}
        assert load_previews([large]) == {}
    assert large in run_split()["path"]
    assert large in load_previews([large])


def test_memory_error_in_the_duplicate_search_is_not_cached(image_directory, monkeypatch, capsys):
    write_random_images(image_directory, "train/a", "train/b", "test/a")
    save_image(create_texture(9000, (400, 300)), image_directory / "test/a/large.png")
    duplicate = str(
        save_image(
            create_texture(9000, (400, 300)).resize((280, 210)),
            image_directory / "train/a/duplicate.png",
        )
    )
    run_stages("download")
    with monkeypatch.context() as patch:
        limit_image_width(patch, 300)
        run_stages("split")
    assert "large.png: there is not enough memory" in capsys.readouterr().err
    assert duplicate not in run_split()["path"]


DECODE_UNDER_LIMIT = """
import mmap, pathlib, resource
from foodtail.data.decode import decode_image
data = pathlib.Path("large.png").read_bytes()
expected = decode_image(data, 224).tobytes()
model = mmap.mmap(-1, 2**30)
used = int(pathlib.Path("/proc/self/statm").read_text().split()[0]) * mmap.PAGESIZE
resource.setrlimit(resource.RLIMIT_AS, (used + 2**25,) * 2)
assert decode_image(data, 224).tobytes() == expected
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_decode_uses_a_subprocess_when_a_model_fills_the_memory_limit():
    Image.radial_gradient("L").resize((6000, 5000)).save("large.png", compress_level=1)
    subprocess.run([sys.executable, "-c", DECODE_UNDER_LIMIT], check=True)
