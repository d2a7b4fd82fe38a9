"""LIFT (Shi et al. 2024) on the project's split: an adapter in parallel with each block's MLP."""

import math
import random
from collections.abc import Callable, Iterable
from typing import cast

import numpy as np
import polars as pl
import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F
from transformers.models.siglip.modeling_siglip import SiglipEncoderLayer

from foodtail.core.console import log_message
from foodtail.data import thumbnails
from foodtail.data.decode import read_image_bytes
from foodtail.encoders.checkpoint import fetch_pinned_checkpoint
from foodtail.encoders.preprocess import SquareResize
from foodtail.encoders.runtime import Runtime
from foodtail.models.feature_table import encode_labels
from foodtail.stages import feature_files

ADAPTER_RANK, LOGIT_SCALE, LEARNING_RATE, MIN_CROP = 4, 25, 0.01, 0.08
BATCH_SIZE = 16  # the paper's 128 would give these small data sets few steps per epoch


class AdapterBlock(nn.Module):
    """Wraps a SigLIP block with an adapter whose output is initially zero."""

    def __init__(self, block: SiglipEncoderLayer) -> None:
        super().__init__()
        width = block.embed_dim
        down, up = nn.Linear(width, ADAPTER_RANK), nn.Linear(ADAPTER_RANK, width)
        nn.init.zeros_(up.weight)
        nn.init.zeros_(up.bias)
        self.block, self.scale = block, nn.Parameter(torch.ones(()))
        self.adapter = nn.Sequential(nn.LayerNorm(width), down, nn.ReLU(), up)

    def forward(self, tokens: Tensor, *_: object, **__: object) -> Tensor:
        block = self.block
        tokens = tokens + block.self_attn(block.layer_norm1(tokens))[0]
        return tokens + block.mlp(block.layer_norm2(tokens)) + self.scale * self.adapter(tokens)


def add_adapters(tower: transformers.SiglipVisionModel) -> list[nn.Parameter]:
    """Freeze `tower`, add an adapter to each block, and return the trainable parameters."""
    tower.requires_grad_(False)
    blocks = cast(Iterable[SiglipEncoderLayer], tower.encoder.layers)
    tower.encoder.layers = nn.ModuleList(map(AdapterBlock, blocks))
    return [parameter for parameter in tower.parameters() if parameter.requires_grad]


def compile_for_cpu(tower: transformers.SiglipVisionModel) -> None:
    """Compile the blocks, which needs a C++ compiler."""
    tower.set_attn_implementation("eager")
    for block in tower.encoder.layers:
        block.compile(dynamic=False, options={"cpp.use_decompose_tanh": True})
    # Unless its input is sequence-major in memory, attention pooling copies its weights per token.
    tower.head.register_forward_pre_hook(
        lambda _, inputs: inputs[0].transpose(0, 1).contiguous().transpose(0, 1)
    )


def train_lift(train: pl.DataFrame, seed: int, epochs: int) -> Callable[[pl.DataFrame], Tensor]:
    """Train on the rows of `train`. Return a function from a table of images to logits [N, C]."""
    torch.manual_seed(seed)
    rng, runtime = random.Random(seed), Runtime.select("auto")
    encoder_outputs = feature_files.read_encoder_outputs()
    inputs = encoder_outputs.inputs
    checkpoint = fetch_pinned_checkpoint(inputs.encoder.name, inputs.encoder.revision)
    preprocessor = SquareResize.from_checkpoint(checkpoint, None)
    image_size = preprocessor.image_size
    tower = transformers.SiglipVisionModel.from_pretrained(checkpoint.directory)
    head = nn.Parameter(encoder_outputs.get_class_embeddings().to(runtime.device))
    parameters = [head, *add_adapters(tower)]
    tower.to(runtime.device)
    if runtime.device.type == "cpu":
        compile_for_cpu(tower)
    optimizer = torch.optim.SGD(parameters, LEARNING_RATE, momentum=0.9, weight_decay=5e-4)
    steps_per_epoch = math.ceil(len(train) / BATCH_SIZE)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, epochs * steps_per_epoch)
    labels = encode_labels(train, inputs.classes).to(head.device)
    log_prior = labels.bincount(minlength=len(head)).log()
    images = [
        thumbnails.create_thumbnail(read_image_bytes(path, digest), image_size)
        for path, digest in train["path", "digest"].rows()
    ]

    def compute_logits(pixels: list[np.ndarray]) -> Tensor:
        with torch.autocast(runtime.device.type, torch.bfloat16, runtime.dtype == torch.bfloat16):
            features = tower(
                preprocessor.normalize_batch(pixels, runtime).float()
            ).pooler_output.float()
        return LOGIT_SCALE * F.normalize(features) @ F.normalize(head).T

    for epoch in range(epochs):
        log_message(f"LIFT: epoch {epoch + 1} of {epochs}")
        for indices in torch.randperm(len(train)).tensor_split(steps_per_epoch):
            crops = [
                thumbnails.crop_random(images[index], image_size, MIN_CROP, rng)
                for index in indices
            ]
            optimizer.zero_grad()
            F.cross_entropy(compute_logits(crops) + log_prior, labels[indices]).backward()
            optimizer.step()
            scheduler.step()

    @torch.no_grad()
    def predict_table(table: pl.DataFrame) -> Tensor:
        batches = (
            [preprocessor.load_pixels(read_image_bytes(*row)) for row in batch.rows()]
            for batch in table["path", "digest"].iter_slices(BATCH_SIZE)
        )
        return torch.cat([compute_logits(pixels) for pixels in batches]).cpu()

    return predict_table
