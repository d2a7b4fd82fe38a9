"""Summaries of a table of paired predictions, which has one row per test image.

Its columns are those of FlippedImage, and `cluster`, which correlated images share.
"""

from collections.abc import Collection

import numpy as np
import polars as pl

from foodtail.evaluation.comparison.paired_difference import (
    Metric,
    compute_image_weights,
    decide_verdict,
    estimate_paired_difference,
)
from foodtail.evaluation.comparison.result import (
    AccuracyDifference,
    ClassChange,
    ClassChanges,
    FlippedImage,
    SubsetComparison,
)
from foodtail.evaluation.intervals import Estimate

IS_OLD_CORRECT = pl.col("old_prediction") == pl.col("label")
IS_NEW_CORRECT = pl.col("new_prediction") == pl.col("label")
DECIMALS = 6


def compare_accuracies(predictions: pl.DataFrame, *, is_same_model: bool) -> SubsetComparison:
    is_old_correct, is_new_correct = (
        predictions.select(old=IS_OLD_CORRECT, new=IS_NEW_CORRECT).to_numpy().T.astype(float)
    )
    labels, clusters = (
        predictions[column].rank("dense").to_numpy().astype(np.intp)
        for column in ("label", "cluster")
    )

    def compare_metric(metric: Metric) -> AccuracyDifference:
        weights = compute_image_weights(labels, metric)
        estimate = estimate_paired_difference(is_new_correct - is_old_correct, weights, clusters)
        if is_same_model:
            estimate = Estimate(0, 0, 0)
        old, new, difference, low, high = (
            round(value, DECIMALS) + 0.0  # the sum turns -0.0 into 0.0
            for value in (weights @ is_old_correct, weights @ is_new_correct, *estimate)
        )
        verdict = "identical" if is_same_model else decide_verdict(Estimate(difference, low, high))
        return AccuracyDifference(
            old=old, new=new, difference=difference, low=low, high=high, verdict=verdict
        )

    return SubsetComparison(
        image_count=len(predictions),
        class_count=predictions["label"].n_unique(),
        cluster_count=predictions["cluster"].n_unique(),
        balanced=compare_metric("balanced"),
        top1=compare_metric("top1"),
    )


def list_class_changes(
    predictions: pl.DataFrame,
    old_classes: Collection[str],
    new_classes: Collection[str],
    renamed: dict[str, str],
) -> ClassChanges:
    """Return the changed classes, each list in descending order of the images that changed."""
    old_set, new_set = set(old_classes), set(new_classes)
    counts = predictions.group_by("label").agg(
        image_count=pl.len(),
        old_correct_count=IS_OLD_CORRECT.sum().cast(pl.Int64),
        new_correct_count=IS_NEW_CORRECT.sum().cast(pl.Int64),
    )
    net_change = pl.col("new_correct_count") - pl.col("old_correct_count")
    classes = (
        pl.DataFrame({"label": list(old_set | new_set)})
        .join(counts, on="label", how="left")
        .fill_null(0)
        .sort(-net_change.abs(), "image_count", "label")
    )

    def select_classes(labels: set[str], *conditions: pl.Expr) -> list[ClassChange]:
        rows = classes.filter(pl.col("label").is_in(list(labels)), *conditions)
        return [ClassChange(**row) for row in rows.iter_rows(named=True)]

    return ClassChanges(
        added=select_classes(new_set - old_set),
        removed=select_classes(old_set - new_set),
        gained=select_classes(old_set & new_set, net_change > 0),
        lost=select_classes(old_set & new_set, net_change < 0),
        renamed=renamed,
    )


def list_flips(predictions: pl.DataFrame) -> tuple[list[FlippedImage], list[FlippedImage]]:
    """Return the fixed and the regressed images, in descending order of the new probability."""
    table = predictions.with_columns(pl.col(pl.Float64).round(DECIMALS))
    table = table.sort(-pl.col("new_probability"), "path")
    fixed, regressed = (
        [FlippedImage(**row) for row in table.filter(condition).iter_rows(named=True)]
        for condition in (IS_NEW_CORRECT & ~IS_OLD_CORRECT, IS_OLD_CORRECT & ~IS_NEW_CORRECT)
    )
    return fixed, regressed
