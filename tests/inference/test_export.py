import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx_ir as ir
import polars as pl
import pytest
from helpers import REPO, create_texture, edit_params, read_json, run_stages, save_image
from PIL import ExifTags, Image

import foodtail
from foodtail.cli.export_command import run_export
from foodtail.config.methods import get_method_spec, list_built_in_methods
from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory
from foodtail.encoders.preprocess import CenterCrop
from foodtail.inference.export import export_onnx, quantization
from foodtail.inference.export.images import ImageFiles, load_samples
from foodtail.inference.export.verification import TOLERANCES, Agreement
from foodtail.models.provenance import read_provenance
from foodtail.stages import paths
from foodtail.stages.export_images import list_project_images

onnxruntime = pytest.importorskip("onnxruntime", reason="it has no build for this Python")
FORMATS = REPO / "tests/formats"
ONNX_FILE = Path("out/model.onnx")
NO_CAPTIONS = {"caption": {"model": None}}
FEATURE_MAP_METHODS = [
    name for name in list_built_in_methods() if get_method_spec(name).needs_feature_maps
]
RESNET_MODEL, SIGLIP_MODEL = FORMATS / "model-2", FORMATS / "model-3"
(DOCUMENTED_CODE,) = re.findall(
    r"(?s)```python\n(.*?)```", (REPO / "docs/export.md").read_text("utf-8")
)


def run_documented_code(file, image):
    """Return the variables of the manual's example, with `by_label` for the probabilities."""
    shutil.copy(file, "model.onnx")
    image.save("lunch.jpg", "PNG")
    exec(DOCUMENTED_CODE, variables := {})
    labels, probabilities = variables["metadata"]["labels"], variables["probabilities"][0]
    return variables | {"by_label": dict(zip(labels, probabilities.tolist(), strict=True))}


def read_metadata(file):
    properties = onnxruntime.InferenceSession(file).get_modelmeta().custom_metadata_map
    return {key: json.loads(value) for key, value in properties.items()}


def write_textures(count):
    files = (Path(f"images/{seed:03}.png") for seed in range(count))
    return [str(save_image(create_texture(int(file.stem), (40, 30)), file)) for file in files]


@pytest.mark.parametrize(
    ("recipe", "overrides"),
    [
        (None, NO_CAPTIONS | {"model": {"image_size": 64}, "phase1": {"whitening": 0.4}}),
        (None, NO_CAPTIONS | {"model": {"mirror": True}}),
        ("he2023", {}),
        *(("he2023", {"phase1": {"method": name}}) for name in FEATURE_MAP_METHODS),
        ("wang2025", {"phase1": {"fuse_title": False, "fuse_ingredients": False}}),
    ],
)
@pytest.mark.usefixtures("_narrow_experts")
def test_export_onnx_matches_predict(recipe, overrides, tiny_project, tiny_recipe):
    if recipe:
        tiny_recipe(recipe)
    edit_params(overrides)
    edit_params({"model": {"precision": "float32"}})
    run_stages()
    assert export_onnx(paths.FINAL, ONNX_FILE, "training").max_error < 1e-4
    image, model = create_texture(1, (100, 80)), foodtail.load(paths.FINAL)
    actual = run_documented_code(ONNX_FILE, image)
    (expected,) = model.predict(image, prior="training")
    assert actual["by_label"] == pytest.approx(dict(expected.top), abs=0.01)
    pixels = model.preprocessing.load_pixels(image)[None]
    ((_, expected_output),) = model.iterate_outputs(image)
    (actual_score,) = actual["session"].run(["best_score"], {"pixels": pixels})
    assert actual_score == pytest.approx([expected_output.confidence], abs=1e-3)
    assert list(ONNX_FILE.parent.iterdir()) == [ONNX_FILE]
    assert str(Path(foodtail.__file__).parent).encode() not in ONNX_FILE.read_bytes()


