"""Per-class results and per-image predictions, for the report, DVC's plots and spreadsheets."""

from collections.abc import Mapping, Sequence

import polars as pl

from foodtail.data.splits.components import find_components
from foodtail.evaluation.metrics import ClassificationResult
from foodtail.evaluation.report.redaction import shorten_paths


def build_class_table(
    classes: Sequence[str],
    train_counts: Sequence[int],
    groups: Sequence[str],
    results: Mapping[str, ClassificationResult],
) -> pl.DataFrame:
    """Return one row per class, largest first, with each model's top-1 accuracy on it.

    `precision` is the final model's.
    """
    table = pl.DataFrame(
        {
            "label": classes,
            "group": groups,
            "train_photos": train_counts,
            "test_photos": results["final"].class_sizes.numpy(),
            **{name: result.class_accuracy.numpy().round(4) for name, result in results.items()},
            "precision": results["final"].class_precision.numpy().round(4),
        }
    )
    sorted_table = table.fill_nan(None).sort("train_photos", descending=True, maintain_order=True)
    return sorted_table.with_row_index("rank", offset=1)


def build_prediction_table(
    images: pl.DataFrame, classes: Sequence[str], results: Mapping[str, ClassificationResult]
) -> pl.DataFrame:
    """Return one row per image, with the final model's prediction and each model's correctness."""
    final_result = results["final"]
    correct_masks = {name: result.is_correct_at_rank.numpy() for name, result in results.items()}
    is_sure = final_result.is_sure
    return images.select("path", "digest", "label", "^(title|ingredients)$").with_columns(
        predicted=pl.Series(classes).gather(final_result.predicted_labels.numpy()),
        probability=final_result.confidence.contiguous().numpy(),
        loss=final_result.losses.numpy(),
        cluster=find_components(images, []),
        is_sure=pl.lit(None, pl.Boolean) if is_sure is None else is_sure.numpy(),
        **{f"{name}_top1": mask[:, 0].copy() for name, mask in correct_masks.items()},
        **{f"{name}_top5": mask.sum(1) > 0 for name, mask in correct_masks.items()},
    )


def build_per_image_table(
    images: pl.DataFrame, classes: Sequence[str], results: Mapping[str, ClassificationResult]
) -> pl.DataFrame:
    """Return each image's top 3 under the final model, and its top 1 under each other model."""
    class_names, final_result = pl.Series(classes), results["final"]
    columns = {}
    for rank, suffix in enumerate(("", "_2", "_3")[: len(classes)]):
        probabilities = pl.Series(final_result.top_probabilities[:, rank].tolist())
        columns[f"prediction{suffix}"] = class_names[final_result.top_indices[:, rank].tolist()]
        columns[f"probability{suffix}"] = probabilities.round(6)
    for name, result in results.items():
        if name != "final":
            columns[f"{name}_prediction"] = class_names[result.predicted_labels.tolist()]
    short_paths = pl.col("path").replace_strict(shorten_paths(images["path"]))
    return images.select(short_paths, "digest", "label", **columns)
