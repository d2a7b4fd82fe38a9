"""Hyperparameter tuning and calibration of the linear probe by cross-validation.

After each fold is fitted, two factors are fitted on the out-of-fold logits: one on the zero-shot
term and one on the learned term. They replace a search over the name scale, the penalty and the
temperature, at the cost of one fit per fold.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from foodtail.models.heads import NameAnchoredHead
from foodtail.training.probe.fit import fit_probe
from foodtail.training.probe.folds import Folds, OutOfFoldLogits
from foodtail.training.probe.label_errors import LabelErrorScores
from foodtail.training.probe.objective import ProbeSettings

DEFAULT_LOGIT_SCALES = (2.2, 1.3)  # the prior, which dominates when images are few
LABEL_NOISE_RATE = 0.1  # assumed among the held-out images
REDUCED_WEB_WEIGHT = 0.2
WEB_WEIGHT_MARGIN = 2  # standard errors by which the reduced weight must lower the loss


class Calibration(NamedTuple):
    logit_scales: tuple[float, float]
    losses: Tensor  # per representative image, weighted so that the sum is the mean over classes
    mislabeled_indices: Tensor  # training images with probable label errors
    out_of_fold: OutOfFoldLogits | None = None

    def compute_logits(self, logit_terms: Tensor) -> Tensor:
        """Return the calibrated logits from the zero-shot and the learned terms [2, N, C]."""
        return self.logit_scales[0] * logit_terms[0] + self.logit_scales[1] * logit_terms[1]

    def is_better_than(self, other: Calibration, standard_errors: float) -> bool:
        """Return whether the loss is lower than `other`'s by more than `standard_errors`."""
        gains = other.losses - self.losses
        return len(gains) > 1 and bool(
            gains.sum() > standard_errors * gains.std() * len(gains) ** 0.5
        )


UNTUNED = Calibration((1, 1), torch.zeros(0), torch.zeros(0).long())


def tune_probe(
    folds: Folds, class_embeddings: Tensor, settings: ProbeSettings
) -> tuple[ProbeSettings, Calibration]:
    """Return the best settings and their calibration, trying name_scale=0 and a low web_weight."""
    if not folds.has_splits:
        return settings, UNTUNED._replace(logit_scales=DEFAULT_LOGIT_SCALES)
    out_of_fold = cross_validate(folds, class_embeddings, settings)
    best = settings, calibrate_probe(out_of_fold)
    zero_shot_correct, total_correct = (
        (logits.argmax(1) == out_of_fold.labels).sum()
        for logits in (out_of_fold.logit_terms[0], out_of_fold.logit_terms.sum(0))
    )
    trials = []  # overrides, and the standard errors by which each must lower the loss
    if class_embeddings.any() and zero_shot_correct < total_correct / 2:
        trials.append(({"name_scale": 0.0}, 0))
    if folds.images.is_source.any():
        trials.append(({"web_weight": REDUCED_WEB_WEIGHT}, WEB_WEIGHT_MARGIN))
    for overrides, margin in trials:
        candidate = best[0]._replace(**overrides)
        calibration = calibrate_probe(cross_validate(folds, class_embeddings, candidate))
        if calibration.is_better_than(best[1], margin):
            best = candidate, calibration
    return best


def cross_validate(
    folds: Folds, class_embeddings: Tensor, settings: ProbeSettings
) -> OutOfFoldLogits:
    def fit_heads(_fold_index: int, train_indices: Tensor) -> list[NameAnchoredHead]:
        return [fit_probe(folds.images.select(train_indices), class_embeddings, settings)]

    return folds.compute_out_of_fold_logits(fit_heads)[0]


def calibrate_probe(out_of_fold: OutOfFoldLogits) -> Calibration:
    """Fit the logit scales by class-balanced likelihood, and find probable label errors."""
    mask = out_of_fold.is_representative
    logit_terms, labels = out_of_fold.logit_terms[:, mask], out_of_fold.labels[mask]
    weights = 1 / labels.bincount()[labels]
    weights /= weights.sum()
    default_scales = torch.tensor(DEFAULT_LOGIT_SCALES)
    log_factors = torch.zeros(2, requires_grad=True)  # logarithmic, to keep the scales positive
    log_noise_floor = torch.tensor(math.log(LABEL_NOISE_RATE / logit_terms.shape[2]))
    optimizer = torch.optim.LBFGS([log_factors], max_iter=30, line_search_fn="strong_wolfe")

    def compute_losses() -> Tensor:
        scales = default_scales * log_factors.clamp(max=5).exp()
        logits = torch.einsum("p,pnc->nc", scales, logit_terms)
        log_likelihoods = logits.log_softmax(1).gather(1, labels[:, None])[:, 0]
        return -weights * torch.logaddexp(log_likelihoods, log_noise_floor)

    def evaluate_objective() -> Tensor:
        optimizer.zero_grad()
        loss = (
            len(labels) * compute_losses().sum()
            + (default_scales * log_factors.clamp(max=5).expm1()).square().sum()
        )
        loss.backward()
        return loss.detach()

    optimizer.step(evaluate_objective)
    zero_shot_scale, learned_scale = (
        round(scale, 4) for scale in (default_scales * log_factors.exp()).tolist()
    )
    calibration = UNTUNED._replace(
        logit_scales=(zero_shot_scale, learned_scale),
        losses=compute_losses().detach(),
        out_of_fold=out_of_fold,
    )
    logits = calibration.compute_logits(out_of_fold.logit_terms)
    is_label_error = LabelErrorScores.from_logits(logits, out_of_fold.labels).is_label_error
    return calibration._replace(mislabeled_indices=out_of_fold.indices[is_label_error])
