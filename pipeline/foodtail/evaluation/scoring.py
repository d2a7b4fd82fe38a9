"""Scoring a classifier on one split, and the digest that identifies the split's content."""

from dataclasses import replace

import polars as pl

from foodtail.evaluation.metrics import ClassificationResult
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.models.provenance import compute_short_digest


def score_classifier(classifier: Classifier, dataset: SplitDataset) -> ClassificationResult:
    result = ClassificationResult.from_logits(predict_dataset(classifier, dataset), dataset.labels)
    if (threshold := classifier.config.get_confidence_threshold()) is None:
        return result
    return replace(result, is_sure=predict_dataset(classifier, dataset, "confidence") >= threshold)


def compute_data_digest(images: pl.DataFrame) -> str:
    """Hash each image's content, label, split and domain. Paths and row order have no effect."""
    rows = images.select(pl.col("digest", "label", "split", "domain").cast(pl.String))
    return compute_short_digest(rows.sort(pl.all()).rows())
