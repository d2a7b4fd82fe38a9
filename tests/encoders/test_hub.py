"""Fetching models from a loopback Hub, and validating their files and configs."""

import json
import shutil
from http.server import BaseHTTPRequestHandler
from types import SimpleNamespace

import pytest
import tiny_models
import transformers
from helpers import write_params
from huggingface_hub import constants
from loopback_hub import hash_blob, run_loopback_hub

from foodtail.core import hub_client
from foodtail.core.errors import FoodtailError
from foodtail.encoders import spec
from foodtail.encoders.checkpoint import fetch_checkpoint
from foodtail.encoders.preprocess import SquareResize

COMMIT = "1" * 40
SHARD = "model-00002-of-00002.safetensors"


@pytest.fixture(scope="module")
def sharded_model(tiny_siglip, tmp_path_factory):
    directory = shutil.copytree(tiny_siglip, tmp_path_factory.mktemp("sharded") / "model")
    weights = directory / "model.safetensors"
    shard_size = int(0.7 * weights.stat().st_size)
    weights.unlink()
    model = transformers.SiglipModel.from_pretrained(tiny_siglip)
    model.save_pretrained(directory, max_shard_size=shard_size)
    return directory


@pytest.fixture
def server(sharded_model, tmp_path, monkeypatch):
    files = {file.name: file.read_bytes() for file in sharded_model.iterdir()}
    state = SimpleNamespace(commit=COMMIT, error=None, requests=[])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.path)
            status, headers = 200, {"X-Repo-Commit": COMMIT}
            if "/resolve/" in self.path:
                body = files[self.path.rpartition("/")[2]]
            elif "/tree/" in self.path:
                listing = [
                    {"type": "file", "path": name, "size": len(data), "oid": hash_blob(data)}
                    for name, data in files.items()
                ]
                body = json.dumps(listing).encode()
            else:
                body = json.dumps({"id": "owner/model", "sha": state.commit}).encode()
            if state.error and state.error[0] in self.path:
                _, status, headers = state.error
                body = b""
            self.send_response(status)
            headers = headers | {"ETag": hash_blob(body), "Content-Length": str(len(body))}
            for header in headers.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        def do_HEAD(self):
            self.do_GET()

    with run_loopback_hub(Handler, tmp_path / "cache", monkeypatch):
        yield state


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize("name", hub_client.TIMEOUT_VARIABLES)
def test_fetch_caps_timeout_that_the_client_has_already_read(server, monkeypatch, name):
    monkeypatch.setenv(name, "1500000000")
    monkeypatch.setattr(constants, name, 1_500_000_000)
    assert fetch_checkpoint("owner/model").revision == COMMIT
    assert getattr(constants, name) == 86_400
    server.requests.clear()
    fetch_checkpoint("owner/model")
    assert server.requests == []


@pytest.mark.parametrize("has_listing", [True, False])
@pytest.mark.parametrize(
    "name", [SHARD, "model.safetensors.index.json", "tokenizer_config.json", "config.json"]
)
def test_fetch_completes_snapshot_at_its_cached_commit(server, name, has_listing):
    directory = fetch_checkpoint("owner/model").directory
    (directory / name).resolve().unlink()
    if not has_listing:
        shutil.rmtree(directory.parent.parent / "trees")
    server.commit = "2" * 40
    assert fetch_checkpoint("owner/model").directory == directory
    assert (directory / name).is_file()


@pytest.mark.parametrize("name", [SHARD, "tokenizer_config.json", "preprocessor_config.json"])
def test_incomplete_directory_error_names_the_file(sharded_model, tmp_path, name):
    directory = shutil.copytree(sharded_model, tmp_path / "model")
    (directory / name).unlink()
    with pytest.raises(FoodtailError, match=f"has no {name}"):
        fetch_checkpoint(str(directory))


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (("/resolve/", 401, {"X-Error-Code": "GatedRepo"}), "it is gated.*HF_TOKEN"),
        (("/api/models", 403, {"X-Error-Code": "GatedRepo"}), "it is gated"),
        (("/api/models", 401, {}), "repository not found"),
        (("/api/models", 404, {"X-Error-Code": "RepoNotFound"}), "repository not found"),
        (("/api/models", 404, {"X-Error-Code": "RevisionNotFound"}), "revision v9 not found"),
        (("/api/models", 404, {}), "revision v9 .* not found"),
        (("/api/models", 403, {"X-Error-Message": "Not mirrored"}), "403.*Not mirrored"),
    ],
)
def test_fetch_error_gives_the_reason(server, error, expected):
    server.error = error
    with pytest.raises(FoodtailError, match=expected) as raised:
        fetch_checkpoint("owner/model@v9")
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("architecture", "config_class"),
    [
        (spec.BLIP2, "Blip2VisionConfig"),
        (spec.BLIP2_RETRIEVAL, "Blip2VisionConfig"),
        (spec.BLIP_VQA, "BlipVisionConfig"),
        ("SiglipModel", "SiglipVisionConfig"),
    ],
)
def test_omitted_patch_size_is_the_default_of_transformers(
    tiny_siglip, tmp_path, architecture, config_class
):
    directory = shutil.copytree(tiny_siglip, tmp_path / "model")
    config = {"architectures": [architecture], "vision_config": {}}
    edit_json(directory / "config.json", lambda content: content.update(config))
    patch_size = getattr(transformers, config_class)().patch_size
    checkpoint = fetch_checkpoint(str(directory))
    valid, invalid = (364, 256) if patch_size == 14 else (256, 364)
    spec._check_image_size("size", valid, checkpoint)
    with pytest.raises(FoodtailError, match=f"multiple of {patch_size} "):
        spec._check_image_size("size", invalid, checkpoint)


@pytest.mark.parametrize("trained", [True, False])
def test_naflex_is_rejected(tiny_siglip, tmp_path, trained):
    directory = shutil.copytree(tiny_siglip, tmp_path / "model")
    edit_json(directory / "config.json", lambda config: config.update(model_type="siglip2"))
    model = write_params({"model": {"encoder": str(directory)}}).model
    with pytest.raises(FoodtailError, match="NaFlex"):
        spec.find_encoder(model.model_copy(update={"trained": trained}))


@pytest.mark.parametrize("key", ["size", "image_mean", "image_std"])
@pytest.mark.parametrize("trained", [True, False])
def test_incomplete_preprocessor_config_is_rejected(tiny_siglip, tmp_path, key, trained):
    directory = tmp_path / "model"
    if trained:
        tiny_models.write_image_classifier(directory, "vit")
    else:
        shutil.copytree(tiny_siglip, directory)
    edit_json(directory / "preprocessor_config.json", lambda config: config.pop(key))
    model = write_params({"model": {"encoder": str(directory), "image_size": None}}).model
    model = model.model_copy(update={"trained": trained})
    with pytest.raises(FoodtailError, match=key):
        spec.find_encoder(model)
    if key == "size":
        spec.find_encoder(model.model_copy(update={"image_size": 64}))


def test_preprocessing_reads_scalar_size_without_normalization(tiny_siglip, tmp_path):
    directory = shutil.copytree(tiny_siglip, tmp_path / "model")
    (directory / "preprocessor_config.json").write_text('{"size": 48, "do_normalize": false}')
    actual = SquareResize.from_checkpoint(fetch_checkpoint(str(directory)), None)
    assert actual == SquareResize(48, 3, [0] * 3, [1] * 3)
