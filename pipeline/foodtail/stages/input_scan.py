"""The current state of the external inputs that params.yaml names: images, tables and models.

This runs on every `dvc repro`, so it imports no torch and reads no unchanged image.
"""

from collections import Counter
from pathlib import Path
from typing import NamedTuple

import polars as pl

from foodtail.config.schema import Params
from foodtail.core.locations import get_project_root
from foodtail.data.corrections import ACTIONS, read_corrections
from foodtail.data.manifest import build_manifest
from foodtail.data.readers.class_list import ClassList
from foodtail.data.readers.frequencies import read_frequencies
from foodtail.data.readers.inventory import Inventory, check_inventory
from foodtail.data.readers.links import check_path_links
from foodtail.data.readers.registry import EXCLUDED_REASON
from foodtail.data.readers.sources import list_unlabeled_images, read_class_details, read_domains
from foodtail.data.splits.relabeling import (
    apply_corrections,
    attach_corrections,
    list_excluded_paths,
)
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.spec import find_caption_encoder, find_captioner, find_encoder
from foodtail.stages import paths
from foodtail.stages.checks import check_benchmark, check_encoder


class InputScan(NamedTuple):
    pins: dict[Path, str]  # model revisions, so that DVC notices when a name has new weights
    frequencies: dict[str, dict[str, float]]  # by domain, if they come from a file
    photos: pl.DataFrame  # with the source's labels, and any corrections attached
    left_out: dict[str, str]
    classes: ClassList
    inventory: Inventory
    notes: list[str]


def scan_inputs(params: Params) -> InputScan:
    check_benchmark(params)
    pins = _pin_models(params)
    settings = {"target": params.split.frequencies, "source": params.split.web.frequencies}
    frequencies = {
        domain: read_frequencies(name) for domain, name in settings.items() if isinstance(name, str)
    }
    domains = read_domains(params.data)
    entries = {domain: dataset.entries for domain, dataset in domains.items()}
    entries["target"] += list_unlabeled_images(params.data)
    images, left_out = build_manifest(entries)
    root = get_project_root()
    check_path_links(root / path for path, reason in left_out.items() if reason != EXCLUDED_REASON)
    inventory = check_inventory(params.data, entries, left_out)
    images, correction_notes = _read_corrections(images, root / paths.CORRECTIONS)
    left_out |= dict.fromkeys(list_excluded_paths(images), f"{paths.CORRECTIONS} excludes it")
    labels = sorted(apply_corrections(images)["label"].drop_nulls().unique())
    classes = read_class_details(params.data, domains["target"], labels, root)
    notes = [*domains["target"].notes, *correction_notes]
    return InputScan(pins, frequencies, images, left_out, classes, inventory, notes)


def _read_corrections(images: pl.DataFrame, file: Path) -> tuple[pl.DataFrame, list[str]]:
    """Return `images` with the corrections of `file` attached, and the messages to log."""
    if not (all_corrections := read_corrections(file)):
        return images, []
    digests = set(images["digest"])
    corrections = {key: value for key, value in all_corrections.items() if key in digests}
    counts = Counter(action for action, _ in corrections.values())
    summary = ", ".join(f"{counts[action]} {action}" for action in ACTIONS)
    notes = [f"Read {file.name}: {summary}."]
    if unused_count := len(all_corrections) - len(corrections):
        notes.append(
            f"{unused_count} rows of {file.name} have no effect: no listed image has their digest."
        )
    return attach_corrections(images, corrections, file), notes


def _pin_models(params: Params) -> dict[Path, str]:
    encoder, captioner = find_encoder(params.model), find_captioner(params.caption)
    check_encoder(params, encoder[0])
    models_by_file: dict[Path, list[tuple[Checkpoint, object] | None]] = {
        paths.ENCODER_PIN: [encoder, find_caption_encoder(params.model)],
        paths.CAPTIONER_PIN: [captioner],
    }
    return {
        file: "".join(f"{model[0].revision}\n" for model in models if model) or "none\n"
        for file, models in models_by_file.items()
    }
