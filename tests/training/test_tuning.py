"""Tuning and calibration of the name-anchored probe, on synthetic features with known labels."""

import shutil

import polars as pl
import pytest
import torch
from helpers import (
    edit_params,
    read_json,
    run_split,
    run_stages,
    save_image,
    write_dish_images,
    write_random_images,
)
from PIL import Image
from torch.nn import functional as F

from foodtail.evaluation.metrics import ClassificationResult
from foodtail.models.classifier import Classifier
from foodtail.stages import paths
from foodtail.training.batches import Batch
from foodtail.training.probe import confidence, fit, pseudo_labels, tuning
from foodtail.training.probe.folds import Folds
from foodtail.training.probe.objective import ProbeSettings

SETTINGS = ProbeSettings(
    name_scale=50,
    photo_scale=30,
    caption_weight=0,
    weight_penalty=12,
    bias_penalty=0.2,
    whitening=0.4,
)
CLASS_COUNT, WIDTH = 20, 64
CLASS_SIZES = torch.tensor([60 // (1 + rank) or 1 for rank in range(CLASS_COUNT - 3)] + [1, 1, 1])


class SyntheticTask:
    """Samples noisy class name embeddings and image features around random class centers."""

    def __init__(self, name_error):
        torch.manual_seed(0)
        self.class_centers, self.shared_offset = (
            F.normalize(torch.randn(CLASS_COUNT, WIDTH)),
            torch.randn(WIDTH) / 4,
        )
        self.class_embeddings = 0.3 * F.normalize(
            self.class_centers + name_error * torch.randn(CLASS_COUNT, WIDTH) / 8
        )
        self.nuisance = torch.randn(4, WIDTH) / 12
        self.labels = torch.arange(CLASS_COUNT).repeat_interleave(CLASS_SIZES)
        self.features = self.sample_features(self.labels)
        self.test_labels = torch.arange(CLASS_COUNT).repeat(60)
        self.test_features = self.sample_features(self.test_labels)

    def sample_features(self, labels):
        noise = 0.2 * torch.randn(len(labels), WIDTH) + torch.randn(len(labels), 4) @ self.nuisance
        return F.normalize(self.shared_offset + self.class_centers[labels] + noise)

    def create_table(self, labels, is_web=None, groups=None):
        is_web = torch.zeros(len(labels), dtype=torch.bool) if is_web is None else is_web
        ids = [str(index) for index in range(len(labels))]
        table = pl.DataFrame(
            {"label": [f"{label:02}" for label in labels], "digest": ids, "path": ids}
        )
        table = table.with_columns(
            domain=pl.Series(["source" if web else "target" for web in is_web]),
            group=pl.Series(groups or [None] * len(labels), dtype=pl.String),
        )
        return table, Batch(
            self.features, None, is_web, labels[:, None], torch.ones(len(labels), 1)
        )

    def tune_and_fit(self, labels=None, is_web=None, settings=SETTINGS):
        table, images = self.create_table(self.labels if labels is None else labels, is_web)
        self.folds = Folds(table, images, 0)
        settings, calibration = tuning.tune_probe(self.folds, self.class_embeddings, settings)
        self.head = fit.fit_probe(images, self.class_embeddings, settings).requires_grad_(False)
        self.test_logits = calibration.compute_logits(
            self.head.compute_logit_terms(self.test_features, None)
        )
        return settings, calibration

    def compute_accuracy(self, logits=None):
        predictions = (self.test_logits if logits is None else logits).argmax(1)
        return (predictions == self.test_labels).float().mean().item()

    def corrupt_labels(self):
        labels = self.labels.clone()
        labels[::10] = (
            labels[::10] + torch.randint(1, CLASS_COUNT, labels[::10].shape)
        ) % CLASS_COUNT
        return labels


@pytest.mark.parametrize("name_error", [0.2, 1.5])
@pytest.mark.parametrize("is_noisy", [False, True])
def test_probe_is_calibrated_and_no_worse_than_zero_shot(name_error, is_noisy):
    task = SyntheticTask(name_error)
    task.tune_and_fit(task.corrupt_labels() if is_noisy else None)
    assert (
        task.compute_accuracy()
        > task.compute_accuracy(task.test_features @ task.class_embeddings.T) - 0.02
    )
    assert (
        ClassificationResult.from_logits(task.test_logits, task.test_labels).calibration_error < 0.1
    )


def test_tune_probe_disables_random_class_embeddings():
    random_names, no_names = SyntheticTask(1000), SyntheticTask(0)
    no_names.class_embeddings *= 0
    no_names.tune_and_fit()
    assert random_names.tune_and_fit()[0].name_scale == 0
    assert random_names.compute_accuracy() > no_names.compute_accuracy() - 0.02 > 0.3


def test_probe_predicts_classes_without_name_or_images():
    task = SyntheticTask(0.5)
    task.class_embeddings[5] = 0
    task.features, task.labels = (t[task.labels != 2] for t in (task.features, task.labels))
    task.tune_and_fit()
    class_accuracy = ClassificationResult.from_logits(
        task.test_logits, task.test_labels
    ).class_accuracy
    assert min(class_accuracy[2], class_accuracy[5]) > 0.5


def test_whitening_improves_accuracy_under_shared_covariance():
    task, accuracies = SyntheticTask(3), []
    for whitening in (0, 0.4):
        task.tune_and_fit(settings=SETTINGS._replace(whitening=whitening))
        accuracies.append(task.compute_accuracy())
    assert accuracies[1] > accuracies[0] + 0.01


@pytest.mark.parametrize(("shift", "weight"), [(0, 1), (1, tuning.REDUCED_WEB_WEIGHT)])
def test_tune_probe_reduces_weight_of_mislabeled_web_images(shift, weight):
    task = SyntheticTask(3)
    web = torch.arange(CLASS_COUNT).repeat(8)
    task.features = torch.cat([task.features, task.sample_features((web + shift) % CLASS_COUNT)])
    is_web = torch.arange(len(task.features)) >= len(task.labels)
    assert task.tune_and_fit(torch.cat([task.labels, web]), is_web)[0].web_weight == weight


@pytest.mark.parametrize("has_negative_labels", [False, True])
def test_confidence_threshold_rejects_out_of_distribution_images(has_negative_labels):
    task = SyntheticTask(0.5)
    _, calibration = task.tune_and_fit()
    task.class_centers = F.normalize(torch.randn(CLASS_COUNT, WIDTH))
    unknown_features = task.sample_features(task.test_labels)
    negatives = 0.3 * task.class_centers if has_negative_labels else None
    scoring = confidence.calibrate_confidence(task.folds, calibration, negatives)

    def compute_rejection_rate(features):
        logits = calibration.compute_logits(task.head.compute_logit_terms(features, None))
        scores = scoring.compute_scores(task.head, task.folds.images, logits, features)
        return (scores < scoring.threshold).float().mean()

    assert compute_rejection_rate(task.test_features) < 0.12
    assert compute_rejection_rate(unknown_features) > (0.7 if has_negative_labels else 0.4)


def test_folds_preserve_groups_and_exclude_duplicates_and_singletons():
    task = SyntheticTask(0.5)
    task.features[1] = task.features[0]
    groups = ["one", "two", *(f"g{index % 9}" for index in range(2, len(task.labels)))]
    folds = Folds(*task.create_table(task.labels, groups=groups), 0)
    assert len(set(zip(groups, folds.fold_indices.tolist(), strict=True))) == len(set(groups))
    out_of_fold = tuning.cross_validate(folds, task.class_embeddings, SETTINGS)
    assert sorted(out_of_fold.indices.tolist()) == list(range(len(task.labels)))
    representative_indices = out_of_fold.indices[out_of_fold.is_representative]
    assert len(representative_indices) > 100
    assert CLASS_SIZES[task.labels[representative_indices]].min() > 1
    assert (0 in representative_indices) == (folds.fold_indices[0] == folds.fold_indices[1])


def test_excluding_label_errors_improves_accuracy():
    task = SyntheticTask(0.2)
    labels = task.corrupt_labels()
    _, calibration = task.tune_and_fit(labels)
    is_kept = torch.isin(torch.arange(len(labels)), calibration.mislabeled_indices, invert=True)
    head = fit.fit_probe(
        task.create_table(labels)[1].select(is_kept), task.class_embeddings, SETTINGS
    )
    assert (
        task.compute_accuracy(
            calibration.compute_logits(head.compute_logit_terms(task.test_features, None))
        )
        > task.compute_accuracy()
    )


def test_phase1_excludes_label_errors_unless_disabled(image_directory, monkeypatch, capsys):
    flag_first_image = property(lambda scores: torch.arange(len(scores.labels)) == 0)
    monkeypatch.setattr(tuning.LabelErrorScores, "is_label_error", flag_first_image)
    write_dish_images(image_directory, 5)
    run_stages("download", "split", "caption", "features", "phase1")
    assert "Excluding 1 images" in capsys.readouterr().err
    filtered_head = Classifier.load(paths.PHASE1).head
    edit_params({"phase1": {"skip_wrong_labels": False}})
    run_stages("phase1")
    assert not Classifier.load(paths.PHASE1).head.feature_mean.equal(filtered_head.feature_mean)


@pytest.mark.parametrize("counts", [(1, 1), (2, 1), (3, 0)])
def test_pipeline_completes_on_minimal_datasets(image_directory, counts):
    for label, count in zip("ab", counts, strict=True):
        write_random_images(image_directory, f"train/class_{label}", count=count)
    write_random_images(image_directory, "test/class_b")
    run_stages()
    assert 0 <= read_json(paths.METRICS)["balanced"] <= 1


def test_pseudo_labeling_excludes_duplicates_and_changes_weights(
    image_directory, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(pseudo_labels, "MIN_PROBABILITY", 0)  # a random encoder is never confident
    write_dish_images(image_directory / "train", 4)
    write_dish_images(image_directory / "test", 1)
    run_stages()
    before = Classifier.load(paths.FINAL)
    write_dish_images(unlabeled_directory := tmp_path / "pool", 3)
    shutil.copy(image_directory / "train/pizza/0.jpg", unlabeled_directory / "labelled.jpg")
    save_image(
        Image.open(image_directory / "test/pizza/0.jpg").resize((180, 180)),
        unlabeled_directory / "tested.png",
    )
    edit_params({"data": {"unlabelled": str(unlabeled_directory)}})
    assert len(run_split().filter(split="unlabelled")) == 12
    run_stages()
    after = Classifier.load(paths.FINAL)
    assert "of 12 unlabelled images" in capsys.readouterr().err
    assert after.config.train_counts == before.config.train_counts
    assert not after.head.weight.equal(before.head.weight)
