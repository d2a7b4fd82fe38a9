import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foodtail.evaluation.open_set import compute_open_set_metrics

CLASSES, GROUPS = "abc", ["head", "head", "tail"]


@given(st.lists(st.tuples(st.sampled_from("abcxy"), st.sampled_from(CLASSES)), min_size=1))
def test_compute_open_set_metrics_matches_direct_counts(pairs):
    labels = [label for label, _ in pairs]
    logits = torch.eye(3)[[CLASSES.index(predicted) for _, predicted in pairs]]
    actual = compute_open_set_metrics(logits, labels, CLASSES, GROUPS)
    json.dumps(actual, allow_nan=False)
    recalls = {label: pairs.count((label, label)) / labels.count(label) for label in labels}
    correct_count = sum(label == predicted for label, predicted in pairs)
    known_count = sum(label in CLASSES for label in labels)
    expected = {
        "top1": correct_count / len(pairs),
        "top5": known_count / len(pairs),
        "balanced": sum(recalls.values()) / len(recalls),
        "photos": len(pairs),
    }
    assert {key: actual[key] for key in expected} == pytest.approx(expected, abs=2e-6)
    assert actual["classes"] == pytest.approx(recalls, abs=1e-6)
    known_top1 = round(correct_count / known_count, 6) if known_count else None
    assert actual["known_classes"]["top1"] == known_top1
