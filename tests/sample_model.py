"""Copies of a tiny saved model, for tests that need a model but no training."""

import json
import shutil

import safetensors.torch
from helpers import REPO, create_texture, encode_image

from foodtail.models.provenance import write_provenance

SAMPLE_MODEL = REPO / "tests/formats/model-6"


def write_sample_model(directory, *, bias_shift=0.0, **config_changes):
    """Write the sample, with `bias_shift` added to its first class's bias."""
    shutil.copytree(SAMPLE_MODEL, directory, dirs_exist_ok=True)
    weights = safetensors.torch.load_file(SAMPLE_MODEL / "weights.safetensors")
    weights["head.bias"][0] += bias_shift
    safetensors.torch.save_file(weights, directory / "weights.safetensors")
    config = json.loads((directory / "model.json").read_text())
    (directory / "model.json").write_text(json.dumps(config | config_changes))
    write_provenance(directory)
    return directory


def create_jpeg(seed):
    return encode_image(create_texture(seed, (64, 48)), "JPEG")
