"""Fine-tuning of the image encoder, on tiny models."""

import random
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tiny_models
import torch
from helpers import create_texture, edit_params, read_json, run_stages
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import foodtail
from foodtail.config.params_file import load_params
from foodtail.core.errors import FoodtailError
from foodtail.core.locations import get_cache_directory
from foodtail.data import thumbnails
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.stages import feature_files, paths
from foodtail.training.batches import sample_batch_indices
from foodtail.training.method_loader import create_method
from foodtail.training.rebalancing.factory import create_phase2_method

WEIGHTS_FILE = "weights.safetensors"


def test_he2023_reduces_loss_and_writes_curves(tiny_recipe):
    tiny_recipe("he2023", {"phase1": {"epochs": 12, "min_crop": 0.8}})
    run_stages()
    curve = pl.read_csv(paths.PHASE1_CURVE)
    assert curve["epoch"].to_list() == list(range(1, 13))
    assert curve["loss"][-1] < 0.8 * curve["loss"][0]
    assert curve["learning_rate"].is_sorted(descending=True)
    assert curve["learning_rate"][-1] < 0.001 < 0.019 < curve["learning_rate"][0]
    assert len(pl.read_csv(paths.PHASE2_CURVE)) == 2
    metrics = read_json(paths.METRICS)
    assert "zero_shot" not in metrics
    assert metrics["phase2"].items() <= metrics.items()
    assert (paths.FINAL / WEIGHTS_FILE).read_bytes() == (paths.PHASE2 / WEIGHTS_FILE).read_bytes()
    assert not list((get_cache_directory() / "checkpoints").iterdir())


@pytest.mark.parametrize(
    "kind", ["test_vit", "vit", "dinov2", "resnet", "convnext", "swin", "siglip"]
)
def test_encoder_trains_and_saved_model_is_self_contained(kind, tiny_recipe, tmp_path):
    directory = tmp_path / "encoder"
    if kind == "siglip":
        tiny_models.write_siglip(directory)
    else:
        (tiny_models.write_timm_model if "test" in kind else tiny_models.write_image_classifier)(
            directory, kind
        )
    changes = {"model": {"encoder": str(directory)}, "phase2": {"enabled": False}}
    tiny_recipe("he2023", changes)
    run_stages()
    train, params = feature_files.read_split_table("train"), load_params(paths.PARAMS).phase1
    untrained = create_method(
        train, feature_files.read_encoder_outputs(), params, seed=0
    ).classifier
    test = feature_files.read_dataset("test", untrained.config)
    initial_embeddings = predict_dataset(untrained, test, "image_embedding")
    cosines = torch.cosine_similarity(initial_embeddings, test.features)
    assert cosines.min() > (0.5 if kind == "siglip" else 0.9999)  # frozen SigLIP does not crop
    shutil.rmtree(directory)
    model = foodtail.load(paths.FINAL)
    trained_embeddings = predict_dataset(model.classifier, test, "image_embedding")
    assert not torch.allclose(trained_embeddings, initial_embeddings)
    expected = pl.read_csv("reports/plots/predictions.csv")["predicted"].to_list()
    assert [prediction.label for prediction in model.predict(test.table["path"])] == expected
    assert ("zero_shot" in read_json(paths.METRICS)) == (kind == "siglip")


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_keeps_float32_weights_and_similar_loss(precision, tiny_recipe):
    losses = []
    for setting in ("float32", precision):
        tiny_recipe("he2023", {"model": {"precision": setting}, "phase1": {"epochs": 1}})
        run_stages("download", "split", "caption", "features", "phase1")
        losses.append(pl.read_csv(paths.PHASE1_CURVE)["loss"][0])
    assert losses[1] != losses[0] == pytest.approx(losses[1], rel=0.1)
    assert {prediction.dtype for prediction in Classifier.load(paths.PHASE1).parameters()} == {
        torch.float32
    }


