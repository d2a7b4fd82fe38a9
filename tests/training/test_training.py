"""The stages from features to evaluate, run in this process on tiny models."""

import shutil
from pathlib import Path

import polars as pl
import pytest
import torch
from helpers import edit_params, read_json, run_stages
from torch.nn import functional as F

from foodtail.core.errors import FoodtailError
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.stages import feature_files, paths

pytestmark = pytest.mark.usefixtures("tiny_project")


def predict_test_logits(directory):
    model = Classifier.load(directory)
    dataset = feature_files.read_dataset("test", model.config)
    return predict_dataset(model, dataset)


def test_phase1_minimizes_documented_objective():
    params = edit_params({"phase1": {"epochs": 300}, "data": {"web": None}}).phase1
    run_stages()
    model = Classifier.load(paths.PHASE1)
    head, train = model.head, feature_files.read_dataset("train", model.config)
    captions = train.load_captions(torch.arange(len(train)))
    fused = train.features + params.caption_weight * captions
    logits = params.name_scale * train.features @ head.class_embeddings.T + head.bias
    logits += params.photo_scale * (fused - fused.mean(0)) @ head.weight.T
    loss = F.cross_entropy(logits + train.labels.bincount().log(), train.labels, reduction="sum")
    loss += params.weight_penalty * head.weight.square().sum()
    (loss + params.bias_penalty * head.bias.square().sum()).backward()
    assert torch.allclose(logits, model(train.features, captions).logits, atol=1e-4)
    assert head.weight.abs().max() > 0.05
    assert max(head.weight.grad.abs().max(), head.bias.grad.abs().max()) < 0.02


def test_each_phase2_setting_changes_logits():
    edit_params({"split": {"profile": "exponential", "imbalance_ratio": 4}})
    run_stages()
    params, baseline = Path("params.yaml").read_text(), predict_test_logits(paths.PHASE2)
    changes = [
        *({"k": k} for k in (0, 2, 10)),
        *({"undersampling": strategy} for strategy in ("icarl", "random", "none")),
        {"distillation_weight": 0},
        {"temperature": 2},
        {"oversampling": False},
        {"partner": "random"},
        {"partner_batch": 1},
        {"mixed_labels": "area"},
        {"epochs": 6},
        {"batch_size": 8},
        {"learning_rate": 0.01},
    ]
    for change in changes:
        Path("params.yaml").write_text(params)
        edit_params({"phase2": change})
        run_stages("phase2")
        assert not torch.allclose(predict_test_logits(paths.PHASE2), baseline, atol=1e-5, rtol=0), (
            change
        )


def test_final_model_interpolates_phases_by_share():
    edit_params({"phase2": {"share": 0.25}})
    run_stages()
    expected = 0.75 * predict_test_logits(paths.PHASE1) + 0.25 * predict_test_logits(paths.PHASE2)
    assert torch.allclose(predict_test_logits(paths.FINAL), expected, atol=1e-4)
    assert read_json("reports/metrics.json")["phase2_share"] == 0.25


def test_final_model_equals_phase1_if_phase2_is_disabled():
    edit_params({"phase2": {"enabled": False}})
    run_stages()
    metrics = read_json("reports/metrics.json")
    assert "phase2" not in metrics
    assert metrics["phase2_share"] == 0
    assert metrics["phase1"].items() <= metrics.items()


def test_balanced_dataset_trains_and_has_no_head_group():
    edit_params({"split": {"imbalance_ratio": 1}, "caption": {"model": None}})
    run_stages()
    metrics = read_json("reports/metrics.json")
    assert "head" not in metrics
    assert metrics["phase2"]["balanced"] > 0.25


def test_training_reads_no_image_files_cache_or_test_labels():
    run_stages()
    expected = (paths.FINAL / "weights.safetensors").read_bytes()
    shutil.rmtree("data/store")
    edit_params({"data": {"photos": "missing"}, "model": {"encoder": "missing"}})
    table = pl.read_parquet(paths.FEATURES)
    label = pl.when(split="test").then(pl.lit("pizza")).otherwise("label")
    table.with_columns(label=label, path=pl.lit("missing")).write_parquet("relabelled.parquet")
    Path("relabelled.parquet").replace(paths.FEATURES)
    run_stages("phase1", "phase2")
    assert (paths.FINAL / "weights.safetensors").read_bytes() == expected
    assert not Path("data/store").exists()
    run_stages("evaluate")


def test_results_are_independent_of_cache_contents():
    def read_outputs():
        return [file.read_bytes() for file in (paths.FEATURES, Path("reports/metrics.json"))]

    run_stages()
    expected = read_outputs()
    shutil.rmtree("data/store")
    edit_params({"split": {"max_per_class": 5}})
    run_stages("download", "split", "caption", "features")
    edit_params({"split": {"max_per_class": 8}})
    run_stages()
    assert read_outputs() == expected


def test_stages_rebuild_deleted_cache():
    run_stages("download")
    shutil.rmtree("data/store")
    run_stages("split", "caption", "features")
    assert len(pl.read_parquet(paths.FEATURES)) == len(pl.read_parquet(paths.SPLITS))


@pytest.mark.parametrize("change", [{"image_size": 64}, {"precision": "float16"}])
def test_changed_settings_miss_cache(change, capsys):
    run_stages("download", "split", "caption", "features")
    capsys.readouterr()
    edit_params({"model": change, "caption": change})
    run_stages("caption", "features")
    assert capsys.readouterr().err.count("; 0 were cached") == 2


def test_val_images_are_evaluated_separately(tiny_settings, tmp_path):
    directory = shutil.copytree(tiny_settings["data"]["photos"], tmp_path / "phone")
    (directory / "val").mkdir()
    (directory / "test/pizza").rename(directory / "val/pizza")
    edit_params({"data": {"photos": str(directory)}})
    run_stages()
    classes = pl.read_csv("reports/plots/classes.csv")
    assert classes.filter(label="pizza").select("test_photos", "final").row(0) == (0, None)
    assert read_json("reports/metrics.json")["val"].keys() >= {"top1", "phase1", "zero_shot"}


def test_phase2_raises_on_non_finite_loss():
    edit_params({"phase2": {"learning_rate": 1e30}})
    with pytest.raises(FoodtailError, match="Phase II: the loss became"):
        run_stages()
