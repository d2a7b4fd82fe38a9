import json
import math

import polars as pl
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from synthetic_dishes import SyntheticDishes

from foodtail.evaluation.audit.label_issues import find_label_issues, score_labels
from foodtail.evaluation.prototypes import classifier
from foodtail.evaluation.prototypes.calibration import compute_mismatch_scores

CLASS_SIZES = [30, 20, 12, 8, 6, 5, 4, 3, 2, 1]
NO_ISSUES = {"wrong_labels": set(), "off_topic": set()}


@pytest.fixture
def dishes():
    return SyntheticDishes(len(CLASS_SIZES))


def find_issue_paths(dishes, *tables):
    issues = find_label_issues(pl.concat(tables), dishes.classes, dishes.class_embeddings)
    return {key: {entry["path"] for entry in entries} for key, entries in issues.items()}


def test_compute_mismatch_scores_divides_by_label_likelihood():
    logits = torch.tensor([[2.0, 4.0, 8.0]]).log()
    actual = compute_mismatch_scores(logits, torch.tensor([0])).exp()
    assert actual.tolist() == [pytest.approx([(4 + 8) / 3 / 2, 1 / 2])]


@pytest.mark.parametrize("split", ["train", "test"])
def test_three_images_of_one_dish_do_not_validate_each_other(dishes, split):
    unknown = dishes.sample_images(30, 3, label=2, split=split)
    mislabeled = dishes.sample_images(0, 3, label=3, split=split)
    clean = dishes.sample_classes(CLASS_SIZES), dishes.sample_classes([3] * 10, split="test")
    actual = find_issue_paths(dishes, *clean, unknown, mislabeled)
    assert actual == {"wrong_labels": set(mislabeled["path"]), "off_topic": set(unknown["path"])}


def test_entry_is_json_with_digest_captions_and_top_classes(dishes):
    mislabeled = dishes.sample_images(1, 1, label=0)
    images = pl.concat([dishes.sample_classes(CLASS_SIZES), mislabeled])
    images = images.with_columns(title=pl.lit("soup"))
    issues = find_label_issues(images, dishes.classes, dishes.class_embeddings)
    (entry,) = json.loads(json.dumps(issues, allow_nan=False))["wrong_labels"]
    top = entry.pop("top")
    assert entry == mislabeled.select("path", "digest", "label", "split").to_dicts()[0] | {
        "title": "soup",
        "predicted": "01",
        "probability": top[0]["probability"],
    }
    assert len(top) == 3
    assert top[0]["probability"] > 0.9


def test_label_error_is_found_without_class_names(dishes):
    dishes.class_embeddings, mislabeled = None, dishes.sample_images(1, 1, label=0)
    actual = find_issue_paths(dishes, dishes.sample_classes(CLASS_SIZES), mislabeled)
    assert actual == NO_ISSUES | {"wrong_labels": set(mislabeled["path"])}


def test_misleading_class_names_flag_nothing(dishes):
    dishes.class_embeddings[[1, 9]] = dishes.class_embeddings[[9, 1]]
    assert find_issue_paths(dishes, dishes.sample_classes(CLASS_SIZES)) == NO_ISSUES


def test_images_beyond_fit_limit_are_scored(dishes, monkeypatch):
    monkeypatch.setattr(classifier, "MAX_FIT_IMAGES", 50)
    monkeypatch.setattr(classifier, "BATCH_SIZE", 16)
    unknown = pl.concat(dishes.sample_images(dish, 1, label=0) for dish in (20, 21, 22))
    images = pl.concat([dishes.sample_classes(CLASS_SIZES), unknown])
    scores = score_labels(images, dishes.classes, dishes.class_embeddings)
    assert sorted(scores["path"]) == sorted(images["path"])
    assert set(scores.top_k(3, by="score")["path"]) == set(unknown["path"])


@settings(max_examples=15)
@given(
    sizes=st.lists(st.integers(0, 3), min_size=1, max_size=4).filter(any),
    has_names=st.booleans(),
    is_one_group=st.booleans(),
    is_constant=st.booleans(),
)
def test_tiny_project_has_one_finite_score_per_image(sizes, has_names, is_one_group, is_constant):
    dishes = SyntheticDishes(len(sizes))
    images = dishes.sample_classes(sizes)
    if is_one_group:
        images = images.with_columns(group=pl.lit("kitchen"))
    if is_constant:
        images = images.with_columns(pl.col("feature").first())
    scores = score_labels(images, dishes.classes, dishes.class_embeddings if has_names else None)
    assert sorted(scores["path"]) == sorted(images["path"])
    assert all(map(math.isfinite, [*scores["score"], *scores["probability"]]))
