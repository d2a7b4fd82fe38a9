"""The download and split stages on class directories."""

import os
import shutil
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


def list_split_labels():
    return sorted(run_split().select("split", "label").rows())


@pytest.mark.parametrize(
    "directories",
    [
        ["train/a", "train/b", "test/a"],
        ["Training/a", "Training/b", "TEST_set/a"],
        ["train/a", "train/b", "Validation/a"],
        ["a/train", "b/train", "a/test"],
        ["train/a/2026/may", "train/b", "test/A"],
    ],
)
def test_split_reads_class_and_split_directories(image_directory, directories):
    write_random_images(image_directory, *directories)
    assert list_split_labels() == [("test", "a"), ("train", "a"), ("train", "b")]


def test_split_keeps_val_separate_from_test(image_directory):
    write_random_images(image_directory, "train/a", "train/b", "val/b", "test/c")
    assert list_split_labels() == [("test", "c"), ("train", "a"), ("train", "b"), ("val", "b")]
    summary = read_json("data/split_summary.json")
    assert (summary["untested"], summary["untrained"]) == (["a", "b"], ["c"])


def test_split_holds_out_images_without_test_directory(image_directory, capsys):
    write_random_images(image_directory, "a", count=10)
    write_random_images(image_directory, "b")
    assert set(list_split_labels()) == {("test", "a"), ("train", "a"), ("train", "b")}
    assert "No test image for b" in capsys.readouterr().err


def test_split_keeps_test_set_when_imbalance_ratio_changes(image_directory):
    write_random_images(image_directory, "a", "b", "c", count=8)
    before = run_split()
    edit_params({"split": {"profile": "pareto", "imbalance_ratio": 4}})
    after = run_split()
    assert after.filter(split="test").equals(before.filter(split="test"))
    assert set(after["path"]) < set(before["path"])


def test_web_classes_join_by_name_and_are_only_trained_on(image_directory, tmp_path):
    write_random_images(image_directory, "train/pad_thai", "train/b", "test/b")
    write_random_images(tmp_path / "web", "train/Pad Thai", "train/only web", "test/b")
    edit_params({"data": {"web": "../web"}})
    web = run_split().filter(domain="source")
    assert web.select("label", "split").rows() == [("only web", "train"), ("pad_thai", "train")]


def test_ignored_files_change_nothing_and_source_is_not_modified(image_directory):
    write_random_images(image_directory, "train/a", "train/b", "test/a")
    expected = run_split()
    write_random_images(image_directory, "__MACOSX/train/a", "train/.ipynb_checkpoints")
    for name in (
        ".DS_Store",
        "labels.csv",
        "train/a/._0.jpg",
        "train/a/Thumbs.db",
        "test/a/0.json",
    ):
        (image_directory / name).write_text("not an annotation")
    (image_directory / "train/empty").mkdir()
    (image_directory / "train/a/loop").symlink_to(image_directory)
    before = list(os.walk(image_directory))
    assert run_split().equals(expected)
    assert read_json("data/left_out.json") == {}
    assert list(os.walk(image_directory)) == before


def test_download_lists_unreadable_files(image_directory, capsys):
    valid_files = write_random_images(image_directory, "train/a", "train/b", "test/a")
    directory = image_directory / "train/a"
    (directory / "empty.jpg").touch()
    (directory / "cut.jpg").write_bytes(valid_files[0].read_bytes()[:2000])
    os.mkfifo(directory / "pipe.jpg")
    shutil.copy(valid_files[0], image_directory / "stray.jpg")
    assert sorted(run_split()["path"]) == sorted(map(str, valid_files))
    listed = {Path(path).stem for path in read_json("data/left_out.json")}
    assert listed == {"empty", "cut", "pipe", "stray"}
    assert "Left out 4 files" in capsys.readouterr().err


def test_download_follows_links_and_expands_tilde(image_directory, tmp_path, monkeypatch):
    write_random_images(image_directory, "train/a", "test/a")
    write_random_images(tmp_path, "elsewhere")[0].rename(tmp_path / "elsewhere/image.png")
    (image_directory / "train/b").symlink_to(tmp_path / "elsewhere")
    monkeypatch.setenv("HOME", str(tmp_path))
    edit_params({"data": {"photos": f"~/{image_directory.name}"}})
    assert list_split_labels() == [("test", "a"), ("train", "a"), ("train", "b")]


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_download_reads_archive(image_directory, tmp_path, archive_format):
    write_random_images(image_directory, "train/crêpe", "train/b", "test/b")
    expected = list_split_labels()
    archive = shutil.make_archive(
        tmp_path / "photos", archive_format, tmp_path, image_directory.name
    )
    edit_params({"data": {"photos": archive}})
    assert list_split_labels() == expected


@pytest.mark.parametrize(
    ("directories", "message"),
    [
        ([], "no images in class directories"),
        (["images/a"], "two classes or more, but has them in a"),
        (["train/a", "train/b", "c"], r"c/0\.jpg is in none of them"),
        (["test/a", "test/b"], "no training images"),
        (["a", "b"], "test split is empty"),
    ],
)
def test_download_rejects_unusable_layout(image_directory, directories, message):
    write_random_images(image_directory, *directories)
    with pytest.raises(FoodtailError, match=message):
        run_split()


@pytest.mark.parametrize(("path", "message"), [("nope", "does not exist"), ("..", "this project")])
def test_download_rejects_invalid_path(image_directory, path, message):
    edit_params({"data": {"photos": path}})
    with pytest.raises(FoodtailError, match=rf"data\.photos names .*{message}"):
        run_split()


def test_split_removes_duplicates_of_test_and_val_from_both_domains(image_directory, tmp_path):
    files = write_random_images(image_directory, "train/a", "train/b", "val/a", "test/a")
    shutil.copy(files[3], image_directory / "train/b/under another label.jpg")
    shutil.copy(files[3], image_directory / "val/a/again.jpg")
    shutil.copy(files[2], image_directory / "train/a/of val.jpg")
    save_image(Image.open(files[3]).reduce(2), tmp_path / "web/a/small.png")
    edit_params({"data": {"web": "../web"}})
    assert sorted(run_split()["path"]) == sorted(map(str, files))
    assert len(read_json("data/split_summary.json")["copies"]) == 4


def test_split_does_not_hold_out_class_of_near_duplicates(image_directory):
    write_random_images(image_directory, "a", count=5)
    for width in (240, 200, 160):
        save_image(
            create_texture(10**6).resize((width, width * 3 // 4)),
            image_directory / f"b/{width}.jpg",
        )
    assert run_split().filter(label="b")["split"].to_list() == ["train"] * 3


def test_features_rejects_image_modified_after_listing(image_directory):
    files = write_random_images(image_directory, "train/a", "train/b", "test/a")
    run_split()
    save_image(create_texture(10**6), files[0])
    with pytest.raises(FoodtailError, match="was modified or deleted"):
        run_stages("caption", "features")
