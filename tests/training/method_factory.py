"""Training methods on a small random feature table, built in memory without running a stage."""

import numpy as np
import polars as pl
import torch
from helpers import DISHES, create_texture
from torch.nn import functional as F

from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.params_file import read_yaml
from foodtail.config.training_params import Phase1Params, Phase2Params
from foodtail.data.thumbnails import encode_thumbnail
from foodtail.encoders.checkpoint import fetch_checkpoint
from foodtail.encoders.spec import EncoderSpec, InputSpec, describe_backbone
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.training.batches import Batch
from foodtail.training.method_loader import create_method
from foodtail.training.rebalancing.factory import create_phase2_method

DEFAULT_PARAMS = read_yaml(TEMPLATE_DIRECTORY / "params.yaml")
FEATURE_WIDTH, IMAGE_SIZE = 32, 32


def create_test_method(name, target_counts, source_counts=(0,) * 4, encoder=None, **overrides):
    """Return a method on frozen features, or on pixels if `encoder` is a model directory.

    The counts are images per class, and `overrides` are keys of `phase1`.
    """
    rows = [
        (label, domain)
        for domain, counts in (("target", target_counts), ("source", source_counts))
        for label, count in zip(DISHES, counts, strict=True)
        for _ in range(count)
    ]
    generator = torch.Generator().manual_seed(0)
    table = pl.DataFrame(rows, ["label", "domain"], orient="row").with_row_index("row_index")
    if encoder is None:
        spec = EncoderSpec(name="frozen", revision="0", image_size=None, precision="float32")
        inputs = InputSpec(classes=list(DISHES), encoder=spec, captioner=None)
        class_embeddings = F.normalize(torch.randn(len(DISHES), FEATURE_WIDTH, generator=generator))
        encoder_outputs, width = EncoderOutputs(inputs, class_embeddings), FEATURE_WIDTH
    else:
        offsets, thumbnails = _create_thumbnails(len(table))
        table, inputs = table.hstack(offsets), _create_backbone_inputs(encoder)
        encoder_outputs = EncoderOutputs(inputs, thumbnails=thumbnails)
        width = inputs.backbone.config["num_features"]
    features = F.normalize(torch.randn(len(table), width, generator=generator))
    values = DEFAULT_PARAMS["phase1"] | {"method": name, "batch_size": 64} | overrides
    table = table.with_columns(feature=features.numpy())
    return create_method(table, encoder_outputs, Phase1Params.model_validate(values), seed=0)


def create_test_phase2(phase1_method, **overrides):
    """Return phase II after `phase1_method`. `overrides` are keys of `phase2`."""
    params = Phase2Params.model_validate(DEFAULT_PARAMS["phase2"] | overrides)
    teacher, dataset = phase1_method.classifier, phase1_method.dataset
    return create_phase2_method(teacher, dataset, phase1_method.params, params, seed=0)


def create_batch(inputs, labels, is_source, progress=1.0):
    """Return an unmixed batch from lists of labels and domain flags."""
    labels, is_source = torch.tensor(labels)[:, None], torch.tensor(is_source).bool()
    return Batch(inputs, None, is_source, labels, torch.ones(labels.shape), progress)


def _create_backbone_inputs(encoder_directory):
    checkpoint = fetch_checkpoint(str(encoder_directory))
    spec = EncoderSpec(
        name=checkpoint.name,
        revision=checkpoint.revision,
        image_size=IMAGE_SIZE,
        precision="float32",
    )
    backbone = describe_backbone(checkpoint, IMAGE_SIZE)
    return InputSpec(classes=list(DISHES), encoder=spec, backbone=backbone, captioner=None)


def _create_thumbnails(count):
    """Return the `start` and `end` columns, and the buffer that they index."""
    files = [
        encode_thumbnail(create_texture(seed, (40, 40)), lossless=True) for seed in range(count)
    ]
    offsets = np.cumsum([0, *map(len, files)])
    buffer = np.frombuffer(b"".join(files), np.uint8)
    return pl.DataFrame({"start": offsets[:-1], "end": offsets[1:]}), buffer
