import io
import shutil
from pathlib import Path

import polars as pl
import pytest
from helpers import edit_params, run_stages, write_params, write_random_images

from foodtail.cli.suggest_command import run_suggest
from foodtail.core.errors import FoodtailError
from foodtail.encoders.encoder import Encoder
from foodtail.stages import paths, suggestions

ENCODING_STAGES = ("download", "split", "caption", "features")


@pytest.fixture
def pool_files(image_directory, tmp_path):
    write_random_images(image_directory, "train/pizza", "train/sushi", count=2)
    write_random_images(image_directory, "test/pizza")
    files = write_random_images(tmp_path, "pool", count=4)
    edit_params({"data": {"unlabelled": str(tmp_path / "pool")}})
    run_stages(*ENCODING_STAGES)
    return files


def read_suggestions(capsys, directory=None):
    capsys.readouterr()
    run_suggest(directory, 100)
    output, log = capsys.readouterr()
    return pl.read_csv(io.StringIO(output)), log


def test_suggest_ranks_project_images_less_decided_ones(pool_files, capsys, monkeypatch):
    monkeypatch.delattr(Encoder, "encode_images")
    table, _ = read_suggestions(capsys)
    assert ",".join(table.columns) == "rank,path,digest,reason,cluster,predicted,probability"
    assert sorted(table["path"]) == list(map(str, pool_files))
    assert read_suggestions(capsys, pool_files[0].parent)[0].equals(table)

    digests = table["digest"]
    rows = f"digest,action,label\n{digests[0]},exclude,\n{digests[1]},new_class,ramen\n"
    paths.CORRECTIONS.write_text(rows)
    for directory in (None, pool_files[0].parent):
        remaining = suggestions.suggest_images(directory)
        assert set(remaining["path"]) == set(table["path"][2:])
        assert "ramen" in {entry["label"] for entry in remaining["top"][0]}

    paths.CORRECTIONS.write_text(f"{rows}{digests[2]},keep,\n{digests[3]},keep,\n")
    with pytest.raises(FoodtailError, match="no unlabeled image left"):
        run_suggest(None, 100)
    with pytest.raises(FoodtailError, match="already labeled or reviewed"):
        run_suggest(pool_files[0].parent, 100)


@pytest.mark.usefixtures("pool_files")
def test_suggest_skips_labeled_repeated_and_unreadable_files(image_directory, tmp_path, capsys):
    files = write_random_images(directory := tmp_path / "june", "a", "b")
    shutil.copy(files[0], directory / "b/repeat.jpg")
    shutil.copy(image_directory / "test/pizza/0.jpg", directory / "labeled.jpg")
    (directory / "broken.jpg").write_text("text")
    table, log = read_suggestions(capsys, directory)
    assert sorted(table["path"]) == list(map(str, files))
    assert "broken.jpg" in log

    (tmp_path / "empty").mkdir()
    for path, message in (
        (tmp_path / "empty", "no readable image"),
        (tmp_path / "missing", "not a directory"),
        (Path(), "contains this project"),
    ):
        with pytest.raises(FoodtailError, match=message):
            run_suggest(path, 100)


def test_suggest_encodes_directory_under_fine_tuning_recipe(tiny_recipe, tmp_path, capsys):
    tiny_recipe("he2023")
    run_stages(*ENCODING_STAGES)
    files = write_random_images(tmp_path, "june", count=2)
    assert sorted(read_suggestions(capsys, tmp_path / "june")[0]["path"]) == list(map(str, files))


def test_suggest_requires_features():
    write_params()
    with pytest.raises(FoodtailError, match="dvc repro"):
        run_suggest(None, 100)
