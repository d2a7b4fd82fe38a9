"""Rank a project's unlabeled images, or those of a directory, for labeling. This is no stage."""

from collections.abc import Collection
from pathlib import Path

import polars as pl
from torch.nn import functional as F

from foodtail.core.console import format_truncated_list, log_message
from foodtail.core.errors import FoodtailError, explain_missing_inputs
from foodtail.core.locations import get_project_root
from foodtail.data.corrections import read_corrections
from foodtail.data.manifest import build_manifest
from foodtail.data.readers.directories import walk_files
from foodtail.data.readers.entries import ImageEntry
from foodtail.data.readers.split_names import UNLABELED
from foodtail.data.table import COLUMNS, map_digests_to_paths
from foodtail.encoders.cached.factory import open_cached_encoder
from foodtail.encoders.spec import InputSpec
from foodtail.evaluation.active_learning.suggestions import rank_unlabeled_images
from foodtail.models.bundle import open_pretrained_checkpoint
from foodtail.stages import feature_files, paths

READ_BATCH_SIZE = 2048


def suggest_images(directory: Path | None = None, count: int = 200) -> pl.DataFrame:
    """Return the table of `rank_unlabeled_images`, less the images decided in corrections.csv."""
    corrections = read_corrections(get_project_root() / paths.CORRECTIONS)
    with explain_missing_inputs():
        images = pl.read_parquet(paths.FEATURES, columns=[*COLUMNS, "feature"])
        encoder_outputs = feature_files.read_encoder_outputs()
    unlabeled = images.filter(split=UNLABELED)
    if directory is None:
        pool = unlabeled.filter(~pl.col("digest").is_in(list(corrections)))
    else:
        skipped_digests = {*corrections, *images.drop_nulls("label")["digest"]}
        pool = _encode_images(_list_images(directory, skipped_digests), encoder_outputs.inputs)

    # Labels that await `dvc repro` already count, so that their dishes are not suggested again.
    labels = {digest: label for digest, (_, label) in corrections.items() if label}
    label = pl.col("digest").replace_strict(labels, default=None, return_dtype=pl.String)
    newly_labeled = unlabeled.with_columns(label=label).drop_nulls("label")
    classes, class_embeddings = encoder_outputs.inputs.classes, encoder_outputs.class_embeddings
    new_classes = sorted(set(newly_labeled["label"]).difference(classes))
    if class_embeddings is not None:
        class_embeddings = F.pad(class_embeddings, (0, 0, 0, len(new_classes)))
    labeled = pl.concat([images.filter(split="train"), newly_labeled])
    del images, unlabeled
    return rank_unlabeled_images(
        labeled, pool, classes + new_classes, class_embeddings, count=count
    )


def _list_images(directory: Path, skipped_digests: Collection[str]) -> pl.DataFrame:
    """Return the distinct readable images under `directory`, and log the unreadable files."""
    if not directory.is_dir():
        raise FoodtailError(f"{directory} is not a directory.")
    if get_project_root().resolve().is_relative_to(directory.resolve()):
        raise FoodtailError(f"{directory} contains this project. Name a directory of images.")
    entries = [ImageEntry(file, None, UNLABELED) for file, _ in walk_files(directory.absolute())]
    images, unreadable = build_manifest({"target": entries})
    if unreadable:
        reasons = [f"{path} ({reason})" for path, reason in unreadable.items()]
        log_message(f"Skipped unreadable files: {format_truncated_list(reasons, 3)}.")
    if images.is_empty():
        raise FoodtailError(f"{directory} contains no readable image.")
    is_skipped = pl.col("digest").is_in(list(skipped_digests))
    return images.filter(~is_skipped).unique("digest", keep="first", maintain_order=True)


def _encode_images(images: pl.DataFrame, inputs: InputSpec) -> pl.DataFrame:
    """Add the `feature` column, from the encoder that wrote the feature table."""
    if images.is_empty():
        return images
    checkpoint = open_pretrained_checkpoint(paths.ENCODER, inputs.encoder)
    encoder = open_cached_encoder(checkpoint, inputs.encoder, inputs.backbone)
    encoder.encode_images(map_digests_to_paths(images))
    return pl.concat(
        rows.with_columns(feature=encoder.read_features(rows["digest"].to_list())[0])
        for rows in images.iter_slices(READ_BATCH_SIZE)
    )
