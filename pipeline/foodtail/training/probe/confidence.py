"""Fitting of the probe's confidence score, and of its out-of-distribution threshold."""

from typing import NamedTuple

import torch
from torch import Tensor

from foodtail.models.heads import NameAnchoredHead
from foodtail.models.negative_labels import NegativeLabelScorer, NegativeLabelSpec
from foodtail.training.batches import Batch
from foodtail.training.probe.folds import Folds
from foodtail.training.probe.tuning import Calibration

REJECTED_PERCENT = 5  # of in-distribution images, at the default threshold
MIN_QUANTILE_SAMPLES = 20
NEGATIVE_LABEL_WEIGHT = 40  # logits per unit of cosine similarity
NEGATIVE_LABEL_MARGIN = 0.015  # cosine similarity


def fit_scorer(
    head: NameAnchoredHead, train: Batch, negative_embeddings: Tensor | None
) -> NegativeLabelScorer | None:
    """Allow each negative label the lead over a class's name that it has in the class's images.

    So a class's own name, a synonym or a more general term does not count against that class.
    """
    if negative_embeddings is None:
        return None
    features, labels, names = train.inputs, train.labels[:, 0], head.class_embeddings
    sizes = labels.bincount(minlength=len(names))[:, None]
    sums = torch.zeros_like(names).index_add_(0, labels, features)
    means = (sums / sizes).where(sizes > 0, features.mean(0))
    spec = NegativeLabelSpec(label_count=len(negative_embeddings), weight=NEGATIVE_LABEL_WEIGHT)
    scorer = NegativeLabelScorer(spec, *names.shape)
    scorer.embeddings = negative_embeddings.to(names)
    leads = means @ scorer.embeddings.T - (means * names).sum(1, keepdim=True)
    scorer.margins = (leads + NEGATIVE_LABEL_MARGIN).relu()
    return scorer


class ConfidenceCalibration(NamedTuple):
    """Defines the confidence score, and holds the percentiles 0 to 100 of its held-out values."""

    negative_embeddings: Tensor | None = None  # [V, D]; with None the score is the maximum logit
    percentiles: tuple[float, ...] = ()

    @property
    def threshold(self) -> float | None:
        return self.percentiles[REJECTED_PERCENT] if self.percentiles else None

    def compute_scores(
        self, head: NameAnchoredHead, train: Batch, logits: Tensor, features: Tensor
    ) -> Tensor:
        """Return the scores [N] of calibrated `logits` from a `head` that was fitted on `train`."""
        scorer = fit_scorer(head, train, self.negative_embeddings)
        return scorer(logits, features, head.class_embeddings) if scorer else logits.amax(1)


def calibrate_confidence(
    folds: Folds, calibration: Calibration, negative_embeddings: Tensor | None
) -> ConfidenceCalibration:
    """Score each held-out image with a head and a scorer that were fitted without it."""
    if (out_of_fold := calibration.out_of_fold) is None:
        return ConfidenceCalibration()
    confidence, splits = ConfidenceCalibration(negative_embeddings), list(folds.iterate_splits())
    logits = calibration.compute_logits(out_of_fold.logit_terms).to(folds.images.inputs.device)
    logits_by_fold = logits.split([len(val_indices) for _, val_indices in splits])
    scores_by_fold = [
        confidence.compute_scores(
            head, folds.images.select(train_indices), val_logits, folds.images.inputs[val_indices]
        )
        for head, val_logits, (train_indices, val_indices) in zip(
            out_of_fold.heads, logits_by_fold, splits, strict=True
        )
    ]
    scores, labels = torch.cat(scores_by_fold).cpu(), out_of_fold.labels
    if (mask := out_of_fold.is_representative).sum() >= MIN_QUANTILE_SAMPLES:
        scores, labels = scores[mask], labels[mask]
    return confidence._replace(percentiles=compute_balanced_percentiles(scores, labels))


def compute_balanced_percentiles(scores: Tensor, labels: Tensor) -> tuple[float, ...]:
    """Return the percentiles 0 to 100 of `scores` [N], with all classes weighted equally."""
    scores, order = scores.sort()
    cumulative_weights = (1 / labels.bincount()[labels].double())[order].cumsum(0)
    levels = torch.linspace(0, 1, 101, dtype=torch.float64) * cumulative_weights[-1]
    rejected_counts = torch.searchsorted(cumulative_weights, levels + 1e-9)
    # Too few images cannot estimate a low percentile, so subtract one standard deviation.
    margin = scores.std(correction=0) if len(scores) < MIN_QUANTILE_SAMPLES else 0
    percentiles = scores[(rejected_counts - 1).clamp(min=0)] - margin
    return tuple(round(percentile, 4) for percentile in percentiles.tolist())
