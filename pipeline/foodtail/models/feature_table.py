"""Conversions from the feature table, which has one row per image.

Its columns are those of the split, and the pretrained encoder's `feature`. With captions it also
has `title`, `ingredients` and the `caption` embedding, and under BLIP-2 the `zero_shot` cosines.
"""

import warnings

import polars as pl
import torch
from torch import Tensor

from foodtail.encoders.captions import Caption


def as_tensor(column: pl.Series) -> Tensor:
    """Return `column` as a tensor that may share its memory, and so must not be modified."""
    with warnings.catch_warnings(action="ignore"):
        return torch.from_numpy(column.to_numpy())


def encode_labels(table: pl.DataFrame, classes: list[str]) -> Tensor:
    """Return each row's class index."""
    return as_tensor(table["label"].cast(pl.Enum(classes)).to_physical()).long()


def count_by_domain(labels: Tensor, is_source: Tensor, class_count: int) -> Tensor:
    """Return the images per class [2, C], the target domain first."""
    labels_by_domain = labels[~is_source], labels[is_source]
    return torch.stack([subset.bincount(minlength=class_count) for subset in labels_by_domain])


def extract_captions(table: pl.DataFrame) -> list[Caption]:
    return [Caption(*row) for row in table.select("title", "ingredients").rows()]
