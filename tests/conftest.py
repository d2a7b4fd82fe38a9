import contextlib
import gc
import os
import shutil

import pytest
import tiny_models
import torch
from helpers import edit_params, run_stages, write_default_params, write_dish_images, write_params
from hypothesis import settings

from foodtail.config.recipes import apply_recipe
from foodtail.models.fine_grained import experts, networks
from foodtail.stages import paths

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")
gc.set_threshold(200_000)  # as the command line does
# Without cached bytecode, each of several hundred subprocesses would compile its imports.
for name in ("DVC_ROOT", "FOODTAIL_STORE", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(name, None)
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("ACCELERATE_USE_CPU", "true")  # tests marked `cuda` switch it off
if "PYTEST_XDIST_WORKER" in os.environ:  # the workers already fill the cores
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def _empty_working_directory(tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")


@pytest.fixture(autouse=True)
def _select_device(request, monkeypatch):
    if request.node.get_closest_marker("cuda"):
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")
        monkeypatch.setenv("ACCELERATE_USE_CPU", "false")


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    return tiny_models.write_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="session")
def tiny_blip2(tmp_path_factory):
    return tiny_models.write_blip2(tmp_path_factory.mktemp("blip2"), "opt")


@pytest.fixture(scope="session")
def tiny_settings(tmp_path_factory, tiny_siglip, tiny_blip2):
    """Four drawn dishes in two domains, and tiny random models."""
    root = tmp_path_factory.mktemp("photos")
    write_dish_images(root / "phone/train", 8)
    write_dish_images(root / "phone/test", 3)
    write_dish_images(root / "web", 1)
    return {
        "data": {"dataset": "folders", "photos": f"{root}/phone", "web": f"{root}/web"},
        "split": {"imbalance_ratio": 8, "max_per_class": 8},
        "caption": {"model": str(tiny_blip2), "image_size": None, "max_tokens": 6},
        "model": {"encoder": str(tiny_siglip)},
        "phase1": {"epochs": 30, "name_scale": 5, "weight_penalty": 1},
        "phase2": {"epochs": 5},
    }


@pytest.fixture(scope="session")
def duplicate_cache(tmp_path_factory, tiny_settings):
    """Return a cache that holds only the duplicate search's results for the tiny data set."""
    with contextlib.chdir(directory := tmp_path_factory.mktemp("duplicates")):
        write_params(tiny_settings)
        run_stages("download", "split")
    return directory / "data/store"


@pytest.fixture
def _warm_cache(duplicate_cache):
    shutil.copytree(duplicate_cache, "data/store", dirs_exist_ok=True)


@pytest.fixture
def _narrow_experts(monkeypatch):
    """Shrink the layers of CMAL and PRENet, which would otherwise dwarf the tiny encoder."""
    monkeypatch.setattr(experts, "HIDDEN_WIDTH", 64)
    for module in (experts, networks):
        monkeypatch.setattr(module, "WIDTH", 128)


@pytest.fixture
def tiny_project(tiny_settings, _warm_cache):
    write_params(tiny_settings)


@pytest.fixture(scope="session")
def tiny_resnet(tmp_path_factory):
    return tiny_models.write_timm_model(tmp_path_factory.mktemp("resnet"), "test_resnet")


@pytest.fixture(scope="session")
def tiny_sentences(tmp_path_factory):
    return tiny_models.write_sentence_encoder(tmp_path_factory.mktemp("sentences"))


@pytest.fixture
def tiny_recipe(tiny_settings, tiny_resnet, tiny_sentences, _warm_cache):
    """Return a function that writes a recipe that trains its encoder, with tiny models."""

    def write(name, changes=None):
        write_params(tiny_settings)
        apply_recipe(name, paths.PARAMS)
        if name != "he2023":
            edit_params({"caption": tiny_settings["caption"]})
            edit_params({"model": {"caption_encoder": str(tiny_sentences)}})
            edit_params({"phase1": {"projection": 32, "web_batch_size": 2}})
        schedule = {"epochs": 2, "batch_size": 8, "learning_rate": 0.02}
        model = {"encoder": str(tiny_resnet), "image_size": 32, "precision": "float32"}
        edit_params({"model": model, "phase1": schedule, "phase2": schedule})
        return edit_params(changes or {})

    return write


@pytest.fixture
def image_directory(tmp_path, tiny_siglip):
    """An empty directory that params.yaml names as the user's images."""
    directory = tmp_path / "my photos é"
    directory.mkdir()
    write_default_params(
        {"data": {"photos": str(directory)}, "model": {"encoder": str(tiny_siglip)}}
    )
    return directory
