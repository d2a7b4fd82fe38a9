"""The learning curve: one row of metrics per epoch."""

import math
from collections.abc import Mapping
from pathlib import Path

import polars as pl
from torch import nn

from foodtail.core.csv_writer import write_csv
from foodtail.core.errors import FoodtailError
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset

type Curve = list[dict[str, float]]

AUXILIARY_LOSSES = ("alignment_loss", "distillation_loss")  # weighted, as they enter `loss`
CURVE_COLUMNS = ("epoch", "loss", "train_top1", "val_top1", "learning_rate", "step")


def check_finite(row: Mapping[str, float], model: nn.Module, task: str) -> None:
    """Raise FoodtailError if the epoch's loss or any weight is NaN or infinite."""
    has_finite_weights = all(weight.isfinite().all() for weight in model.parameters())
    if not (has_finite_weights and math.isfinite(row["loss"])):
        raise FoodtailError(
            f"{task}: the loss became {row['loss'] if has_finite_weights else math.nan} in epoch "
            f"{row['epoch']}. Lower the learning rate or the scales in params.yaml."
        )


def compute_val_metrics(classifier: Classifier, val: SplitDataset) -> dict[str, float]:
    if not len(val):
        return {}
    is_correct = predict_dataset(classifier, val).argmax(1) == val.labels
    return {"val_top1": is_correct.float().mean().item()}


def write_curve(curve: Curve, file: Path) -> None:
    """Write `curve`. A row without `step` is one solver iteration."""
    table = pl.DataFrame(curve, dict.fromkeys(CURVE_COLUMNS + AUXILIARY_LOSSES, pl.Float64))
    table = table.with_columns(
        pl.col("epoch").cast(pl.Int64),
        pl.coalesce("step", "epoch").cast(pl.Int64),
        pl.col(AUXILIARY_LOSSES).fill_null(0),
        classification_loss=pl.col("loss") - pl.sum_horizontal(AUXILIARY_LOSSES),
    )
    write_csv(table.with_columns(pl.col(pl.Float64).round_sig_figs(4)), file)
