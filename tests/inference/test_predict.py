import csv
import io
import json
import shutil
import subprocess
from pathlib import Path

import polars as pl
import pytest
import torch
from helpers import create_texture, edit_params, get_environment, run_stages, save_image
from PIL import Image
from typer.testing import CliRunner

import foodtail
from foodtail.cli.commands import app
from foodtail.core.errors import FoodtailError
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.stages import feature_files, paths

pytestmark = pytest.mark.usefixtures("tiny_project")


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        (None, {}),
        (None, {"caption": {"model": None}}),
        (None, {"phase1": {"method": "ldam", "epochs": 2}}),
        ("he2023", {}),
        ("combined", {}),
        ("combined", {"model": {"caption_encoder": "scratch"}}),
    ],
    ids=["captions", "no captions", "frozen baseline", "he2023", "combined", "from scratch"],
)
def test_predict_matches_evaluate_outside_project(
    recipe, overrides, tiny_recipe, tmp_path, monkeypatch
):
    if recipe:
        tiny_recipe(recipe)
    edit_params(overrides)
    edit_params({"model": {"precision": "float32"}})
    run_stages()
    files = pl.read_parquet(paths.SPLITS).filter(split="test")["path"].to_list()
    expected_labels = pl.read_csv("reports/plots/predictions.csv")["predicted"].to_list()
    classifier = Classifier.load(paths.FINAL)
    logits = predict_dataset(classifier, feature_files.read_dataset("test", classifier.config))
    expected_probabilities = logits.softmax(1).amax(1)
    monkeypatch.chdir(shutil.move(paths.FINAL, tmp_path / "model"))
    shutil.rmtree(tmp_path / "project")
    config_file = Path("model.json")  # simulate a machine without the pretrained models
    config_file.write_text(config_file.read_text().replace('"name": "/', '"name": "/missing/'))
    model_files = sorted(Path().rglob("*"))

    model = foodtail.load(".")
    predictions = model.predict(files)
    assert [prediction.label for prediction in predictions] == expected_labels
    actual_probabilities = torch.tensor([prediction.probability for prediction in predictions])
    assert torch.allclose(actual_probabilities, expected_probabilities, atol=1e-3)
    assert model.predict(Image.open(files[0]))[0].label == expected_labels[0]
    embeddings = torch.from_numpy(model.embed(files[:2]))
    expected_embeddings = [output.embedding for _, output in model.iterate_outputs(files[:2])]
    assert torch.allclose(embeddings, torch.stack(expected_embeddings))
    assert sorted(Path().rglob("*")) == model_files
    assert {file.suffix for file in model_files if file.is_file()} == {".json", ".safetensors"}

    # The server deletes its copy of a model after the warm-up.
    model = foodtail.load(shutil.copytree(".", tmp_path / "copy"))
    model.network.warm_up()
    shutil.rmtree(tmp_path / "copy")
    assert model.predict(files[0])[0].label == expected_labels[0]


def test_predict_command_continues_after_unreadable_file(tiny_settings):
    run_stages()
    Path("invalid.jpg").write_text("not an image")
    input_directory = f"{tiny_settings['data']['photos']}/test/pizza"

    def run_predict(*options):
        result = CliRunner().invoke(app, ["predict", "invalid.jpg", input_directory, *options])
        assert result.stderr == "invalid.jpg: it is not an image in a known format.\n"
        assert str(result.exception) == "1 of 4 images could not be read."
        return result.stdout

    records = json.loads(run_predict("--format", "json", "--top", "9"))
    assert [len(record["top"]) for record in records] == [0, 4, 4, 4]
    assert list(records[1]) == ["path", "label", "probability", "sure", "top", "error", "model_id"]
    assert sum(entry["probability"] for entry in records[1]["top"]) == pytest.approx(1)
    rows = list(csv.DictReader(io.StringIO(run_predict("--format", "csv"))))
    assert list(rows[0]) == ["path", "label", "probability", "sure"]
    assert [row["label"] for row in rows] == [record["label"] for record in records[1:]]
    assert len(run_predict().splitlines()) == 3


