"""Classification metrics and their confidence intervals."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from foodtail.evaluation.intervals import estimate_accuracy, estimate_accuracy_gain
from foodtail.evaluation.metrics import ClassificationResult


def test_compute_metrics_matches_closed_form():
    logits = torch.tensor([7.0, 6, 5, 4, 3, 2, 1]).expand(5, -1)  # ranks class 0, then 1, ...
    result = ClassificationResult.from_logits(logits, torch.tensor([0, 0, 0, 4, 5]))
    actual = result.compute_metrics(["head", "medium", "tail", "tail", "head", "tail", "tail"])
    expected = {
        "top1": 0.6,
        "top5": 0.8,
        "balanced": 1 / 3,
        "head": 0.5,
        "tail": 0,
        "log_loss": math.log(sum(math.exp(n) for n in range(1, 8))) - (7 + 3 + 2) / 3,
        "calibration_error": 1 / sum(math.exp(-n) for n in range(7)) - 1 / 3,
    }
    assert actual == pytest.approx(expected, abs=1e-5)


def test_precision_and_sure_metrics_match_hand_counts():
    result = ClassificationResult.from_logits(
        torch.eye(3)[[0, 0, 0, 1]], torch.tensor([0, 0, 2, 1])
    )
    assert result.class_precision.tolist() == pytest.approx([2 / 3, 1, math.nan], nan_ok=True)
    actual = replace(result, is_sure=torch.tensor([0, 1, 1, 1]) > 0).compute_metrics(["tail"] * 3)
    assert (actual["sure_coverage"], actual["sure_top1"]) == pytest.approx((0.75, 2 / 3))
    actual = replace(result, is_sure=torch.zeros(4) > 0).compute_metrics(["tail"] * 3)
    assert (actual["sure_coverage"], actual.get("sure_top1")) == (0, None)


def test_estimate_accuracy_matches_wilson_interval():
    actual = estimate_accuracy(np.arange(10) < 8, np.ones(10))
    assert actual == pytest.approx((0.8, 0.490, 0.943), abs=1e-3)


def test_intervals_keep_coverage_with_imbalanced_classes():
    rng = np.random.default_rng(0)
    class_sizes, class_accuracy = np.array([60, 20, 8, 3, 2, 1, 1, 1]), np.linspace(0.95, 0.5, 8)
    weights = np.repeat(1 / class_sizes, class_sizes)
    probabilities = np.repeat(class_accuracy, class_sizes)
    true_accuracy, true_gain = class_accuracy.mean(), 0.1
    is_covered = []
    for _ in range(2000):
        is_correct, is_baseline_correct = (
            rng.random(len(probabilities)) < probabilities - offset for offset in (0, true_gain)
        )
        accuracy = estimate_accuracy(is_correct, weights)
        gain = estimate_accuracy_gain(is_correct, is_baseline_correct, weights)
        is_covered.append(
            [accuracy.low <= true_accuracy <= accuracy.high, gain.low <= true_gain <= gain.high]
        )
    assert np.mean(is_covered, axis=0).min() > 0.92
