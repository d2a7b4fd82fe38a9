"""Metrics on a set that may contain classes that the model lacks."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from foodtail.evaluation.metrics import ClassificationResult


def compute_open_set_metrics(
    logits: Tensor, labels: Sequence[str], classes: Sequence[str], groups: Sequence[str]
) -> dict[str, Any]:
    """Evaluate `logits` [N, C]. A label outside `classes` is an error in top1, top5 and balanced.

    The other metrics cover the known classes only, and are None if no image has one.
    """
    class_indices = {name: index for index, name in enumerate(classes)}
    unknown_counts = Counter(sorted(label for label in labels if label not in class_indices))
    targets = torch.tensor([class_indices.get(label, -1) for label in labels])
    is_known = targets >= 0
    known_count = len(labels) - unknown_counts.total()
    metrics: dict[str, Any] = dict.fromkeys(
        ("top1", "top5", "balanced", "log_loss", "calibration_error")
    )
    class_accuracy = {}
    if known_count:
        result = ClassificationResult.from_logits(logits[is_known], targets[is_known])
        metrics = result.compute_metrics(groups)
        rows = zip(classes, result.class_accuracy.tolist(), result.class_sizes, strict=True)
        class_accuracy = {name: round(accuracy, 6) for name, accuracy, size in rows if size}
    known_fractions = {
        "top1": known_count / len(labels),
        "top5": known_count / len(labels),
        "balanced": len(class_accuracy) / (len(class_accuracy) + len(unknown_counts)),
    }
    return {
        **metrics,
        **{
            key: round((metrics[key] or 0) * fraction, 6)
            for key, fraction in known_fractions.items()
        },
        "photos": len(labels),
        "classes": class_accuracy | dict.fromkeys(unknown_counts, 0.0),
        "known_classes": {key: metrics[key] for key in known_fractions} | {"photos": known_count},
        "unknown_classes": dict(unknown_counts),
    }
