"""Statistics for the report, computed from the prediction table and the class table."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from foodtail.data.splits.class_groups import GROUPS
from foodtail.evaluation.comparison.paired_difference import estimate_paired_difference
from foodtail.evaluation.intervals import estimate_accuracy

MAX_CONFUSED_PAIRS = 10
MAX_PRIORITY_CLASSES = 10
ERROR_RATE_PSEUDOCOUNT = 4  # the weight of a group's error rate in a class's, in test images
IS_MISCLASSIFIED = pl.col("label") != pl.col("predicted")


def summarize_accuracy(
    predictions: pl.DataFrame, class_table: pl.DataFrame
) -> list[dict[str, Any]]:
    """Estimate each accuracy metric for the final model and, if available, for zero-shot."""
    class_weighted = predictions.join(
        class_table.select("label", "group"), on="label", maintain_order="left"
    ).with_columns(weight=1 / pl.len().over("label"))
    unweighted = class_weighted.with_columns(weight=1.0)
    metrics = [("Mean per-class top-1", class_weighted, "top1"), ("Top-1", unweighted, "top1")]
    if len(class_table) > 5:
        metrics.append(("Top-5", unweighted, "top5"))
    for group in GROUPS:
        metrics.append((f"{group.title()} classes", class_weighted.filter(group=group), "top1"))
    rows = []
    for name, table, suffix in metrics:
        if table.is_empty():
            continue
        is_correct, weights = table[f"final_{suffix}"].to_numpy(), table["weight"].to_numpy()
        row = {"name": name, "final": estimate_accuracy(is_correct, weights)}
        if f"zero_shot_{suffix}" in table.columns:
            is_zero_shot_correct = table[f"zero_shot_{suffix}"].to_numpy()
            row["zero_shot"] = estimate_accuracy(is_zero_shot_correct, weights)
            row["gain"] = estimate_paired_difference(
                is_correct.astype(float) - is_zero_shot_correct,
                weights / weights.sum(),
                table["cluster"].rank("dense").cast(pl.Int64).to_numpy(),
            )
        rows.append(row)
    return rows


def summarize_sure_predictions(predictions: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the coverage and top-1 of the sure predictions and of the rest.

    The list is empty for a model without a confidence threshold.
    """
    rows = []
    for name, is_sure in (("Sure", True), ("Not sure", False)):
        is_correct = predictions.filter(is_sure=is_sure)["final_top1"].to_numpy()
        if image_count := len(is_correct):
            rows.append(
                {
                    "name": name,
                    "image_count": image_count,
                    "coverage": image_count / len(predictions),
                    "accuracy": estimate_accuracy(is_correct, np.ones(image_count)),
                }
            )
    return rows


def find_confused_pairs(predictions: pl.DataFrame) -> list[dict[str, Any]]:
    """Return the class pairs with the most errors in either direction, with those images."""
    columns = ["label", "predicted"]
    return (
        sort_errors_by_loss(predictions)
        .group_by(
            first_label=pl.min_horizontal(columns),
            second_label=pl.max_horizontal(columns),
            maintain_order=True,
        )
        .agg(error_count=pl.len(), images=pl.struct(pl.all()))
        .sort("error_count", descending=True, maintain_order=True)
        .head(MAX_CONFUSED_PAIRS)
        .to_dicts()
    )


def sort_errors_by_loss(predictions: pl.DataFrame) -> pl.DataFrame:
    return predictions.filter(IS_MISCLASSIFIED).sort("loss", descending=True, maintain_order=True)


def add_top_confusion(class_table: pl.DataFrame, predictions: pl.DataFrame) -> pl.DataFrame:
    """Add the column `confused_with`: each class's most frequent incorrect prediction."""
    top_confusions = (
        predictions.filter(IS_MISCLASSIFIED)
        .group_by("label")
        .agg(confused_with=pl.col("predicted").mode().min())
    )
    return class_table.join(top_confusions, on="label", how="left", maintain_order="left")


def find_priority_classes(class_table: pl.DataFrame) -> list[dict[str, Any]]:
    """Rank classes by the error that ten more images would remove, if error ∝ 1 / √(count + 1).

    Each class's error rate is shrunk toward its group's, because few test images make it noisy.
    """
    test_count, smoothed_train_count = pl.col("test_photos"), pl.col("train_photos") + 1
    error_count = (test_count * (1 - pl.col("final"))).fill_null(0)
    group_rate = (error_count.sum().over("group") + 0.5) / (test_count.sum().over("group") + 1)
    error_rate = (error_count + ERROR_RATE_PSEUDOCOUNT * group_rate) / (
        test_count + ERROR_RATE_PSEUDOCOUNT
    )
    error_reduction = error_rate * (1 - (smoothed_train_count / (smoothed_train_count + 10)).sqrt())
    ranking = class_table.sort(error_reduction, descending=True, maintain_order=True)
    return ranking.head(MAX_PRIORITY_CLASSES).to_dicts()


def average_by_class_size(class_table: pl.DataFrame, model_names: Sequence[str]) -> pl.DataFrame:
    """Return each model's mean accuracy over classes of 0, 1, 2–3, 4–7, ... training images."""
    size_bin = (pl.col("train_photos") + 0.5).log(2).floor().alias("size_bin")
    return (
        class_table.drop_nulls("final")
        .group_by(size_bin)
        .agg(pl.col("train_photos", *model_names).mean())
        .sort("size_bin")
    )


def compute_size_ticks(min_size: int, max_size: int) -> list[int]:
    """Return the ticks of a logarithmic class size axis."""
    candidates = [0, *(2**exponent for exponent in range(max_size.bit_length()))]
    ticks = [tick for tick in candidates if tick >= min_size]
    return ticks[:: 1 + len(ticks) // 9] if len(ticks) > 1 else [min_size, max_size]