def test_int4_export_in_project_prints_agreement_on_real_images(tiny_project, capsys):
    edit_params(NO_CAPTIONS | {"model": {"mirror": True}})
    run_stages("download", "split", "caption", "features", "phase1", "phase2", "package")
    image_count = len(pl.read_parquet(paths.SPLITS))
    run_export(ONNX_FILE, precision="int4")
    expected = f"Agreement with the float32 model on {image_count - image_count // 2} real images"
    assert expected in capsys.readouterr().err
    metadata = read_metadata(ONNX_FILE)
    assert metadata.keys() == read_metadata(FORMATS / "export-2.onnx").keys()
    assert (metadata["precision"], metadata["model_id"]) == (
        "int4",
        read_provenance(paths.FINAL).id,
    )
    graph = ir.load(ONNX_FILE).graph
    layers = [node for node in graph if node.op_type == "MatMulNBits"]
    token_layers = [node for node in layers if node.attributes.get_int("bits") == 4]
    assert 0 < len(token_layers) < len(layers)
    # The image and its flip share each weight.
    assert len({node.inputs[1] for node in layers}) == len(layers) // 2
    (head,) = (node for node in graph if node.op_type == "Gemm")
    assert head.inputs[1].producer().inputs[0].dtype == ir.DataType.FLOAT16


def test_int8_export_of_resnet_outside_project_uses_synthetic_images(capsys):
    run_export(ONNX_FILE, RESNET_MODEL, precision="int8")
    assert re.search(r"(?s)On 5 synthetic images.*--images", capsys.readouterr().err)
    actual = run_documented_code(ONNX_FILE, create_texture(0))["by_label"]
    assert actual == pytest.approx(read_json(FORMATS / "model-2.json"), abs=0.02)
    convolutions = [node for node in ir.load(ONNX_FILE).graph if node.op_type == "Conv"]
    assert {node.inputs[1].is_initializer() for node in convolutions} == {False}


def test_int8_export_stores_confidence_matrices_in_8_bits_and_keeps_score():
    export_onnx(FORMATS / "model-7", ONNX_FILE, None, precision="int8")
    image = create_texture(0)
    ((_, expected),) = foodtail.load(FORMATS / "model-7").iterate_outputs(image)
    actual = run_documented_code(ONNX_FILE, image)["scores"]
    assert actual == pytest.approx([expected.confidence], abs=0.2)
    initializers = ir.load(ONNX_FILE).graph.initializers
    assert initializers["classifier.scorer.margins.codes"].dtype == ir.DataType.UINT8


def test_int4_export_rejects_convolutional_model():
    write_textures(20)
    with pytest.raises(FoodtailError, match=r"in convolutions. Use --precision int8"):
        run_export(ONNX_FILE, RESNET_MODEL, precision="int4", images=Path("images"))
    assert list(ONNX_FILE.parent.iterdir()) == []


def test_int4_export_requires_real_images():
    with pytest.raises(FoodtailError, match=r"found 0, expected at least 20. Pass .* --images"):
        run_export(ONNX_FILE, SIGLIP_MODEL, precision="int4")


def test_export_keeps_previous_file_if_quantization_ruins_model(monkeypatch):
    quantize_matrix = quantization.quantize_matrix
    monkeypatch.setattr(
        quantization,
        "quantize_matrix",
        lambda weight, **options: quantize_matrix(-weight, **options),
    )
    write_textures(10)
    create_parent_directory(ONNX_FILE).write_text("previous export")
    with pytest.raises(FoodtailError, match=r"no file was written.\nAgreement .* 10 real images"):
        run_export(ONNX_FILE, SIGLIP_MODEL, precision="int8", images=Path("images"))
    assert [file.read_text() for file in ONNX_FILE.parent.iterdir()] == ["previous export"]


@pytest.mark.parametrize(
    ("precision", "changes", "expected"),
    [
        ("int8", {"top1_change_count": 10, "sure_change_count": 10}, True),
        ("int8", {"top1_change_count": 11}, False),
        ("int8", {"sure_change_count": 11}, False),
        ("int8", {"top1_change_count": 11, "is_synthetic": True}, True),
        ("int8", {"mean_error": 0.06, "is_synthetic": True}, False),
        ("int4", {"top1_change_count": 20}, True),
        ("int4", {"top1_change_count": 21}, False),
        ("int4", {"mean_error": np.nan}, False),
        ("float32", {"max_error": 0.002}, False),
    ],
)
def test_agreement_is_within_tolerance(precision, changes, expected):
    agreement = Agreement(200, False, 0, None, 0, 0)._replace(**changes)
    assert agreement.is_within(TOLERANCES[precision]) == expected


