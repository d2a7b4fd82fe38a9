"""Phase I of the `fast` recipe: tune, fit and calibrate the name-anchored linear probe."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from foodtail.config.training_params import Phase1Params
from foodtail.core.console import log_message, show_progress
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.heads import NameAnchoredHead, NameAnchoredSpec
from foodtail.training.batches import create_table_batch
from foodtail.training.curve import Curve, check_finite, compute_val_metrics
from foodtail.training.initialization import create_model_config
from foodtail.training.probe.confidence import (
    ConfidenceCalibration,
    calibrate_confidence,
    fit_scorer,
)
from foodtail.training.probe.fit import fit_probe, iterate_lbfgs
from foodtail.training.probe.folds import Folds
from foodtail.training.probe.negative_vocabulary import load_negative_embeddings
from foodtail.training.probe.objective import ProbeSettings, initialize_head
from foodtail.training.probe.pseudo_labels import assign_pseudo_labels
from foodtail.training.probe.tuning import UNTUNED, Calibration, tune_probe


class ProbeResult(NamedTuple):
    classifier: Classifier
    curve: Curve
    fold_heads: Sequence[NameAnchoredHead]


def train_probe(
    encoder_outputs: EncoderOutputs,
    params: Phase1Params,
    *,
    train: pl.DataFrame,
    val: pl.DataFrame,
    unlabelled: pl.DataFrame,
    seed: int,
) -> ProbeResult:
    """Train on the feature table `train`, and on the pseudo-labeled rows of `unlabelled`."""
    classes = encoder_outputs.inputs.classes
    class_embeddings = encoder_outputs.get_class_embeddings()
    initial_spec = NameAnchoredSpec(kind="name_anchored", **params.model_dump())
    config = create_model_config(train, encoder_outputs.inputs, initial_spec)
    images = create_table_batch(train, classes)
    settings, calibration = ProbeSettings.from_params(params), UNTUNED
    confidence = ConfidenceCalibration()
    if params.tune:
        folds = Folds(train, images, seed)
        settings, calibration = tune_probe(folds, class_embeddings, settings)
        negative_embeddings = None
        if settings.name_scale and class_embeddings.any():  # they only help against real names
            negative_embeddings = load_negative_embeddings(config.inputs.encoder.revision)
        confidence = calibrate_confidence(folds, calibration, negative_embeddings)
        del folds  # it references `images`, which may be replaced below
        _log_tuning(settings, calibration)
    if params.skip_wrong_labels and (mislabeled := calibration.mislabeled_indices.tolist()):
        log_message(f"Excluding {len(mislabeled)} images with probable label errors.")
        train = train.filter(~pl.int_range(pl.len()).is_in(mislabeled))
        images = create_table_batch(train, classes)
    if not unlabelled.is_empty():
        teacher = fit_probe(images, class_embeddings, settings)
        pseudo_labeled = assign_pseudo_labels(
            unlabelled,
            classes,
            head=teacher,
            train=images,
            calibration=calibration,
            confidence=confidence,
        )
        log_message(f"Pseudo-labeled {len(pseudo_labeled)} of {len(unlabelled)} unlabelled images.")
        images = create_table_batch(pl.concat([train, pseudo_labeled]), classes)

    head = initialize_head(images, class_embeddings, settings)
    fold_heads = calibration.out_of_fold.heads if calibration.out_of_fold else ()
    if len(fold_heads) == 1:  # a large set's only fold is a good warm start
        head.weight.data.copy_(fold_heads[0].weight)
        head.bias.data.copy_(fold_heads[0].bias)
    config.head = head.spec
    classifier, val_dataset = Classifier(config, head), SplitDataset(val, config, encoder_outputs)
    curve: Curve = []
    with show_progress("Phase I", params.epochs) as advance:
        for value in iterate_lbfgs(head, images, settings, max_iterations=params.epochs):
            row = {"epoch": len(curve) + 1, "loss": value.loss.item(), "learning_rate": 1}
            check_finite(row, head, "Phase I")
            row["train_top1"] = value.top1.item()
            curve.append(row | compute_val_metrics(classifier, val_dataset))
            advance(1)
        advance(params.epochs - len(curve))
    head.spec.logit_scales = calibration.logit_scales
    classifier.scorer = fit_scorer(head, images, confidence.negative_embeddings)
    config.negative_labels = classifier.scorer.spec if classifier.scorer else None
    config.confidence_threshold = confidence.threshold
    config.confidence_quantiles = list(confidence.percentiles)
    return ProbeResult(classifier.cpu().eval(), curve, fold_heads)


def _log_tuning(settings: ProbeSettings, calibration: Calibration) -> None:
    name_factor, image_factor = calibration.logit_scales
    web_note = "" if settings.web_weight == 1 else f" web_weight is {settings.web_weight:g}."
    log_message(
        f"Cross-validation on {len(calibration.losses)} training images: name_scale is "
        f"{name_factor * settings.name_scale:.0f}, and photo_scale is "
        f"{image_factor * settings.photo_scale:.0f}.{web_note}"
    )
