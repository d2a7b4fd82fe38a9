"""Cross-validation folds of the training images, and out-of-fold logits."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import polars as pl
import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.data.splits.seeding import hash_to_uniform
from foodtail.models.feature_table import as_tensor
from foodtail.models.heads import NameAnchoredHead
from foodtail.training.batches import Batch

FOLD_COUNT = 4
HELD_OUT_LIMIT = 4000  # more held-out images would not change the tuned values
DUPLICATE_COSINE = 0.9  # between centered features; marks the same or an adjacent frame


class OutOfFoldLogits(NamedTuple):
    indices: Tensor  # [N]
    labels: Tensor  # [N]
    logit_terms: Tensor  # [2, N, C]: the zero-shot and the learned logits
    is_representative: Tensor  # [N], whether the image is representative of inference inputs
    heads: Sequence[NameAnchoredHead] = ()  # by fold


class Folds:
    """Assigns stratified folds, with each group of related images in one fold.

    Once `held_out_limit` images have been held out, the remaining folds are skipped.
    """

    def __init__(
        self, table: pl.DataFrame, images: Batch, seed: int, held_out_limit: int = HELD_OUT_LIMIT
    ) -> None:
        hashes = {
            key: pl.Series(
                [item and hash_to_uniform(seed, "fold", item) for item in table[key]],
                dtype=pl.Float64,
            )
            for key in ("digest", "group")
        }
        hashed_table = table.select("label", "domain").with_columns(**hashes)
        rank_in_class = pl.col("digest").rank("dense").over("label", "domain")
        stratified_index = rank_in_class + pl.col("label").rank("dense")
        group_index = pl.col("group").rank("dense")
        fold = (pl.coalesce(group_index, stratified_index) % FOLD_COUNT).cast(pl.Int64)
        if held_out_limit < len(table):  # hold out only some of a large class's images
            quota = FOLD_COUNT * (1 + held_out_limit // table["label"].n_unique())
            max_group_count = FOLD_COUNT * (
                1 + held_out_limit * table["group"].n_unique() // len(table)
            )
            is_never_held_out = pl.coalesce(group_index > max_group_count, rank_in_class > quota)
            fold = pl.when(is_never_held_out).then(-1).otherwise(fold)
        self.images, self.held_out_limit = images, held_out_limit
        self.fold_indices = as_tensor(hashed_table.select(fold).to_series()).to(
            images.labels.device
        )

    def compute_out_of_fold_logits(
        self,
        fit_heads: Callable[[int, Tensor], list[NameAnchoredHead]],
        held_out_limit: int | None = None,
    ) -> list[OutOfFoldLogits]:
        """Return the logits of each head that `fit_heads(fold_index, train_indices)` returns."""
        splits = list(self.iterate_splits(held_out_limit))
        heads_by_fold, terms_by_fold = [], []
        for fold_index, (train_indices, val_indices) in enumerate(splits):
            heads = [head.to(val_indices.device) for head in fit_heads(fold_index, train_indices)]
            images = self.images.select(val_indices)
            with torch.no_grad():
                terms_by_fold.append(
                    [head.compute_logit_terms(images.inputs, images.captions) for head in heads]
                )
            heads_by_fold.append(heads)
        indices = torch.cat([val_indices for _, val_indices in splits])
        labels = self.images.labels[indices, 0].cpu()
        mask = torch.cat([self._find_representative_images(*split) for split in splits]).cpu()
        return [
            OutOfFoldLogits(indices.cpu(), labels, torch.cat(terms, dim=1).cpu(), mask, fold_heads)
            for terms, fold_heads in zip(
                zip(*terms_by_fold, strict=True), zip(*heads_by_fold, strict=True), strict=True
            )
        ]

    @property
    def has_splits(self) -> bool:
        return any(self.iterate_splits())

    def iterate_splits(self, held_out_limit: int | None = None) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield the indices of each fold's training images and of its held-out images."""
        held_out_count, held_out_limit = 0, held_out_limit or self.held_out_limit
        for fold_index in range(FOLD_COUNT):
            is_held_out = self.fold_indices == fold_index
            if is_held_out.any() and not is_held_out.all() and held_out_count < held_out_limit:
                held_out_count += int((is_held_out & ~self.images.is_source).sum())
                yield (~is_held_out).nonzero()[:, 0], is_held_out.nonzero()[:, 0]

    def _find_representative_images(self, train_indices: Tensor, val_indices: Tensor) -> Tensor:
        """Return a mask of the held-out images that are representative of inference inputs.

        It excludes web images, and any image whose class's training images are absent or include a
        near-duplicate of it.
        """
        features, labels = self.images.inputs, self.images.labels[:, 0]
        feature_mean, is_representative = features.mean(0), torch.zeros_like(self.images.is_source)
        class_count = int(labels.max()) + 1

        def group_by_class(indices: Tensor) -> tuple[Tensor, ...]:
            sizes = labels[indices].bincount(minlength=class_count).tolist()
            return indices[labels[indices].argsort(stable=True)].split(sizes)

        for class_train_indices, class_val_indices in zip(
            group_by_class(train_indices), group_by_class(val_indices), strict=True
        ):
            if len(class_train_indices) and len(class_val_indices):
                train_features = F.normalize(features[class_train_indices] - feature_mean).T
                for indices in class_val_indices.split(1024):
                    cosines = F.normalize(features[indices] - feature_mean) @ train_features
                    is_representative[indices] = cosines.amax(1) < DUPLICATE_COSINE
        return (is_representative & ~self.images.is_source)[val_indices]
