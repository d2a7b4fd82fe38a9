"""Accuracy (overall, per class and per group), precision, log loss and calibration error."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from foodtail.data.splits.class_groups import GROUPS

CONFIDENCE_BIN_COUNT = 15


@dataclass(frozen=True)
class ClassificationResult:
    """Holds one model's per-image results on a dataset."""

    labels: Tensor  # [N]
    top_indices: Tensor  # [N, min(5, C)], class indices in descending order of probability
    top_probabilities: Tensor  # of `top_indices`
    losses: Tensor  # [N]
    class_sizes: Tensor  # [C]
    is_sure: Tensor | None = None  # [N]; None for a model without a confidence threshold

    @classmethod
    def from_logits(cls, logits: Tensor, labels: Tensor) -> ClassificationResult:
        class_count = logits.shape[1]
        top_indices = logits.topk(min(5, class_count)).indices
        losses = F.cross_entropy(logits, labels, reduction="none")
        top_probabilities = logits.softmax(1).gather(1, top_indices)
        class_sizes = labels.bincount(minlength=class_count)
        return cls(labels, top_indices, top_probabilities, losses, class_sizes)

    @property
    def confidence(self) -> Tensor:
        """Return the top-1 probabilities [N]."""
        return self.top_probabilities[:, 0]

    @property
    def predicted_labels(self) -> Tensor:
        """Return the top-1 class indices [N]."""
        return self.top_indices[:, 0]

    @property
    def is_correct_at_rank(self) -> Tensor:
        """Return a mask [N, min(5, C)] of the rank at which each image's label was predicted."""
        return self.top_indices == self.labels[:, None]

    @property
    def class_accuracy(self) -> Tensor:
        """Return the top-1 accuracy per class [C], NaN for a class without images."""
        return self._average_by_class(self.predicted_labels == self.labels)

    @property
    def class_precision(self) -> Tensor:
        """Return the precision per class [C], NaN for a class that is never predicted."""
        predictions, class_count = self.predicted_labels, len(self.class_sizes)
        correct_counts = predictions.bincount((predictions == self.labels).double(), class_count)
        return correct_counts / predictions.bincount(minlength=class_count)

    @property
    def calibration_error(self) -> Tensor:
        """Return the expected calibration error, with all classes weighted equally."""
        weights = 1 / self.class_sizes[self.labels].double()
        residuals = (self.predicted_labels == self.labels).double() - self.confidence
        bins = (self.confidence * CONFIDENCE_BIN_COUNT).long().clamp(max=CONFIDENCE_BIN_COUNT - 1)
        return bins.bincount(weights * residuals).abs().sum() / weights.sum()

    def compute_metrics(self, groups: Sequence[str]) -> dict[str, float]:
        """Return the metrics, with accuracies as fractions. `groups` names each class's group.

        A group's metric is its mean per-class top-1, and is omitted if the group has no image.
        """
        is_correct = self.is_correct_at_rank.double()
        class_accuracy = self.class_accuracy
        metrics = {
            "top1": is_correct[:, 0].mean(),
            "top5": is_correct.sum(1).mean(),
            "balanced": class_accuracy.nanmean(),
            **{
                name: class_accuracy[torch.tensor([group == name for group in groups])].nanmean()
                for name in GROUPS
            },
            "log_loss": self._average_by_class(self.losses).nanmean(),
            "calibration_error": self.calibration_error,
        }
        if self.is_sure is not None:
            metrics["sure_coverage"] = self.is_sure.double().mean()
            metrics["sure_top1"] = is_correct[self.is_sure, 0].mean()
        return {key: round(value.item(), 6) for key, value in metrics.items() if not value.isnan()}

    def _average_by_class(self, values: Tensor) -> Tensor:
        return self.labels.bincount(values.double(), len(self.class_sizes)) / self.class_sizes
