"""List the images, and fetch the pretrained models.

DVC runs this stage every time, because it cannot watch a user's files or the Hub cache itself.
"""

import polars as pl

from foodtail.config.schema import Params
from foodtail.core.console import format_truncated_list, log_message
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_bytes, write_json, write_text
from foodtail.data.readers.class_list import CLASS_LIST
from foodtail.data.readers.inventory import write_inventory
from foodtail.data.splits.relabeling import apply_corrections
from foodtail.data.splits.split_history import record_previous_split
from foodtail.data.table import write_table
from foodtail.stages import paths
from foodtail.stages.checks import find_unused_settings
from foodtail.stages.code_fingerprint import compute_code_fingerprint, list_fingerprinted_stages
from foodtail.stages.input_scan import scan_inputs


def run_stage(params: Params) -> None:
    for note in find_unused_settings(params):
        log_message(note)
    pins, frequencies, images, left_out, classes, inventory, notes = scan_inputs(params)
    pins |= {
        paths.CODE / f"{stage}.txt": compute_code_fingerprint(stage, params)
        for stage in list_fingerprinted_stages()
    }
    for file, revisions in pins.items():
        write_text(file, revisions)
    write_json(paths.FREQUENCIES, frequencies)
    write_json(paths.LEFT_OUT, left_out)
    write_bytes(paths.CLASSES, CLASS_LIST.dump_json(classes, indent=2))
    for note in notes:
        log_message(note)
    if left_out:
        examples = format_truncated_list(
            [f"{path} ({reason})" for path, reason in left_out.items()], 3
        )
        log_message(f"Left out {len(left_out)} files: {examples}. {paths.LEFT_OUT} lists them all.")
    corrected_images = apply_corrections(images)
    _check_target_images(corrected_images.filter(domain="target"))
    write_table(images, paths.MANIFEST)
    write_inventory(inventory)
    record_previous_split(paths.SPLITS)
    labels = set(corrected_images["label"].drop_nulls().unique())
    log_message(f"Listed {len(corrected_images)} images in {len(labels)} classes.")
    if classes:
        zero_shot = sorted(classes.keys() - labels)
        suffix = f" No image shows {format_truncated_list(zero_shot)}." if zero_shot else ""
        log_message(f"Read the details of {len(classes)} classes.{suffix}")


def _check_target_images(images: pl.DataFrame) -> None:
    labels = images["label"].drop_nulls().unique().to_list()
    if len(labels) < 2:
        raise FoodtailError(
            "data.photos needs readable images in two classes or more, but has them in "
            f"{format_truncated_list(labels) or 'none'}."
        )
    if images.filter(pl.col("split").fill_null("train") == "train").is_empty():
        raise FoodtailError("data.photos has val or test images, but no training images.")
