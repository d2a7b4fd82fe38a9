"""Cross-validated fitting of the prototypes, with probable label errors down-weighted."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import polars as pl
import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.evaluation.prototypes.calibration import (
    DEFAULT_WEIGHTS,
    compute_mismatch_scores,
    fit_term_weights,
)
from foodtail.evaluation.prototypes.similarity import (
    ClassMeans,
    NameSimilarity,
    compute_center,
)
from foodtail.models.feature_table import as_tensor, encode_labels
from foodtail.training.batches import create_table_batch
from foodtail.training.probe.folds import FOLD_COUNT, Folds

MAX_FIT_IMAGES = 20_000  # above this, the largest classes are subsampled
MAX_CALIBRATION_IMAGES = 2000
BATCH_SIZE = 2048
REWEIGHTING_ROUNDS = 2
HALF_WEIGHT_MISMATCH = -1  # the mismatch score at which an image has half the weight
TOP_COUNT = 3


@dataclass(frozen=True)
class PrototypeClassifier:
    """Scores rows of the feature table, each by prototypes that were fitted without it."""

    classes: list[str]
    names: NameSimilarity
    center: Tensor  # [D]
    class_means: list[ClassMeans]  # one without each fold, and last one with every fold
    folds: pl.DataFrame  # the `digest` and `fold` of each image that was fitted
    term_weights: Tensor = DEFAULT_WEIGHTS

    @classmethod
    def fit(
        cls, train: pl.DataFrame, classes: list[str], class_embeddings: Tensor | None
    ) -> PrototypeClassifier:
        """Fit on `train`. The first image weights come from the class names alone."""
        train = subsample_largest_classes(train.unique(["digest", "label"], maintain_order=True))
        features, labels = _normalize_features(train), encode_labels(train, classes)
        if class_embeddings is None:
            class_embeddings = torch.zeros(len(classes), features.shape[1])
        names = NameSimilarity.fit(features, labels, class_embeddings)
        folds = Folds(train, create_table_batch(train, classes), 0, len(train)).fold_indices.cpu()
        fold_table = train.select("digest", fold=folds.numpy()).unique("digest", keep="first")
        center = compute_center(features, labels, len(classes))
        embeddings = F.normalize(features - center)

        def fit_weighted(image_weights: Tensor) -> PrototypeClassifier:
            means = [
                ClassMeans.fit(embeddings, labels, image_weights * (folds != fold), len(classes))
                for fold in range(FOLD_COUNT + 1)
            ]
            return cls(classes, names, center, means, fold_table).calibrate(train)

        classifier = fit_weighted(torch.zeros(len(train)))
        for _ in range(REWEIGHTING_ROUNDS):
            classifier = fit_weighted(classifier._compute_image_weights(train))
        return classifier

    def calibrate(self, images: pl.DataFrame) -> PrototypeClassifier:
        """Return a copy with term weights fitted to the labeled `images`."""
        sample = images[images["digest"].arg_sort()[:MAX_CALIBRATION_IMAGES]]
        labels = encode_labels(sample, self.classes)
        weights = fit_term_weights(self._compute_terms(sample), labels, self.term_weights)
        return replace(self, term_weights=weights)

    def compute_logits(self, images: pl.DataFrame) -> Tensor:
        """Return each class's log likelihood ratio [N, C] against "no class"."""
        return torch.cat([logits for _, logits in self.iterate_logits(images)])

    def iterate_logits(self, images: pl.DataFrame) -> Iterator[tuple[pl.DataFrame, Tensor]]:
        """Yield batches of `images` with their logits, so that memory stays bounded."""
        for batch in images.iter_slices(BATCH_SIZE):
            yield batch, self._compute_terms(batch) @ self.term_weights

    def embed_images(self, images: pl.DataFrame) -> Tensor:
        """Return centered unit vectors [N, D]."""
        return F.normalize(_normalize_features(images) - self.center)

    def describe_predictions(self, probabilities: Tensor) -> pl.DataFrame:
        """Return `predicted`, `probability` and `top`, for [N, C + 1] with "no class" last."""
        values, indices = probabilities[:, :-1].topk(min(TOP_COUNT, len(self.classes)))
        entries = pl.DataFrame(
            {
                "label": pl.Series(self.classes).gather(indices.flatten().numpy()),
                "probability": values.flatten().double().numpy().round(3),
            }
        )
        top = entries.to_struct("top").reshape(tuple(indices.shape)).arr.to_list()
        first = top.list.first().struct.unnest().rename({"label": "predicted"})
        return first.with_columns(top)

    def _compute_terms(self, images: pl.DataFrame) -> Tensor:
        """Return the terms [N, C, 4] whose weighted sum is each class's logit.

        They are a constant, the name's similarity, the mean's reliability, and the product of the
        mean's reliability and similarity.
        """
        folds = images.select("digest").join(self.folds, "digest", "left", maintain_order="left")
        fold_indices = as_tensor(folds["fold"].fill_null(FOLD_COUNT))
        embeddings = self.embed_images(images)
        terms = torch.ones(len(images), len(self.classes), len(self.term_weights))
        terms[..., 1] = F.linear(_normalize_features(images), *self.names)
        for fold, (means, reliabilities) in enumerate(self.class_means):
            mask = fold_indices == fold
            terms[mask, :, 2] = reliabilities
            terms[mask, :, 3] = reliabilities * (embeddings[mask] @ means.T)
        return terms

    def _compute_image_weights(self, train: pl.DataFrame) -> Tensor:
        """Return weights [N] relative to each class's median, as its name may be misleading."""
        scores = torch.cat(
            [
                compute_mismatch_scores(logits, encode_labels(batch, self.classes)).logsumexp(1)
                for batch, logits in self.iterate_logits(train)
            ]
        )
        table = train.select("label", weight=(HALF_WEIGHT_MISMATCH - scores).sigmoid().numpy())
        weight = pl.col("weight") + 1e-6
        relative_weight = (weight / weight.median().over("label")).clip(upper_bound=1)
        return as_tensor(table.select(relative_weight).to_series())


def _normalize_features(images: pl.DataFrame) -> Tensor:
    return F.normalize(as_tensor(images["feature"]).float())


def subsample_largest_classes(train: pl.DataFrame) -> pl.DataFrame:
    """Return up to MAX_FIT_IMAGES rows, taking from each class in turn."""
    ranks = train.select(pl.col("digest").rank("ordinal").over("label"), "label")
    order = ranks.select(pl.arg_sort_by("digest", "label")).to_series()
    return train[order[:MAX_FIT_IMAGES].sort()]
