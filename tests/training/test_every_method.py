"""End-to-end checks of every built-in method, on four synthetic classes in two domains."""

import polars as pl
import pytest
from helpers import edit_params, read_json, run_stages, write_dish_images

import foodtail
from foodtail.config.methods import get_method_spec, list_built_in_methods
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths

SPEC_BY_NAME = {name: get_method_spec(name) for name in list_built_in_methods()}
# These methods need other settings to converge on a tiny random encoder.
PHASE1_OVERRIDES = {
    **{name: {"learning_rate": 0.005} for name in ("dann", "ib", "ldam", "proco")},
    **{name: {"learning_rate": 0.005, "epochs": 4} for name in ("cmal", "prenet")},
    "vlp_uda": {"options": {"encoder_pace": 0.05}, "epochs": 30, "learning_rate": 0.02},
}


@pytest.fixture(scope="module")
def shared_cache(tmp_path_factory):
    return str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="module")
def web_directory(tmp_path_factory):
    write_dish_images(directory := tmp_path_factory.mktemp("images") / "web", 2)
    return str(directory)


@pytest.mark.usefixtures("_narrow_experts")
@pytest.mark.parametrize("name", SPEC_BY_NAME)
def test_method_trains_saves_loads_and_predicts(
    name, tiny_recipe, tiny_settings, tiny_sentences, web_directory, shared_cache, monkeypatch
):
    monkeypatch.setenv("FOODTAIL_STORE", shared_cache)
    schedule = {
        "method": name,
        "epochs": 14,
        "batch_size": 20,
        "learning_rate": 0.05,
        "min_crop": 0.9,
    }
    tiny_recipe("he2023", {"phase1": schedule, "phase2": {"epochs": 1, "batch_size": 40}})
    edit_params({"data": {"web": web_directory}, "split": {"imbalance_ratio": 2}})
    edit_params({"phase1": PHASE1_OVERRIDES.get(name, {})})
    if name == "vlp_uda":
        edit_params({"model": tiny_settings["model"]})
    if name == "ltds":
        edit_params({"model": {"caption_encoder": str(tiny_sentences)}})
    run_stages("download", "split", "caption", "features", "phase1", "phase2", "evaluate")
    assert pl.read_csv(paths.PHASE1_CURVE)["train_top1"][-3:].mean() > 0.55  # chance is 0.25
    predictions = foodtail.load(paths.PHASE1).predict(f"{tiny_settings['data']['photos']}/test")
    is_correct = [prediction.label in prediction.path for prediction in predictions]
    expected = read_json(paths.METRICS)["phase1"]["top1"]
    assert sum(is_correct) / 12 == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    "name", [name for name, spec in SPEC_BY_NAME.items() if spec.needs_two_domains]
)
def test_two_domain_method_rejects_single_domain(name, tiny_recipe):
    with pytest.raises(FoodtailError, match=rf"{name} needs two domains. Set data\.web"):
        tiny_recipe("he2023", {"phase1": {"method": name}, "data": {"web": None}})


@pytest.mark.parametrize(
    "name", [name for name, spec in SPEC_BY_NAME.items() if spec.needs_feature_maps]
)
def test_feature_map_method_rejects_frozen_encoder(name, tiny_project):
    with pytest.raises(FoodtailError, match=rf"{name} trains its encoder, and reads no captions"):
        edit_params({"phase1": {"method": name}})


def test_download_rejects_encoder_incompatible_with_method(tiny_recipe, tiny_settings):
    for name, model, message in [
        ("vlp_uda", {}, "vlp_uda needs an image-text encoder"),
        ("ltds", {}, "ltds embeds the class names"),
        ("cmal", tiny_settings["model"], "cmal needs a timm encoder"),
    ]:
        tiny_recipe("he2023", {"phase1": {"method": name}, "model": model})
        with pytest.raises(FoodtailError, match=message):
            run_stages("download")