@pytest.mark.parametrize("batch_size", [1, 2, 1000])
def test_training_handles_any_batch_size_on_1x1_feature_maps(batch_size, tiny_recipe):
    schedule = {"batch_size": batch_size, "epochs": 1}
    tiny_recipe("he2023", {"phase1": schedule, "phase2": schedule})
    run_stages()
    assert 0 < read_json(paths.METRICS)["log_loss"] < 100


def test_phase1_raises_on_non_finite_loss(tiny_recipe):
    tiny_recipe("he2023", {"phase1": {"learning_rate": 1e20}})
    with pytest.raises(FoodtailError, match=r"Phase I: the loss became .* Lower the learning rate"):
        run_stages()
    assert not paths.PHASE1.exists()


def test_download_rejects_frozen_resnet(tiny_recipe):
    tiny_recipe("he2023", {"model": {"trained": False}})
    with pytest.raises(FoodtailError, match="foodtail recipe he2023"):
        run_stages("download")


def test_curve_includes_val_accuracy(tiny_recipe, tiny_settings, tmp_path):
    directory = shutil.copytree(tiny_settings["data"]["photos"], tmp_path / "phone")
    (directory / "val").mkdir()
    (directory / "test/pizza").rename(directory / "val/pizza")
    tiny_recipe("he2023", {"data": {"photos": str(directory)}})
    run_stages()
    actual = pl.read_csv(paths.PHASE2_CURVE)["val_top1"][-1]
    assert actual == pytest.approx(read_json(paths.METRICS)["val"]["top1"], abs=1e-3)


def test_each_he_table3_setting_changes_weights(tiny_recipe):
    tiny_recipe("he2023", {"split": {"profile": "exponential", "imbalance_ratio": 4}})
    edit_params({"phase1": {"epochs": 6}, "phase2": {"epochs": 1}})
    run_stages()
    params, saved_weights = (
        Path("params.yaml").read_text(),
        [(paths.PHASE2 / WEIGHTS_FILE).read_bytes()],
    )
    for change in [
        *({"undersampling": strategy} for strategy in ("random", "none")),
        *({"k": k} for k in (0, 3)),
        {"features": "pretrained"},
        {"distillation_weight": 0},
        {"oversampling": False},
        {"partner": "random"},
        {"mixed_labels": "area"},
        {"background": "tail"},
        {"mix_probability": 0.3},
        {"partner_pool": "kept"},
        {"initialization": "pretrained"},
        {"min_box": 0.7},
    ]:
        Path("params.yaml").write_text(params)
        edit_params({"phase2": change})
        run_stages("phase2")
        saved_weights.append((paths.PHASE2 / WEIGHTS_FILE).read_bytes())
        assert saved_weights[-1] not in saved_weights[:-1], change


def test_phase2_mixes_tail_image_with_most_similar_removed_image(tiny_recipe):
    params = tiny_recipe("he2023", {"phase2": {"batch_size": 100, "mixed_labels": "area"}})
    run_stages("download", "split", "caption", "features", "phase1")
    teacher = Classifier.load(paths.PHASE1)
    dataset = feature_files.read_dataset("train", teacher.config)
    method = create_phase2_method(teacher, dataset, params.phase1, params.phase2, 0)
    indices, removed = method.sample_epoch_indices(), method.balanced_set.removed_head_indices
    assert torch.equal(method.features, predict_dataset(method.teacher, dataset, "image_embedding"))
    dataset.load_thumbnails = lambda indices: [
        Image.new("RGB", (40, 40), (index, index, index)) for index in indices.tolist()
    ]
    spec = method.create_batch_spec(indices, torch.arange(len(indices)), 0)
    (batch,) = method.batch_loader.load_batches([spec], method.generator)
    assert set(spec.indices[spec.distillation_mask].tolist()) == set(
        method.balanced_set.kept_head_indices.tolist()
    )
    assert spec.mix.is_mixed.sum() == len(method.balanced_set.added_indices) > 0
    for index, is_mixed, image, labels, label_weights in zip(
        indices, spec.mix.is_mixed, batch.inputs, batch.labels, batch.label_weights, strict=True
    ):
        partner = removed[
            torch.cosine_similarity(method.features[index], method.features[removed]).argmax()
        ]
        members = [int(index), int(partner) if is_mixed else int(index)]
        assert set(image.unique().tolist()) == set(members)
        assert labels.tolist() == dataset.labels[members].tolist()
        assert label_weights[0] == (image == index).float().mean()


