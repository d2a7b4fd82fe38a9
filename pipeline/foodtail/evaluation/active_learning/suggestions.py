"""Ranking of unlabeled images for labeling, with the images of one unknown dish clustered."""

import math

import polars as pl
import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.evaluation.active_learning.clusters import estimate_min_cosine, find_clusters
from foodtail.evaluation.active_learning.selection import (
    Candidates,
    compute_rarities,
    compute_values,
    select_batch,
)
from foodtail.evaluation.prototypes.classifier import PrototypeClassifier, subsample_largest_classes
from foodtail.models.feature_table import encode_labels

SHORTLIST_SIZE = 4000  # of images of a known class, and again of images of no class
KNOWN_ODDS = 10  # the prior odds that an unlabeled image is of some class
MAX_UNCERTAIN_PROBABILITY = 0.9
SCHEMA = pl.Schema(
    {
        "rank": pl.UInt32(),
        "path": pl.String(),
        "digest": pl.String(),
        "reason": pl.String(),
        "cluster": pl.UInt32(),
        "predicted": pl.String(),
        "probability": pl.Float64(),
        "top": pl.List(pl.Struct({"label": pl.String, "probability": pl.Float64})),
    }
)


def rank_unlabeled_images(
    labeled: pl.DataFrame,
    unlabeled: pl.DataFrame,
    classes: list[str],
    class_embeddings: Tensor | None,
    *,
    count: int,
) -> pl.DataFrame:
    """Return the best `count` suggestions for the feature table `unlabeled`, under SCHEMA.

    A suggestion is one image, or a cluster: consecutive rows of one rank, the most typical first.
    """
    if unlabeled.is_empty():
        return SCHEMA.to_frame()
    classifier = PrototypeClassifier.fit(labeled, classes, class_embeddings)
    class_sizes = encode_labels(labeled, classes).bincount(minlength=len(classes)).float()
    images = _shortlist_images(unlabeled, classifier, class_sizes)
    probabilities = _compute_probabilities(classifier.compute_logits(images), class_sizes)
    embeddings = classifier.embed_images(images)

    references = subsample_largest_classes(labeled)
    reference_embeddings = classifier.embed_images(references)
    min_cosine = estimate_min_cosine(reference_embeddings, encode_labels(references, classes))
    members = _group_candidates(embeddings, probabilities.argmax(1) == len(classes), min_cosine)
    first_indices = [indices[0] for indices in members]
    candidates = Candidates(
        probabilities[first_indices],
        embeddings[first_indices],
        _compute_max_cosines(embeddings[first_indices], reference_embeddings),
        weights=torch.tensor([math.sqrt(len(indices)) for indices in members]),
    )
    selected = [members[index] for index in select_batch(candidates, class_sizes, count)]

    indices = [index for indices in selected for index in indices]
    ranks = [rank for rank, indices in enumerate(selected, 1) for _ in indices]
    return (
        images.select("path", "digest")[indices]
        .with_columns(
            *classifier.describe_predictions(probabilities[indices]),
            rank=pl.Series(ranks),
            reason=_describe_reasons(probabilities[indices], class_sizes),
        )
        .with_columns(cluster=pl.when(pl.len().over("rank") > 1).then("rank").rank("dense"))
        .select(SCHEMA.names())
        .cast(SCHEMA)
    )


def _compute_probabilities(logits: Tensor, class_sizes: Tensor) -> Tensor:
    """Return probabilities [N, C + 1], for a pool that is less imbalanced than `class_sizes`."""
    class_prior = F.normalize((class_sizes + 1).sqrt(), p=1, dim=0)
    return F.pad(logits + (KNOWN_ODDS * class_prior).log(), (0, 1)).softmax(1)


def _shortlist_images(
    images: pl.DataFrame, classifier: PrototypeClassifier, class_sizes: Tensor
) -> pl.DataFrame:
    """Bound the cost of selection, with the most valuable images of every predicted class."""
    if len(images) <= SHORTLIST_SIZE:
        return images
    rarities, scores = compute_rarities(class_sizes, class_sizes.min()), []
    for _, logits in classifier.iterate_logits(images):
        probabilities = _compute_probabilities(logits, class_sizes)
        values, predictions = compute_values(probabilities, rarities), probabilities.argmax(1)
        scores.append(pl.DataFrame({"value": values.numpy(), "predicted": predictions.numpy()}))
    is_unknown = pl.col("predicted") == len(class_sizes)
    value_rank = pl.col("value").rank("ordinal", descending=True).over("predicted")
    # The least familiar images may all be of one kind, so those of no class are taken at random.
    priority = pl.when(is_unknown).then(images["digest"].rank()).otherwise(value_rank)
    priorities = pl.concat(scores).with_columns(priority=priority)
    is_kept = pl.col("priority").rank("ordinal").over(is_unknown) <= SHORTLIST_SIZE
    return images.filter(priorities.select(is_kept).to_series())


def _group_candidates(embeddings: Tensor, is_unknown: Tensor, min_cosine: float) -> list[list[int]]:
    """Return the indices of each cluster of unknown images, and of each other image alone."""
    unknown_indices = is_unknown.nonzero()[:, 0]
    clusters = [
        unknown_indices[indices].tolist()
        for indices in find_clusters(embeddings[is_unknown], min_cosine)
    ]
    clustered = {index for cluster in clusters for index in cluster}
    return clusters + [[index] for index in range(len(embeddings)) if index not in clustered]


def _compute_max_cosines(embeddings: Tensor, references: Tensor) -> Tensor:
    return torch.cat([(batch @ references.T).amax(1) for batch in embeddings.split(512)])


def _describe_reasons(probabilities: Tensor, class_sizes: Tensor) -> pl.Series:
    confidences, predictions = probabilities.max(1)
    is_rare = F.pad(class_sizes < class_sizes.mean(), (0, 1))[predictions]
    table = pl.DataFrame(
        {
            "unknown_dish": (predictions == len(class_sizes)).numpy(),
            "rare_class": is_rare.numpy(),
            "uncertain": (confidences < MAX_UNCERTAIN_PROBABILITY).numpy(),
        }
    )
    reasons = (pl.when(name).then(pl.lit(name)) for name in table.columns)
    return table.select(pl.coalesce(*reasons, pl.lit("diverse"))).to_series()