def test_predict_command_writes_utf8_under_cp1252():
    edit_params({"caption": {"model": None}})
    run_stages()
    save_image(create_texture(0), Path("寿司.jpg"))
    for output_format in ("csv", "table"):
        result = subprocess.run(
            ["foodtail", "predict", "寿司.jpg", "--format", output_format],
            env=get_environment(PYTHONIOENCODING="cp1252"),
            capture_output=True,
        )
        assert result.returncode == 0, result.stderr
        assert "寿司.jpg" in result.stdout.decode("utf-8")


def test_load_rejects_phase_model_with_modified_encoder(tiny_siglip, tmp_path):
    encoder_directory = shutil.copytree(tiny_siglip, tmp_path / "encoder")
    edit_params({"model": {"encoder": str(encoder_directory)}})
    run_stages()
    with (encoder_directory / "config.json").open("a") as config_file:
        config_file.write(" ")
    with pytest.raises(FoodtailError, match="has changed since"):
        foodtail.load(paths.PHASE1)


def predict_probabilities(model, prior):
    (prediction,) = model.predict(create_texture(0), 4, prior)
    return torch.tensor([dict(prediction.top)[label] for label in model.classes])


@pytest.mark.parametrize(
    ("method", "learned_prior"), [("name_anchored", "balanced"), ("erm", "training")]
)
def test_prior_reweights_probabilities(method, learned_prior):
    overrides = {"data": {"web": None}, "caption": {"model": None}, "phase2": {"enabled": False}}
    edit_params(overrides | {"phase1": {"method": method, "epochs": 3}})
    run_stages()
    model = foodtail.load(paths.FINAL)
    unadjusted = predict_probabilities(model, None)
    assert torch.allclose(unadjusted, predict_probabilities(model, learned_prior), atol=1e-5)
    balanced = predict_probabilities(model, "balanced")
    Path("prior.csv").write_text("dish;frequency\nPizza;1\nSalad;2\nSushi;3\nWaffle;10\nTea;5")
    for prior, weights in (
        ("training", model.classifier.config.train_counts),
        ("prior.csv", [1, 2, 3, 10]),
        (dict.fromkeys(model.classes, 7), [1] * 4),
    ):
        actual, expected = predict_probabilities(model, prior), balanced * torch.tensor(weights)
        assert torch.allclose(actual, expected / expected.sum(), atol=1e-5)
    with pytest.raises(FoodtailError, match="no entry for salad, sushi, waffle"):
        predict_probabilities(model, {"pizza": 1})
    with pytest.raises(FoodtailError, match="frequency of salad is 0"):
        predict_probabilities(model, dict.fromkeys(model.classes, 1) | {"salad": 0})


def test_predictions_include_class_details_and_csv_escapes_formulas():
    Path("classes.csv").write_text("class,display name,=code,path\npizza,@Pizza,007,x\nramen,,8,\n")
    edit_params({"data": {"classes": "auto"}, "caption": {"model": None}})
    run_stages()
    save_image(create_texture(0), Path("=a.jpg"))
    (prediction,) = foodtail.load(paths.FINAL).predict("=a.jpg")
    details = {entry.label: entry.details for entry in prediction.top}
    assert details["pizza"] == {"display_name": "@Pizza", "=code": "007", "path": "x"}
    assert details["salad"] == {"display_name": "salad", "=code": "", "path": ""}
    assert details["ramen"]["=code"] == "8"
    assert prediction.details == details[prediction.label]
    output = CliRunner().invoke(app, ["predict", "=a.jpg", "--format", "csv", "--top", "5"]).stdout
    row = next(row for row in csv.DictReader(io.StringIO(output)) if row["label"] == "pizza")
    assert (row["path"], row["display_name"], row["'=code"]) == ("'=a.jpg", "'@Pizza", "007")
    assert row["class_path"] == "x"