def test_fine_tuning_reads_no_image_files_or_test_labels(tiny_recipe):
    tiny_recipe("combined", {"model": {"caption_encoder": "scratch"}, "phase1": {"epochs": 1}})
    edit_params({"phase2": {"epochs": 1}})
    run_stages()
    expected = (paths.FINAL / WEIGHTS_FILE).read_bytes()
    table = pl.read_parquet(paths.FEATURES)
    replaced_columns = {
        column: pl.when(split="test").then(pl.lit("pizza")).otherwise(column)
        for column in ("label", "title")
    }
    table.with_columns(**replaced_columns, path=pl.lit("missing")).write_parquet(
        "relabelled.parquet"
    )
    Path("relabelled.parquet").replace(paths.FEATURES)
    run_stages("phase1", "phase2")
    assert (paths.FINAL / WEIGHTS_FILE).read_bytes() == expected
    assert not (paths.ENCODER / feature_files.CELLS).exists()


@given(st.integers(1, 40), st.integers(0, 40), st.integers(1, 12), st.none() | st.integers(1, 12))
def test_sample_batch_indices_covers_all_images_without_singleton_batches(
    target_count, web_count, batch_size, web_batch_size
):
    is_source = torch.arange(target_count + web_count) >= target_count
    batches = sample_batch_indices(
        is_source, batch_size, web_batch_size, torch.Generator().manual_seed(0)
    )
    assert set(torch.cat(batches).tolist()) == set(range(target_count + web_count))
    assert min(map(len, batches)) >= 2
    if web_count and web_batch_size:
        assert all(
            1 <= is_source[batch].sum() <= web_batch_size
            and 1 <= (~is_source[batch]).sum() <= batch_size
            for batch in batches
        )
    else:
        assert max(map(len, batches)) <= max(batch_size, 2)
        assert sum(len(batch.unique()) for batch in batches) == target_count + web_count


@given(st.integers(1, 900), st.integers(1, 900), st.floats(0.01, 1), st.integers(0, 99))
def test_crops_are_square_for_any_aspect_ratio(width, height, min_area, seed):
    thumbnail = thumbnails.create_thumbnail(Image.new("RGB", (width, height), (9, 99, 199)), 24)
    assert min(thumbnail.size) == min(width, height, 32) >= max(thumbnail.size) / 4
    crop = thumbnails.crop_random(thumbnail, 24, min_area, random.Random(seed))
    for pixels in (crop, thumbnails.crop_center(thumbnail, 24)):
        assert np.array_equal(pixels, np.broadcast_to([9, 99, 199], (24, 24, 3)))


def test_random_crops_vary_in_scale_and_half_are_flipped():
    gradient = Image.fromarray(np.tile(np.arange(256, dtype=np.uint8)[:, None], (256, 1, 3)))
    crop_rng = random.Random(0)
    edges = np.array(
        [thumbnails.crop_random(gradient, 64, 0.25, crop_rng)[0, [0, -1], 0] for _ in range(200)]
    )
    spans = edges[:, 1].astype(int) - edges[:, 0]
    assert 80 < (spans < 0).sum() < 120
    assert 105 < abs(spans).min() < 140 < 245 < abs(spans).max()
    assert thumbnails.crop_center(gradient, 224)[0, [0, -1], 0].tolist() == [16, 239]
    image = create_texture(0)
    assert np.array_equal(
        thumbnails.decode_thumbnail(thumbnails.encode_thumbnail(image, lossless=True)), image
    )
