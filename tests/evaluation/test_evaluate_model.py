"""`foodtail evaluate --model --photos`."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest
import safetensors.numpy
from helpers import (
    edit_params,
    read_json,
    run_stages,
    save_image,
    write_dish_images,
    write_random_images,
)
from PIL import Image, ImageOps
from typer.testing import CliRunner

from foodtail.cli.commands import app
from foodtail.core.files import write_bytes
from foodtail.evaluation import overlap
from foodtail.models.training_record import FILE_NAME, read_training_record
from foodtail.stages import paths


@pytest.fixture
def evaluation(image_directory, tmp_path, monkeypatch):
    write_dish_images(image_directory, 6)
    Path("classes.csv").write_text("class,other names\nsalad,greens")
    edit_params({"model": {"precision": "float32"}})
    run_stages()
    model, metrics = paths.FINAL.absolute(), read_json(paths.METRICS)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")

    def run_evaluate(source, *options):
        arguments = ["evaluate", "--model", str(model), "--photos", str(source), *options]
        result = CliRunner().invoke(app, arguments)
        assert not list(Path().iterdir())
        if result.exception:
            return result.exception
        actual = json.loads(result.stdout, parse_constant=pytest.fail)  # NaN is not JSON
        assert actual["overlap"] in result.stderr
        return actual

    return run_evaluate, metrics


def test_evaluate_scores_only_held_out_project_images(evaluation, image_directory):
    run_evaluate, metrics = evaluation
    actual = run_evaluate(image_directory)
    for name in ("top1", "balanced", "log_loss"):
        assert actual[name] == pytest.approx(metrics[name], abs=1e-3)
    assert actual["photos"] + len(actual["left_out"]) == 24
    assert actual["overlap"] == overlap.FULLY_CHECKED
    unchecked = run_evaluate(image_directory, "--all")
    assert (unchecked["photos"], unchecked["overlap"]) == (24, overlap.CHECK_DISABLED)


def test_unknown_classes_count_as_errors(evaluation, tmp_path):
    run_evaluate, _ = evaluation
    new = tmp_path / "new"
    write_random_images(new, "Waffle", "Greens", "pad_thai", "Pad Thai", count=2)
    for label in ("Waffle", "pad_thai"):
        (new / label / "empty.jpg").touch()
    for source in (new, shutil.make_archive(new, "zip", new)):
        actual = run_evaluate(source)
        known = actual["known_classes"]
        assert (actual["photos"], list(actual["classes"])) == (8, ["salad", "waffle", "Pad Thai"])
        assert (known["photos"], known["top5"], actual["top5"]) == (4, 1, 0.5)
        assert actual["unknown_classes"] == {"Pad Thai": 4}
        assert list(actual["left_out"].values()) == ["the file is empty"] * 2
    write_random_images(tmp_path / "foreign", "ramen")
    actual = run_evaluate(tmp_path / "foreign")
    assert (actual["top1"], actual["balanced"], actual["classes"]) == (0, 0, {"ramen": 0})
    assert actual["known_classes"]["top1"] is None


def test_evaluate_reads_shards_numeric_labels_and_nested_directories(evaluation, tmp_path):
    run_evaluate, _ = evaluation
    files = write_random_images(tmp_path / "nested", "hot/waffle", "hot/pizza", "cold/salad")
    names = [file.parent.name for file in files]
    (tmp_path / "shards").mkdir()
    pl.DataFrame(
        {"image": [file.read_bytes() for file in files], "label": [0, 1, 2]}
    ).write_parquet(tmp_path / "shards/test-00000-of-00001.parquet")
    (tmp_path / "shards/classes.txt").write_text("\n".join(names))
    expected_files = sorted(tmp_path.rglob("*"))
    expected = run_evaluate(tmp_path / "nested")
    assert sorted(expected["classes"]) == sorted(names)
    assert run_evaluate(tmp_path / "shards")["classes"] == expected["classes"]
    assert sorted(tmp_path.rglob("*")) == expected_files


def test_overlap_check_depends_on_the_training_record(evaluation, image_directory, tmp_path):
    run_evaluate, _ = evaluation
    project, new = tmp_path / "project", tmp_path / "new"
    training_files = pl.read_parquet(project / paths.SPLITS).filter(split="train")["path"]
    for index, file in enumerate(training_files):
        save_image(ImageOps.scale(Image.open(file), 0.9), new / f"pizza/{index}.png")
    shutil.copy(training_files[0], new / "pizza/identical.jpg")
    write_random_images(new, "salad")
    shutil.rmtree(image_directory)
    image_count = len(training_files) + 2

    actual = run_evaluate(new)
    assert actual["photos"] == 1
    reasons = set(actual["left_out"].values())
    assert reasons == {overlap.IDENTICAL_REASON, overlap.NEAR_DUPLICATE_REASON}

    record_file = project / paths.FINAL / FILE_NAME
    digests = safetensors.numpy.load_file(record_file)["digests"]
    write_bytes(record_file, safetensors.numpy.save({"digests": digests}))
    actual = run_evaluate(new)
    assert (actual["photos"], actual["overlap"]) == (image_count - 1, overlap.DIGESTS_CHECKED)

    write_bytes(record_file, b"truncated")
    assert f"Cannot read {record_file}" in str(run_evaluate(new))

    record_file.unlink()
    actual = run_evaluate(new)
    assert (actual["photos"], actual["overlap"]) == (image_count, overlap.NO_RECORD)


@pytest.mark.parametrize("recipe", [None, "he2023"])
def test_record_covers_both_domains_and_unlabelled_images(
    recipe, tiny_project, tiny_recipe, tmp_path
):
    if recipe:
        tiny_recipe(recipe)
    else:
        write_random_images(tmp_path, "pool", count=2)
        edit_params({"data": {"unlabelled": str(tmp_path / "pool")}})
    run_stages("download", "split", "caption", "features")
    images = pl.read_parquet(paths.SPLITS).filter(~pl.col("split").is_in(["test", "val"]))
    assert images["label"].null_count() == (0 if recipe else 2)
    record = read_training_record(paths.ENCODER)
    assert record.digests == {bytes.fromhex(digest)[:8] for digest in images["digest"]}
    assert record.fingerprints.shape == (len(record.digests), 116)
    expected = (paths.ENCODER / FILE_NAME).read_bytes()
    run_stages("features")
    assert (paths.ENCODER / FILE_NAME).read_bytes() == expected
