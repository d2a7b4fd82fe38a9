"""Splitting a data set's training images into a long-tailed training set and a validation set.

The validation images take the split name `test`, so that no stage tunes on them. The data set's
own test images are never encoded or evaluated.
"""

from pathlib import Path

import polars as pl
from common import NATURAL_PROFILE, run_stages
from torch import Tensor

from foodtail.config.params_file import load_params, update_params_file
from foodtail.data.splits.subsample import subsample_classes
from foodtail.evaluation.metrics import ClassificationResult
from foodtail.models.batch_inference import predict_dataset
from foodtail.models.classifier import Classifier
from foodtail.models.feature_table import as_tensor
from foodtail.stages import feature_files, paths

IS_TRAIN, IS_VALIDATION = pl.col("split") == "train", pl.col("split") == "test"
RESERVED_PER_CLASS, MAX_VALIDATION_PER_CLASS = 10, 40
DUPLICATE_COSINE = 0.95


def list_training_images() -> pl.DataFrame:
    """Return every training image except duplicates of test images. params.yaml is restored."""
    original_params = paths.PARAMS.read_text()
    update_params_file(paths.PARAMS, {"split": NATURAL_PROFILE})
    run_stages("download", "split")
    paths.PARAMS.write_text(original_params)
    images = pl.read_parquet(paths.SPLITS).filter(IS_TRAIN)
    return images.unique("digest", keep="first").sort("digest")


def split_and_encode(images: pl.DataFrame, seed: int) -> pl.DataFrame:
    """Write the split, run the caption and features stages, and return the feature table."""
    update_params_file(paths.PARAMS, {"seed": seed})
    target = images.filter(domain="target").sample(fraction=1, shuffle=True, seed=seed)
    index_in_class = pl.int_range(pl.len()).over("label")
    reserved_count = (pl.len() // 3).clip(upper_bound=RESERVED_PER_CLASS).over("label")
    candidates = target.filter(index_in_class >= reserved_count)
    train = subsample_classes(candidates, load_params(paths.PARAMS).split, seed, "target")
    validation = (
        target.join(train, on="digest", how="anti", maintain_order="left")
        .filter(index_in_class < MAX_VALIDATION_PER_CLASS)
        .with_columns(split=pl.lit("test"))
    )
    pl.concat([train, images.filter(domain="source"), validation]).write_parquet(paths.SPLITS)
    run_stages("caption", "features")
    return drop_near_duplicates(pl.read_parquet(paths.FEATURES), IS_TRAIN)


def drop_near_duplicates(table: pl.DataFrame, is_trained_on: pl.Expr) -> pl.DataFrame:
    """Drop the validation rows that are near duplicates of a row in `is_trained_on`."""
    cosines = as_tensor(table["feature"]) @ as_tensor(table.filter(is_trained_on)["feature"]).T
    is_distinct = pl.Series((cosines.amax(1) < DUPLICATE_COSINE).numpy())
    return table.filter(~IS_VALIDATION | is_distinct)


def predict_validation(model_directory: Path) -> tuple[Tensor, Tensor]:
    """Return the logits [N, C] and labels [N] of the validation images."""
    model = Classifier.load(model_directory)
    dataset = feature_files.read_dataset("test", model.config)
    return predict_dataset(model, dataset), dataset.labels


def compute_accuracy(logits: Tensor, labels: Tensor) -> float:
    """Return the mean per-class top-1 accuracy, in percent."""
    return 100 * ClassificationResult.from_logits(logits, labels).class_accuracy.nanmean().item()
