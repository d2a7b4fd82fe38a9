import csv
import io
import itertools
import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import create_texture, encode_image
from hypothesis import given
from hypothesis import strategies as st
from sample_model import SAMPLE_MODEL, create_jpeg, write_sample_model
from typer.testing import CliRunner

import foodtail
from foodtail.cli.commands import app
from foodtail.core.errors import FoodtailError
from foodtail.inference import output
from foodtail.inference.inputs import count_images
from foodtail.inference.prediction import ClassProbability, Prediction

IMAGE = create_texture(0, (64, 48))
PNG, PIXELS = encode_image(IMAGE, "PNG"), np.array(IMAGE)


@pytest.fixture(scope="module")
def model():
    return foodtail.load(SAMPLE_MODEL)


def create_buffer_at_end():
    (buffer := io.BytesIO()).write(PNG)
    return buffer


@pytest.mark.parametrize(
    "image",
    [
        PNG,
        bytearray(PNG),
        memoryview(PNG),
        create_buffer_at_end(),
        PIXELS,
        PIXELS / 255,
        PIXELS[None],
        np.array(IMAGE.convert("RGBA")),
        torch.from_numpy(PIXELS).permute(2, 0, 1),
        torch.from_numpy(PIXELS).permute(2, 0, 1)[None] / 255,
    ],
    ids=lambda image: type(image).__name__,
)
def test_each_input_type_gives_the_same_prediction(model, image):
    assert model.predict(image) == model.predict(IMAGE)
    assert count_images(image) == 1


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        (b"", "the file is empty"),
        (PNG[:100], "it is damaged"),
        (PIXELS.transpose(2, 0, 1), "its shape is [3, 48, 64], expected [H, W] or [H, W, C]"),
        (PIXELS[:0], "its shape is [0, 64, 3]"),
        (torch.from_numpy(PIXELS), "expected [H, W] or [C, H, W]"),
        (np.full((4, 4, 3), 200.0), "float64 values from 200 to 200, expected uint8"),
        (np.full((4, 4), np.nan), "float64 values from nan"),
    ],
    ids=range(7),
)
def test_invalid_input_is_reported_between_valid_ones(model, image, expected):
    before, invalid, after = model.predict([PNG, image, PNG])
    assert expected in invalid.error
    assert before.label == after.label is not None


@pytest.mark.parametrize(("image", "expected"), [(7, "has type int"), (io.StringIO("a"), "'rb'")])
def test_unsupported_type_raises(model, image, expected):
    with pytest.raises(TypeError, match=expected):
        model.predict(image)


def test_generator_may_reuse_its_array_and_close_its_file(model):
    frames = [np.array(create_texture(seed, (32, 32)).convert("L")) for seed in range(3)]
    Path("a.png").write_bytes(PNG)

    def iterate_images():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer
        with Path("a.png").open("rb") as file:
            yield file

    assert model.predict(iterate_images()) == model.predict([*frames, "a.png"])


def test_iterate_predictions_reads_a_bounded_number_of_inputs_ahead(model):
    counter = itertools.count()
    predictions = model.iterate_predictions(PNG for _ in counter)
    assert len(list(itertools.islice(predictions, 50))) == 50
    assert next(counter) < 100


def test_embed_returns_the_encoder_features(model):
    images = [create_jpeg(seed) for seed in range(10)]
    pixels = [model.preprocessing.load_pixels(image) for image in images]
    actual = model.embed(images)
    assert actual.dtype == np.float32
    np.testing.assert_allclose(actual, model.encoder.encode_images(pixels)[0], atol=1e-5)
    streamed = [result.embedding for _, result in model.iterate_outputs(images)]
    np.testing.assert_array_equal(actual, torch.stack(streamed))
    assert model.embed([]).shape == (0, actual.shape[1])
    with pytest.raises(FoodtailError, match="the image at index 1: the file is empty"):
        model.embed([PNG, b""])


def test_accept_fraction_sets_the_share_of_sure_images(model, tmp_path):
    files = [Path(f"{seed}.jpg") for seed in range(20)]
    for seed, file in enumerate(files):
        file.write_bytes(create_jpeg(seed))
    confidences = sorted(result.confidence for _, result in model.iterate_outputs(files))
    directory = write_sample_model(tmp_path / "model", confidence_quantiles=confidences)
    predictions = foodtail.load(directory).predict(files, accept_fraction=0.25)
    assert sum(prediction.sure for prediction in predictions) == 5
    result = CliRunner().invoke(app, f"predict . --model {directory} --accept-fraction 0.9")
    assert result.stdout.count("not sure") == 2
    with pytest.raises(FoodtailError, match="stores no held-out"):
        model.iterate_predictions(files, accept_fraction=0.9)


def test_progress_bar_leaves_a_piped_stdout_alone(model, monkeypatch, capsys):
    terminal = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setenv("TERM", "xterm")
    model.predict(PNG)
    assert terminal.getvalue() == ""
    for prediction in model.iterate_predictions([PNG] * 20):
        print(prediction.label)
    assert len(capsys.readouterr().out.splitlines()) == 20
    assert "20/20" in terminal.getvalue()


def create_prediction(index, is_readable):
    if not is_readable:
        return Prediction(f"{index}.jpg", error="it is damaged")
    entry = ClassProbability("pizza", 0.5)
    entry.details = {"two\nlines": "}"}
    return Prediction(f"{index}.jpg", [entry])


@given(st.lists(st.booleans(), max_size=20))
def test_chunks_join_to_one_document(is_readable):
    predictions = list(itertools.starmap(create_prediction, enumerate(is_readable)))
    records = [output.serialize_prediction(prediction, "id") for prediction in predictions]
    actual_json = "".join(output.format_json_chunks(predictions, "id"))
    assert actual_json == json.dumps(records, indent=2) + "\n"
    expected_paths = [prediction.path for prediction in predictions if prediction.top]
    reader = csv.DictReader(io.StringIO("".join(output.format_csv_chunks(predictions))))
    assert [row["path"] for row in reader] == expected_paths
    assert reader.fieldnames[:4] == ["path", "label", "probability", "sure"]
    lines = "".join(output.format_table_chunks(predictions)).splitlines()
    assert [line.split()[-1] for line in lines] == expected_paths


@pytest.mark.parametrize("output_format", ["table", "csv", "json"])
def test_predict_command_prints_before_the_last_image(output_format, monkeypatch):
    def iterate_then_fail(*_, **__):
        yield from (create_prediction(index, True) for index in range(8))
        raise FoodtailError("interrupted")

    monkeypatch.setattr(
        "foodtail.inference.predictor.Predictor.iterate_predictions", iterate_then_fail
    )
    arguments = ["predict", "a.jpg", "--model", str(SAMPLE_MODEL), "--format", output_format]
    assert "7.jpg" in CliRunner().invoke(app, arguments).stdout
