"""The metrics of the out-of-distribution benchmark."""

from types import SimpleNamespace

import out_of_distribution
import polars as pl
import pytest
import torch
from helpers import edit_params, run_stages

from foodtail.config.params_file import load_params
from foodtail.stages import feature_files, paths
from foodtail.training.probe import phase1
from foodtail.training.probe.negative_vocabulary import list_negative_prompts

LABELS = list(list_negative_prompts())


def test_balanced_percent_weights_classes_equally():
    is_counted, labels = torch.tensor([True, False, False, True]), torch.tensor([0, 0, 0, 2])
    actual = out_of_distribution.compute_balanced_percent(is_counted, labels)
    assert actual == pytest.approx(100 * (1 / 3 + 1) / 2)


def test_find_unrelated_labels_removes_shared_words_and_synonyms():
    embeddings = torch.eye(len(LABELS))
    classifier = SimpleNamespace(scorer=SimpleNamespace(embeddings=embeddings))
    is_kept = out_of_distribution.find_unrelated_labels(
        classifier, ["pizza margherita", "kebabs"], embeddings[[LABELS.index("gyros")]]
    )
    actual = {label for label, kept in zip(LABELS, is_kept, strict=True) if not kept}
    assert actual == {"pizza", "seekh kebab", "doner kebab", "shish kebab", "gyros"}


def test_measure_rotation_yields_percentages(tiny_project, monkeypatch):
    edit_params({"caption": {"model": None}, "phase1": {"tune": True, "whitening": 0.4}})
    run_stages("download", "split", "caption", "features")
    outputs = feature_files.read_encoder_outputs()
    negatives = outputs.class_embeddings.repeat(len(LABELS), 1)[: len(LABELS)].roll(1, 1)
    monkeypatch.setattr(phase1, "load_negative_embeddings", lambda _: negatives)
    table, params = pl.read_parquet(paths.FEATURES), load_params(paths.PARAMS).phase1
    rows = dict(out_of_distribution.measure_rotation(table, outputs, params, rotation=0, seed=0))
    assert "the same, without the held-out names" in rows
    assert all(0 <= value <= 100 for value in rows.values())
