"""What users have stored must open in every later release. Add to tests/formats; never edit it."""

import shutil
import sqlite3
from pathlib import Path

import pytest
import torch
from helpers import (
    REPO,
    create_texture,
    edit_params,
    encode_image,
    read_json,
    run_stages,
    write_random_images,
)

import foodtail
from foodtail.config.params_file import load_params
from foodtail.core.cache import DiskCache
from foodtail.core.errors import FoodtailError
from foodtail.evaluation.overlap import find_overlap
from foodtail.models.classifier import Classifier
from foodtail.models.provenance import verify_provenance

FORMATS = REPO / "tests/formats"


def test_params_format_1():
    assert load_params(FORMATS / "params-1.yaml").split.imbalance_ratio == 16


def test_params_format_2_adds_only_what_format_1_is_upgraded_with():
    assert load_params(FORMATS / "params-2.yaml") == load_params(FORMATS / "params-1.yaml")


def test_params_format_3():
    params = load_params(FORMATS / "params-3.yaml")
    assert (params.phase1.tune, params.phase2.share, params.data.classes) == (True, "auto", "auto")


def test_params_format_4_and_older_ones_keep_their_precision():
    new, old = (load_params(FORMATS / f"params-{number}.yaml") for number in (4, 3))
    assert (new.model.precision, old.model.precision) == ("fastest", "auto")
    assert new.compute == old.compute


def test_params_format_5_and_older_ones_do_not_mirror():
    new, old = (load_params(FORMATS / f"params-{number}.yaml") for number in (5, 4))
    assert (new.model.mirror, old.model.mirror) == (True, False)


def test_params_format_7_and_older_ones_keep_their_mixing():
    new, old = (load_params(FORMATS / f"params-{number}.yaml").phase2 for number in (7, 6))
    assert (new.background, new.mix_probability) == ("tail", 0.5)
    assert (old.background, old.mix_probability, old.partner_pool) == ("head", 1, "removed")


def test_model_format_7():
    """The format 6 model with negative labels, confidence quantiles and a provenance record."""
    predictor, saved = foodtail.load(FORMATS / "model-7"), read_json(FORMATS / "model-7.json")
    ((_, output),) = predictor.iterate_outputs(create_texture(0))
    assert output.confidence == pytest.approx(saved["confidence"], abs=0.02)
    (default,), (strict,) = (
        predictor.predict(create_texture(0), accept_fraction=fraction) for fraction in (None, 0.5)
    )
    assert dict(default.top) == pytest.approx(read_json(FORMATS / "model-5.json"), abs=1e-3)
    assert (default.sure, strict.sure) == (True, False)
    assert verify_provenance(FORMATS / "model-7").id == saved["id"]


@pytest.mark.parametrize("number", [2, 3, 4, 5, 6])
def test_confidence_of_older_model_formats_is_the_maximum_logit(number):
    ((_, output),) = foodtail.load(FORMATS / f"model-{number}").iterate_outputs(create_texture(0))
    assert output.confidence == output.logits.max().item()


def test_model_format_6():
    """The format 5 model with the fingerprint of one training image."""
    (prediction,) = foodtail.load(FORMATS / "model-6").predict(create_texture(0))
    assert dict(prediction.top) == pytest.approx(read_json(FORMATS / "model-5.json"), abs=1e-3)
    Path("copy.jpg").write_bytes(encode_image(create_texture(1).resize((216, 162)), "JPEG"))
    Path("new.jpg").write_bytes(encode_image(create_texture(2), "JPEG"))
    assert list(find_overlap(FORMATS / "model-6", ["copy.jpg", "new.jpg"])[1]) == ["copy.jpg"]


def test_model_format_5():
    """The format 3 model with `mirror`."""
    (prediction,) = foodtail.load(FORMATS / "model-5").predict(create_texture(0))
    assert dict(prediction.top) == pytest.approx(read_json(FORMATS / "model-5.json"), abs=1e-3)


def test_model_format_4():
    """The format 3 model in int8."""
    (prediction,) = foodtail.load(FORMATS / "model-4").predict(create_texture(0))
    assert dict(prediction.top) == pytest.approx(read_json(FORMATS / "model-4.json"), abs=0.01)


def test_model_format_3():
    """A tuned head that carries its encoder, with the prediction that it gave when saved."""
    (prediction,) = foodtail.load(FORMATS / "model-3").predict(create_texture(0))
    saved = read_json(FORMATS / "model-3.json")
    assert dict(prediction.top) == pytest.approx(saved["top"], abs=1e-3)
    assert (prediction.sure, prediction.details) == (saved["sure"], saved["details"])


def test_model_format_2():
    """A trained encoder and a learned head, with the probabilities that they gave when saved."""
    (prediction,) = foodtail.load(FORMATS / "model-2").predict(create_texture(0))
    assert dict(prediction.top) == pytest.approx(read_json(FORMATS / "model-2.json"), abs=1e-4)


def test_model_format_1():
    model = Classifier.load(FORMATS / "model-1")
    assert model.config.inputs.classes == ["dosa", "idli"]
    # names [[1, 0], [0, 1]], weight [[0.1, 0], [0, 0.2]], centre [0.5, 0.5], bias [1, -1]
    logits = model(torch.tensor([[0.6, 0.8]]), torch.tensor([[1.0, 0]])).logits
    assert logits[0].tolist() == pytest.approx([42 + 3 * 0.35 + 1, 56 + 6 * 0.3 - 1])


def test_inventory_format_1(image_directory):
    write_random_images(Path("images"), "dosa", "idli")
    Path("images/vada").mkdir()
    Path("data").mkdir()
    shutil.copy(FORMATS / "inventory-1.json", "data/inventory-v1.json")
    edit_params({"data": {"photos": "images"}})
    with pytest.raises(FoodtailError, match=r"No readable image is left in .*vada"):
        run_stages("download")


def test_store_format_1():
    directory = Path("data/store/v1")
    directory.mkdir(parents=True)
    with sqlite3.connect(directory / "example-a97e241bb8f19414.sqlite") as db:
        db.executescript((FORMATS / "store-1.sql").read_text())
    assert DiskCache("example", side=224).read(["key"]) == [b"value"]


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.json", '{"format": 99}', "newer foodtail"),
        ("model.json", "{", "damaged"),
        ("weights.safetensors", "", "damaged"),
    ],
)
def test_unreadable_model_gives_the_reason(file, content, message):
    directory = shutil.copytree(FORMATS / "model-1", Path("model"))
    (directory / file).write_text(content)
    with pytest.raises(FoodtailError, match=message):
        Classifier.load(directory)
