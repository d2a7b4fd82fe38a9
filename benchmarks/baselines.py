"""Baseline classifiers on frozen features.

Each takes the training folds and the class embeddings [C, D], and returns a function that maps
features [N, D] to logits [N, C].
"""

from collections.abc import Callable, Sequence

import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from torch.nn import functional as F

from foodtail.evaluation.metrics import ClassificationResult
from foodtail.training.probe.folds import FOLD_COUNT, Folds

type Predictor = Callable[[Tensor], Tensor]

LOGIT_SCALE = 100
CLAP_STEP_COUNT = 300


def create_zero_shot(folds: Folds, class_embeddings: Tensor) -> Predictor:
    return lambda features: LOGIT_SCALE * features @ class_embeddings.T


def fit_logistic_regression(folds: Folds, class_embeddings: Tensor) -> Predictor:
    def fit_candidates(features: Tensor, labels: Tensor) -> list[Predictor]:
        return [fit_model(features, labels, alpha) for alpha in (1, 0.1, 0.01, 0.001)]

    def fit_model(features: Tensor, labels: Tensor, alpha: float) -> Predictor:
        model = LogisticRegression(alpha=alpha, class_weight="balanced", max_iter=500)
        model.fit(features.numpy(), labels.numpy())

        def predict_logits(inputs: Tensor) -> Tensor:
            logits = torch.full((len(inputs), len(class_embeddings)), -100.0)
            log_probabilities = model.predict_log_proba(inputs.numpy())
            logits[:, model.classes_] = torch.from_numpy(log_probabilities).float()
            return logits

        return predict_logits

    return _select_by_cross_validation(fit_candidates, folds)


def fit_gda(folds: Folds, class_embeddings: Tensor) -> Predictor:
    """Add Gaussian discriminant analysis to the zero-shot logits (Wang Z. et al. 2024)."""

    def fit_candidates(features: Tensor, labels: Tensor) -> list[Predictor]:
        counts = labels.bincount(minlength=len(class_embeddings))[:, None]
        dimension = features.shape[1]
        sums = torch.zeros_like(class_embeddings).index_add(0, labels, features)
        means = (sums / counts.clamp(min=1)).where(counts > 0, features.mean(0))
        covariance = (features - means[labels]).T.cov()
        regularized = (len(labels) - 1) * covariance + covariance.trace() * torch.eye(dimension)
        weight = dimension * means @ regularized.inverse()
        bias = -(weight * means).sum(1) / 2

        def create_predictor(alpha: float) -> Predictor:
            combined_weight = LOGIT_SCALE * class_embeddings + alpha * weight
            return lambda inputs: inputs @ combined_weight.T + alpha * bias

        return [create_predictor(alpha) for alpha in (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)]

    return _select_by_cross_validation(fit_candidates, folds)


def fit_clap(folds: Folds, class_embeddings: Tensor) -> Predictor:
    """Fit CLAP (Silva-Rodríguez et al. 2024) with balanced softmax. It has no hyperparameter."""
    features, labels = folds.images.inputs, folds.images.labels[:, 0]
    counts = labels.bincount(minlength=len(class_embeddings))
    probabilities = (LOGIT_SCALE * features @ class_embeddings.T).softmax(1)
    label_probabilities = probabilities.gather(1, labels[:, None])[:, 0]
    penalty_weights = labels.bincount(label_probabilities, len(counts)) / counts.clamp(min=1)
    weight = class_embeddings.clone().requires_grad_()
    optimizer = torch.optim.SGD([weight], 0.1, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, CLAP_STEP_COUNT)
    for _ in range(CLAP_STEP_COUNT):
        optimizer.zero_grad()
        logits = LOGIT_SCALE * features @ F.normalize(weight).T
        loss = F.cross_entropy(logits + counts.log(), labels)
        penalty = (penalty_weights * (weight - class_embeddings).square().sum(1)).mean()
        (loss + penalty).backward()
        optimizer.step()
        scheduler.step()
    return lambda inputs: LOGIT_SCALE * inputs @ F.normalize(weight.detach()).T


def _select_by_cross_validation(
    fit_candidates: Callable[[Tensor, Tensor], Sequence[Predictor]], folds: Folds
) -> Predictor:
    """Return the candidate with the best mean per-class top-1 on the folds that `fast` uses."""
    features, labels = folds.images.inputs, folds.images.labels[:, 0]
    fold_logits, fold_labels = [], []
    for fold_index in range(FOLD_COUNT):
        is_train = folds.fold_indices != fold_index
        is_evaluated = ~is_train & ~folds.images.is_source & torch.isin(labels, labels[is_train])
        candidates = fit_candidates(features[is_train], labels[is_train])
        fold_logits.append(torch.stack([predict(features[is_evaluated]) for predict in candidates]))
        fold_labels.append(labels[is_evaluated])
    accuracies = [
        ClassificationResult.from_logits(logits, torch.cat(fold_labels)).class_accuracy.nanmean()
        for logits in torch.cat(fold_logits, 1)
    ]
    return fit_candidates(features, labels)[int(torch.stack(accuracies).argmax())]


BASELINES = {
    "zero-shot": create_zero_shot,
    "logistic regression": fit_logistic_regression,
    "GDA": fit_gda,
    "CLAP": fit_clap,
}
