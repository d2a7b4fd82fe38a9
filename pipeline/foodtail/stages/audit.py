"""Detect label errors, off-topic images and duplicates, for the report and the review page."""

import json

import polars as pl

from foodtail.config.schema import Params
from foodtail.core.console import log_message
from foodtail.core.digests import hash_file
from foodtail.core.files import write_json
from foodtail.evaluation.audit.duplicates import find_duplicate_images
from foodtail.evaluation.audit.label_issues import find_label_issues
from foodtail.stages import feature_files, paths


def run_stage(params: Params) -> None:
    images = pl.scan_parquet(paths.FEATURES).drop_nulls("label").collect()
    encoder_outputs = feature_files.read_encoder_outputs()
    label_issues = find_label_issues(
        images, encoder_outputs.inputs.classes, encoder_outputs.class_embeddings
    )
    cross_split_duplicates = json.loads(paths.SPLIT_SUMMARY.read_bytes())["copies"]
    duplicates = find_duplicate_images(images, cross_split_duplicates)
    splits_digest = hash_file(paths.SPLITS).hex()
    write_json(paths.AUDIT, {"splits_sha256": splits_digest, **label_issues, **duplicates})
    log_message(
        f"Probable label errors: {len(label_issues['wrong_labels'])}. "
        f"Off-topic images: {len(label_issues['off_topic'])}. "
        f"Duplicates with conflicting labels: {len(duplicates['two_labels'])}. "
        f"Duplicates within a class: {len(duplicates['repeats'])}."
    )
