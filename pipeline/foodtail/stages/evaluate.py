"""Evaluate zero-shot, each phase and the final model. This stage does no model selection."""

import json
from typing import Any

import polars as pl

from foodtail.config.schema import Params
from foodtail.core.console import log_message
from foodtail.core.csv_writer import write_csv
from foodtail.core.digests import hash_file
from foodtail.core.files import write_bytes, write_json
from foodtail.data.splits.class_groups import assign_groups
from foodtail.evaluation.metrics import ClassificationResult
from foodtail.evaluation.report import figures, tables
from foodtail.evaluation.report.page import render_page
from foodtail.evaluation.scoring import compute_data_digest, score_classifier
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.models.provenance import read_provenance
from foodtail.stages import feature_files, paths

ZERO_SHOT_LOGIT_SCALE = 100  # conventional for image-text encoders; it does not affect accuracy


def run_stage(params: Params) -> None:
    models = {"phase1": Classifier.load(paths.PHASE1)}
    if params.phase2.enabled:
        models["phase2"] = Classifier.load(paths.PHASE2)
    final_model = Classifier.load(paths.FINAL)
    config = final_model.config
    phase2_share = config.phase2_share
    if final_model.backbone and phase2_share in (0, 1):  # reuse the equal model's slow inference
        final_model = models["phase2" if phase2_share else "phase1"]
    models["final"] = final_model
    classes = config.inputs.classes
    groups = assign_groups(config.train_counts, params.evaluate.groups)

    test_set, val_set = (feature_files.read_dataset(split, config) for split in ("test", "val"))
    results = _evaluate_models(test_set, models)
    test_digest = compute_data_digest(test_set.table)
    metrics = _collect_metrics(results, groups) | {
        "phase2_share": phase2_share,
        "test_images": len(test_set),
        "test_digest": test_digest,
    }
    if len(val_set):
        metrics["val"] = _collect_metrics(_evaluate_models(val_set, models), groups)
    write_json(paths.METRICS, metrics)

    class_table = tables.build_class_table(classes, config.train_counts, groups, results)
    prediction_table = tables.build_prediction_table(test_set.table, classes, results)
    _write_plots(class_table, prediction_table)
    per_image_table = tables.build_per_image_table(test_set.table, classes, results)
    write_csv(per_image_table, paths.TEST_PREDICTIONS)
    page = render_page(
        prediction_table,
        class_table,
        config.inputs.details,
        provenance=read_provenance(paths.FINAL),
        test_digest=test_digest,
        split_summary=json.loads(paths.SPLIT_SUMMARY.read_bytes()),
        excluded_files=json.loads(paths.LEFT_OUT.read_bytes()),
        audit=_read_current_audit(),
        all_paths=pl.read_parquet(paths.SPLITS, columns=["path"])["path"],
    )
    write_bytes(paths.REPORT_PAGE, page)
    accuracies = ", ".join(
        f"{name} {result.compute_metrics(groups)['balanced']:.1%}"
        for name, result in results.items()
    )
    log_message(f"Mean per-class top-1: {accuracies}. The report is {paths.REPORT_PAGE}.")


def _evaluate_models(
    dataset: SplitDataset, models: dict[str, Classifier]
) -> dict[str, ClassificationResult]:
    results = {}
    if dataset.encoder_outputs.class_embeddings is not None:
        cosines = dataset.encoder_outputs.compute_zero_shot_cosines(dataset.table)
        logits = ZERO_SHOT_LOGIT_SCALE * cosines
        results["zero_shot"] = ClassificationResult.from_logits(logits, dataset.labels)
    unique_models = dict.fromkeys(models.values())
    result_by_model = {model: score_classifier(model, dataset) for model in unique_models}
    return results | {name: result_by_model[model] for name, model in models.items()}


def _collect_metrics(
    results: dict[str, ClassificationResult], groups: list[str]
) -> dict[str, object]:
    """Return the final model's metrics at the top level, and each other's under its name."""
    metrics_by_name = {name: result.compute_metrics(groups) for name, result in results.items()}
    return {**metrics_by_name.pop("final"), **metrics_by_name}


def _write_plots(class_table: pl.DataFrame, prediction_table: pl.DataFrame) -> None:
    write_csv(class_table, paths.REPORTS / "plots/classes.csv")
    # This file is committed, so it omits the image paths.
    label_pairs = prediction_table.select(actual="label", predicted="predicted")
    write_csv(label_pairs, paths.REPORTS / "plots/predictions.csv")
    figures.plot_class_distribution(class_table, paths.REPORTS / "figures/class_distribution.png")
    figures.plot_accuracy_by_size(class_table, paths.REPORTS / "figures/accuracy_by_size.png")


def _read_current_audit() -> dict[str, list[Any]]:
    """Return the audit's findings, or {} if the audit stage has not run on the current splits."""
    audit = json.loads(paths.AUDIT.read_bytes()) if paths.AUDIT.exists() else {}
    return audit if audit.pop("splits_sha256", None) == hash_file(paths.SPLITS).hex() else {}
