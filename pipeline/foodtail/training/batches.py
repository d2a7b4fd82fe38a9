"""Batch specifications, batches and their sampling.

A method samples every random value in order from one generator. Loaders only execute its
specifications, so they can prefetch on threads and still give the same batches.
"""

import math
from typing import NamedTuple

import polars as pl
import torch
from accelerate.utils import recursively_apply, send_to_device
from torch import Tensor

from foodtail.core import distributed
from foodtail.core.device import get_device
from foodtail.models.dataset import SplitDataset
from foodtail.models.feature_table import as_tensor, encode_labels


class MixSpec(NamedTuple):
    is_mixed: Tensor  # [B], true for the M images that are mixed
    partner_indices: Tensor  # [M, k], into the dataset
    source_masks: Tensor  # [M, size, size]: 0 selects the image, i its i-th partner
    labels_by_area: bool  # whether the partners' labels are weighted by their visible area


class BatchSpec(NamedTuple):
    indices: Tensor  # [B], into the dataset
    progress: float  # the completed fraction of the schedule
    mix: MixSpec | None = None
    distillation_mask: Tensor | None = None  # [B], true where the distillation loss applies

    def compute_labels(self, dataset_labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the batch's `labels` and `label_weights`, both [B, L]."""
        mix = self.mix
        partner_count = mix.partner_indices.shape[1] if mix and mix.labels_by_area else 0
        labels = dataset_labels[self.indices, None].repeat(1, 1 + partner_count)
        label_weights = torch.zeros(labels.shape)
        label_weights[:, 0] = 1
        if mix and partner_count:
            labels[mix.is_mixed, 1:] = dataset_labels[mix.partner_indices]
            label_weights[mix.is_mixed] = compute_area_fractions(mix.source_masks, partner_count)
        return labels, label_weights

    def shard_by_rank(self) -> BatchSpec:
        """Return this process's shard, or the whole batch if a shard would have under 2 images.

        Batch normalization needs at least 2.
        """
        world_size = distributed.get_world_size()
        if world_size == 1 or len(self.indices) < 2 * world_size:
            return self
        is_local = torch.arange(len(self.indices)) % world_size == distributed.get_rank()
        if mix := self.mix:
            is_local_mix = is_local[mix.is_mixed]
            mix = mix._replace(
                is_mixed=mix.is_mixed[is_local],
                partner_indices=mix.partner_indices[is_local_mix],
                source_masks=mix.source_masks[is_local_mix],
            )
        mask = self.distillation_mask
        return BatchSpec(
            self.indices[is_local],
            self.progress,
            mix if mix and mix.is_mixed.any() else None,
            None if mask is None else mask[is_local],
        )


class Batch(NamedTuple):
    inputs: Tensor  # [B, ...], pixels or frozen features
    captions: Tensor | None
    is_source: Tensor  # [B]
    labels: Tensor  # [B, L]: a mixed image has several, the base image's first
    label_weights: Tensor  # [B, L]: the weight of each in the loss
    progress: float = 0
    distillation_mask: Tensor | None = None

    def select(self, indices: Tensor | slice) -> Batch:
        """Return the images at `indices`, which may be a mask or a slice, as a batch."""
        return recursively_apply(lambda tensor: tensor[indices], self)

    def get_domain_class_indices(self, class_count: int) -> Tensor:
        """Return each image's index [B] into a flattened [2, C] table of domains and classes."""
        return self.labels[:, 0] + class_count * self.is_source


def compute_area_fractions(source_masks: Tensor, k: int) -> Tensor:
    """Return the fraction [B, 1 + k] of each mix's area that each source image fills."""
    return torch.stack(
        [(source_masks == source).float().mean((1, 2)) for source in range(k + 1)], dim=1
    )


def sum_label_mass(labels: Tensor, label_weights: Tensor, class_count: int) -> Tensor:
    """Return the total weight [C] that each class has as a training target."""
    return labels.flatten().bincount(label_weights.flatten().double(), class_count)


def create_table_batch(table: pl.DataFrame, classes: list[str]) -> Batch:
    """Return rows of the feature table as one batch on the device."""
    labels, is_source = encode_labels(table, classes)[:, None], table["domain"] == "source"
    captions = as_tensor(table["caption"]) if "caption" in table.columns else None
    fields = as_tensor(table["feature"]), captions, as_tensor(is_source)
    return send_to_device(Batch(*fields, labels, torch.ones(labels.shape)), get_device())


def create_dataset_batch(dataset: SplitDataset) -> Batch:
    return create_table_batch(dataset.table, dataset.config.inputs.classes)


def sample_batch_indices(
    is_source: Tensor, batch_size: int, web_batch_size: int | None, generator: torch.Generator
) -> list[Tensor]:
    """Return one epoch's evenly sized batches, as indices into `is_source`.

    With `web_batch_size`, each joins a batch from each domain, and the smaller domain is repeated.
    """
    indices = torch.arange(len(is_source))
    if web_batch_size is None or is_source.all() or not is_source.any():
        pools = [(indices, batch_size)]
    else:
        pools = [(indices[~is_source], batch_size), (indices[is_source], web_batch_size)]
    step_count = max(math.ceil(len(pool) / max_size) for pool, max_size in pools)
    batches_by_pool = [
        _sample_repeated_batches(pool, max_size, step_count, generator) for pool, max_size in pools
    ]
    batches = [torch.cat(pool_batches) for pool_batches in zip(*batches_by_pool, strict=True)]
    # Batch normalization needs two images, so a batch of one is repeated.
    return [batch if len(batch) > 1 else batch.repeat(2) for batch in batches]


def _sample_repeated_batches(
    indices: Tensor, batch_size: int, step_count: int, generator: torch.Generator
) -> list[Tensor]:
    batches: list[Tensor] = []
    while len(batches) < step_count:
        order = indices[torch.randperm(len(indices), generator=generator)]
        batches += order.tensor_split(math.ceil(len(indices) / batch_size))
    return batches[:step_count]


def resample_indices(indices: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """Return `count` of `indices` in random order, each equally often to within one."""
    order = torch.randperm(len(indices), generator=generator)
    return indices[order[torch.arange(count) % len(indices)]]