def test_load_samples_separates_calibration_from_verification():
    files = write_textures(60)
    Path(files[0]).write_text("truncated")
    calibration, verification = load_samples(
        ImageFiles(training=files[:55], held_out=files[55:]),
        CenterCrop(16),
        verification_count=50,
        needs_calibration=True,
    )
    assert [sample.source for sample in calibration] == files[1:30]
    actual = [sample.source for sample in verification]
    assert (actual[:5], sorted(actual)) == (files[55:], files[30:])


@pytest.mark.parametrize(
    ("directory", "message"),
    [("missing", "expected a directory of images"), ("images", "No file is a readable image")],
)
def test_export_rejects_images_option_without_images(directory, message):
    create_parent_directory(Path("images/broken.jpg")).write_text("not an image")
    with pytest.raises(FoodtailError, match=message):
        run_export(ONNX_FILE, SIGLIP_MODEL, images=Path(directory))


def test_list_project_images_balances_classes_and_skips_missing_files():
    rows = [
        ("dosa", "source", "train"),
        ("dosa", "target", "train"),
        ("dosa", "target", "train"),
        ("idli", "target", "train"),
        ("idli", "target", "test"),
        ("idli", "target", "val"),
        ("vada", "target", "val"),
        ("dosa", "target", "test"),
    ]
    files = [str(Path(file).absolute()) for file in write_textures(len(rows))]
    Path(files[-1]).unlink()
    pl.DataFrame(rows, ["label", "domain", "split"], orient="row").with_columns(
        path=pl.Series(files), digest=pl.Series(files)
    ).write_parquet(create_parent_directory(paths.SPLITS))
    actual = list_project_images(["dosa", "idli"])
    assert actual.training == [files[index] for index in (1, 3, 2, 0)]
    assert actual.held_out == [files[5], files[4]]


def test_documented_code_needs_only_onnxruntime_and_pillow_and_applies_orientation():
    shutil.copy(FORMATS / "export-2.onnx", "model.onnx")
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    create_texture(0).rotate(90, expand=True).save("lunch.jpg", quality=100, exif=exif)
    blocker = "import sys; sys.modules.update(foodtail=None, torch=None, onnx=None)\n"
    stdout = subprocess.check_output([sys.executable, "-c", blocker + DOCUMENTED_CODE], text=True)
    label, probability, is_sure = stdout.rsplit(maxsplit=2)
    (expected,) = foodtail.load(SIGLIP_MODEL).predict("lunch.jpg")
    assert (label, is_sure) == (expected.label, str(expected.sure))
    assert float(probability) == pytest.approx(expected.probability, abs=0.02)


def test_export_format_1():
    """The format 2 model in float32, which crops its input."""
    actual = run_documented_code(FORMATS / "export-1.onnx", create_texture(0))
    assert actual["metadata"]["foodtail_format"] == 1
    assert actual["by_label"] == pytest.approx(read_json(FORMATS / "model-2.json"), abs=0.01)


def test_export_format_2_adds_model_id_and_precision():
    """The format 3 model in int8."""
    actual = run_documented_code(FORMATS / "export-2.onnx", create_texture(0))
    assert actual["by_label"] == pytest.approx(read_json(FORMATS / "model-3.json")["top"], abs=0.02)
    metadata, previous_metadata = actual["metadata"], read_metadata(FORMATS / "export-1.onnx")
    assert metadata.keys() == {*previous_metadata, "model_id", "precision"}
    assert metadata["model_id"] == read_provenance(SIGLIP_MODEL).id


def test_export_onnx_rejects_model_with_captions(tiny_project):
    run_stages()
    with pytest.raises(FoodtailError, match="reads captions"):
        export_onnx(paths.FINAL, ONNX_FILE, None)
