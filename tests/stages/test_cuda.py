"""Every stage, method and inference command on a CUDA device."""

import shutil
from pathlib import Path

import pytest
import torch
from helpers import create_texture, edit_params, read_json, run_stages

import foodtail
from foodtail.config.methods import list_built_in_methods
from foodtail.inference.export import export_onnx
from foodtail.stages import paths

pytestmark = pytest.mark.cuda


def assert_reproducible(capsys):
    """Run all stages twice from an empty cache, and compare the weights and the metrics."""
    torch.cuda.reset_peak_memory_stats()
    allocated_bytes, results = torch.cuda.memory_allocated(), []
    for _ in range(2):
        shutil.rmtree("data", ignore_errors=True)
        run_stages()
        results.append(
            (read_json(paths.METRICS), (paths.FINAL / "weights.safetensors").read_bytes())
        )
    assert torch.cuda.max_memory_allocated() > allocated_bytes
    assert "no deterministic CUDA kernel" not in capsys.readouterr().err
    assert results[0] == results[1]


@pytest.mark.parametrize("precision", ["fastest", "float32", "float16", "int8"])
def test_fast_recipe_is_reproducible(precision, tiny_project, capsys):
    edit_params({"phase1": {"tune": True, "whitening": 0.4}, "phase2": {"share": "auto"}})
    edit_params({"model": {"precision": precision}, "caption": {"precision": precision}})
    assert_reproducible(capsys)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
@pytest.mark.parametrize("method", list_built_in_methods())
def test_method_is_reproducible(
    method, precision, tiny_recipe, tiny_settings, tiny_sentences, capsys
):
    model = {"precision": precision}
    if method == "vlp_uda":
        model |= tiny_settings["model"]
    if method == "ltds":
        model["caption_encoder"] = str(tiny_sentences)
    tiny_recipe("he2023", {"phase1": {"method": method, "learning_rate": 0.005}, "model": model})
    assert_reproducible(capsys)


def test_caption_fusion_is_reproducible(tiny_recipe, capsys):
    tiny_recipe("combined", {"model": {"precision": "auto"}})
    assert_reproducible(capsys)
    assert foodtail.load(paths.FINAL).predict(create_texture(0))[0].label


@pytest.mark.parametrize("recipe", [None, "he2023"])
def test_export_and_cpu_inference_match_cuda(recipe, tiny_project, tiny_recipe, monkeypatch):
    pytest.importorskip("onnxruntime")
    if recipe:
        tiny_recipe(recipe)
    edit_params({"caption": {"model": None}, "model": {"precision": "float32"}})
    run_stages()
    assert export_onnx(paths.FINAL, Path("model.onnx"), None).max_error < 1e-4
    (expected,) = foodtail.load(paths.FINAL).predict(create_texture(0))
    monkeypatch.setenv("ACCELERATE_USE_CPU", "true")
    model = foodtail.load(paths.FINAL)
    assert {weight.device.type for weight in model.classifier.parameters()} == {"cpu"}
    assert dict(model.predict(create_texture(0))[0].top) == pytest.approx(
        dict(expected.top), abs=0.01
    )
