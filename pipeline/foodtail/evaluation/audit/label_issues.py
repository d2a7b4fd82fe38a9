"""Detection of label errors and off-topic images, from out-of-sample likelihood ratios."""

import math
from typing import Any

import polars as pl
from torch import Tensor
from torch.nn import functional as F

from foodtail.evaluation.prototypes.calibration import compute_mismatch_scores
from foodtail.evaluation.prototypes.classifier import PrototypeClassifier
from foodtail.models.feature_table import encode_labels

# Scores are log likelihood ratios against the given label.
MIN_ISSUE_SCORE = 3.3  # even posterior odds, if about 4% of the images have each kind of issue
MAX_CLASS_QUARTILE = 1.0
OFF_TOPIC_MARGIN = 0.5  # by which "no class" must exceed the other classes
ENTRY_COLUMNS = ("path", "digest", "label", "split", "^(title|ingredients)$")


def find_label_issues(
    images: pl.DataFrame, classes: list[str], class_embeddings: Tensor | None
) -> dict[str, list[dict[str, Any]]]:
    """Return two disjoint lists under the keys of data/audit.json, by descending score."""
    issues = (
        score_labels(images, classes, class_embeddings)
        .filter(pl.col("score") > MIN_ISSUE_SCORE)
        .sort("score", descending=True, maintain_order=True)
    )
    return {
        key: issues.filter(is_off_topic=is_off_topic).drop("score", "is_off_topic").to_dicts()
        for key, is_off_topic in (("wrong_labels", False), ("off_topic", True))
    }


def score_labels(
    images: pl.DataFrame, classes: list[str], class_embeddings: Tensor | None
) -> pl.DataFrame:
    """Return each labeled image's predictions, `score` and `is_off_topic`, in no fixed order."""
    classifier = PrototypeClassifier.fit(images.filter(split="train"), classes, class_embeddings)
    # Web images and test images may be farther from the prototypes without being mislabeled.
    scored = pl.concat(
        _score_batch(classifier, batch, logits)
        for subset in images.partition_by("split", "domain")
        for batch, logits in classifier.calibrate(subset).iterate_logits(subset)
    )
    # If even a class's best images mismatch, the cause is its name or its lack of images.
    class_quartile = pl.col("score").quantile(0.25, "lower").over("label")
    return scored.with_columns(pl.col("score") - (class_quartile - MAX_CLASS_QUARTILE).clip(0))


def _score_batch(
    classifier: PrototypeClassifier, images: pl.DataFrame, logits: Tensor
) -> pl.DataFrame:
    labels = encode_labels(images, classifier.classes)
    scores = compute_mismatch_scores(logits, labels)
    other_class_scores, no_class_scores = scores.T
    is_off_topic = no_class_scores > other_class_scores + OFF_TOPIC_MARGIN
    probabilities = F.pad(logits - math.log(logits.shape[1]), (0, 1)).softmax(1)
    return images.select(ENTRY_COLUMNS).with_columns(
        *classifier.describe_predictions(probabilities),
        score=scores.logsumexp(1).numpy(),
        is_off_topic=(is_off_topic | (logits.argmax(1) == labels)).numpy(),
    )
