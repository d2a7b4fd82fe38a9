"""Pseudo-labeling of unlabeled images, for self-training."""

import polars as pl
import torch

from foodtail.models.feature_table import as_tensor
from foodtail.models.heads import NameAnchoredHead
from foodtail.training.batches import Batch
from foodtail.training.probe.confidence import ConfidenceCalibration
from foodtail.training.probe.tuning import Calibration

MIN_PROBABILITY = 0.5


@torch.no_grad()
def assign_pseudo_labels(
    unlabeled: pl.DataFrame,
    classes: list[str],
    *,
    head: NameAnchoredHead,
    train: Batch,
    calibration: Calibration,
    confidence: ConfidenceCalibration,
) -> pl.DataFrame:
    """Label the in-distribution rows whose top-1 probability is above MIN_PROBABILITY.

    `head` was fitted on `train`.
    """
    features = as_tensor(unlabeled["feature"]).to(train.inputs)
    captions = None if train.captions is None else as_tensor(unlabeled["caption"]).to(features)
    logits = calibration.compute_logits(head.compute_logit_terms(features, captions))
    probabilities, predictions = logits.softmax(1).max(1)
    is_kept = probabilities > MIN_PROBABILITY
    if confidence.threshold is not None:
        is_kept &= confidence.compute_scores(head, train, logits, features) >= confidence.threshold
    labels = pl.Series(classes).gather(predictions.cpu().numpy())
    return unlabeled.with_columns(label=labels).filter(is_kept.cpu().numpy())
