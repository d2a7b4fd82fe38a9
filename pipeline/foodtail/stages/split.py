"""Select the test images and the long-tailed training images. No file is copied."""

import json
from typing import Any

import polars as pl

from foodtail.config.schema import Params
from foodtail.core.console import format_truncated_list, log_message
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_json
from foodtail.data.duplicates.leakage import mark_duplicates
from foodtail.data.splits.hold_out import MIN_TESTED_CLASS_SIZE
from foodtail.data.splits.leak_free_split import split_without_leakage
from foodtail.data.splits.relabeling import apply_corrections, correct_labels
from foodtail.data.splits.split_history import METADATA_KEY, format_history_key, record_split
from foodtail.data.splits.subsample import sample_per_class, subsample_classes
from foodtail.data.table import COLUMNS, write_table
from foodtail.stages import paths

IS_LABELED = pl.col("label").is_not_null()


def run_stage(params: Params) -> None:
    images = pl.read_parquet(paths.MANIFEST)
    is_held_out = not images["split"].is_in(["test", "val"]).any()
    images = _assign_test_split(images, params)
    is_duplicate = pl.col("copy_of").is_not_null()
    # Food-101 is used as published, including its duplicates. Added web images are not part of it.
    is_official = (pl.col("domain") == "target") & IS_LABELED & params.data.is_food101
    usable = images.filter(~is_duplicate | is_official)
    profiles = {"target": params.split, "source": params.split.web}
    for domain, table in json.loads(paths.FREQUENCIES.read_bytes()).items():
        profiles[domain] = profiles[domain].model_copy(update={"frequencies": table})
    train = [
        subsample_classes(usable.filter(split="train", domain=domain), profile, params.seed, domain)
        for domain, profile in profiles.items()
    ]
    test = usable.filter(split="test")
    test = sample_per_class(test, params.split.test_per_class or len(test), params.seed)
    splits = pl.concat([*train, usable.filter(split="val"), test])
    unlabeled = usable.filter(~IS_LABELED).unique("digest", keep="first", maintain_order=True)
    splits = pl.concat([splits, unlabeled.join(splits, on="digest", how="anti")])
    splits = apply_corrections(splits).select(COLUMNS)
    if splits.filter(split="train", domain="target").is_empty():
        raise FoodtailError(
            "The training split is empty: every image is unreadable or duplicates a test image, "
            f"or {paths.CORRECTIONS} excludes it."
        )
    if test.is_empty() and images["group"].is_not_null().any():
        raise FoodtailError(
            "The test split is empty: every group is needed to train some class. "
            "Set data.group to a finer column, or to null."
        )
    if test.is_empty():
        raise FoodtailError(
            "The test split is empty. Add a test directory, or give a class at least "
            f"{MIN_TESTED_CLASS_SIZE} distinct images."
        )
    if "test" not in splits["split"]:
        raise FoodtailError(f"The test split is empty: {paths.CORRECTIONS} excludes every image.")
    metadata = None
    if is_held_out:
        history_key = format_history_key(params.seed, params.split.test_fraction)
        record_split(correct_labels(usable), history_key)
        metadata = {METADATA_KEY: history_key}
    write_table(splits.sort("split", "domain", "label", "digest", "path"), paths.SPLITS, metadata)

    duplicates = apply_corrections(images.filter(is_duplicate).with_columns(left_out=~is_official))
    duplicates = duplicates.select("path", "digest", "label", "copy_of", "left_out")
    evaluated = correct_labels(images).filter(pl.col("split").is_in(["test", "val"]))
    evaluated = evaluated.unique("path", keep="first")
    originals = evaluated.select(
        copy_of="path", copy_of_digest="digest", copy_of_label="label", copy_of_split="split"
    )
    duplicates = duplicates.join(originals, on="copy_of", maintain_order="left")
    summary = _summarize_splits(splits) | {"copies": duplicates.to_dicts()}
    write_json(paths.SPLIT_SUMMARY, summary)
    _log_summary(summary)


def _assign_test_split(images: pl.DataFrame, params: Params) -> pl.DataFrame:
    """Use the test split, or else the val split, or else a hold-out, and mark its duplicates."""
    images = images.with_columns(pl.col("split").fill_null("train"))
    _check_groups(images)
    if "test" in images["split"]:
        return mark_duplicates(images)
    if "val" in images["split"]:
        return mark_duplicates(images.with_columns(pl.col("split").replace("val", "test")))
    return split_without_leakage(images, params.split.test_fraction, params.seed)


def _check_groups(images: pl.DataFrame) -> None:
    is_train = pl.col("split") == "train"
    leaked = images.drop_nulls("group").filter(is_train.n_unique().over("group") > 1)
    if not leaked.is_empty():
        groups = format_truncated_list(leaked["group"].unique().sort().to_list(), 3)
        raise FoodtailError(
            f"The split column puts group {groups} in both training and evaluation splits. "
            "Remove that column, or set data.group to null to keep the split as it is."
        )


def _summarize_splits(splits: pl.DataFrame) -> dict[str, Any]:
    train = splits.filter(split="train", domain="target")
    sizes = train["label"].value_counts()["count"].to_list()
    classes = {*splits["label"].drop_nulls(), *json.loads(paths.CLASSES.read_bytes())}
    return {
        "classes": len(classes),
        "train": len(train),
        "web": len(splits.filter(domain="source")),
        "val": len(splits.filter(split="val")),
        "test": len(splits.filter(split="test")),
        "unlabelled": len(splits.filter(~IS_LABELED)),
        "groups": splits["group"].drop_nulls().n_unique(),
        "largest_class": max(sizes),
        "smallest_class": min(sizes),
        "imbalance_ratio": round(max(sizes) / min(sizes), 2),
        "untested": sorted(classes - set(splits.filter(split="test")["label"])),
        "untrained": sorted(classes - set(splits.filter(split="train")["label"])),
    }


def _log_summary(summary: dict[str, Any]) -> None:
    log_message(
        "{train} training images, from {largest_class} to {smallest_class} per class (ratio "
        "{imbalance_ratio:g}); {web} web, {val} val and {test} test.".format(**summary)
    )
    if summary["groups"]:
        log_message(f"None of the {summary['groups']} groups crosses the train/test split.")
    if duplicates := summary["copies"]:
        excluded_count = sum(duplicate["left_out"] for duplicate in duplicates)
        log_message(
            f"{len(duplicates)} images duplicate a test or val image, and {excluded_count} of them "
            f"were excluded. {paths.SPLIT_SUMMARY} lists them."
        )
    if summary["untested"]:
        log_message(f"No test image for {format_truncated_list(summary['untested'])}.")
    if summary["untrained"]:
        untrained = format_truncated_list(summary["untrained"])
        log_message(f"No training image for {untrained}: only name_anchored can predict them.")
