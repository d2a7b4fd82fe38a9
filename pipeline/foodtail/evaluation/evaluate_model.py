"""`foodtail evaluate --model --photos`: a saved model's accuracy on new labeled images."""

from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from foodtail.core.console import format_truncated_list, log_message
from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import get_class_key, match_class_names, unify_class_names
from foodtail.data.decode import get_unreadable_reason
from foodtail.data.readers import food101, vfn
from foodtail.data.readers.entries import (
    AmbiguousClassLevelError,
    Dataset,
    ImageEntry,
    LayoutOptions,
)
from foodtail.data.readers.hub_dataset import is_hub_name
from foodtail.data.readers.registry import open_source, read_dataset
from foodtail.data.readers.workspace import Workspace
from foodtail.data.splits.class_groups import assign_groups
from foodtail.evaluation.class_matching import index_aliases, list_aliases
from foodtail.evaluation.open_set import compute_open_set_metrics
from foodtail.evaluation.overlap import CHECK_DISABLED, find_overlap
from foodtail.inference.predictor import Predictor
from foodtail.inference.prior import Prior, compute_logit_shift


def evaluate_model(
    model: Predictor,
    source: Path,
    prior: Prior,
    include_training: bool,
) -> dict[str, Any]:
    """Return the metrics of reports/metrics.json, and the images that were left out."""
    if not source.exists() and not is_hub_name(source.as_posix()):
        raise FoodtailError(f"--photos names {source}, which does not exist.")
    shift = compute_logit_shift(model.classifier.config, prior)
    with TemporaryDirectory() as name:
        dataset = _read_source(model, source, Workspace(Path(name)))
        entries = _select_test_entries(dataset.entries)
        left_out = {
            entry.file: reason
            for entry in entries
            if (reason := entry.skip_reason or get_unreadable_reason(entry.file))
        }
        usable = [entry for entry in entries if entry.file not in left_out]
        overlap_status = CHECK_DISABLED
        if not include_training:
            overlap_status, excluded = find_overlap(
                model.model_directory, [entry.file for entry in usable]
            )
            left_out |= excluded
            usable = [entry for entry in usable if entry.file not in excluded]
        logits, labels = [], []
        for entry, (_, result) in zip(
            usable, model.iterate_logits(e.file for e in usable), strict=True
        ):
            if isinstance(result, str):
                left_out[entry.file] = result
            else:
                logits.append(result + shift)
                labels.append(entry.label or "")
    summary = format_truncated_list(
        [f"{count} ({reason})" for reason, count in Counter(left_out.values()).most_common()]
    )
    if not logits:
        raise FoodtailError(f"No image of {source} can be scored. Left out: {summary}.")
    if left_out:
        log_message(f"Left out: {summary}.")
    log_message(f"Overlap with training images: {overlap_status}.")
    class_names = _match_classes(model, entries, dataset.display_names)
    metrics = compute_open_set_metrics(
        torch.stack(logits),
        [class_names[label] for label in labels],
        model.classes,
        assign_groups(model.classifier.config.train_counts, "mean"),
    )
    _log_unknown_classes(metrics)
    return metrics | {"overlap": overlap_status, "left_out": left_out}


def _log_unknown_classes(metrics: dict[str, Any]) -> None:
    if not (unknown := metrics["unknown_classes"]):
        return
    message = (
        f"The model has no class {format_truncated_list(list(unknown))}: "
        f"{sum(unknown.values())} of {metrics['photos']} images count as errors."
    )
    if (known_top1 := metrics["known_classes"]["top1"]) is not None:
        message += f" Top-1 is {metrics['top1']:.1%} overall and {known_top1:.1%} on known classes."
    log_message(message)


def _read_source(model: Predictor, source: Path, workspace: Workspace) -> Dataset:
    """Read `source`. If its class level is ambiguous, the model's classes decide it."""
    path = open_source(source, workspace)
    if vfn.find_root(path):
        return Dataset("VFN", vfn.read_entries(path, workspace))
    if food101.find_root(path):
        return Dataset("ETH Food-101", food101.read_entries(path))
    try:
        return read_dataset(path, LayoutOptions(), workspace)
    except AmbiguousClassLevelError:
        for level in (-1, 1):
            dataset = read_dataset(path, LayoutOptions(class_level=level), workspace)
            if set(_match_classes(model, dataset.entries, {}).values()) <= set(model.classes):
                return dataset
        raise


def _select_test_entries(entries: list[ImageEntry]) -> list[ImageEntry]:
    """Return the entries of the test split, or else of the val split, or else all."""
    for split in ("test", "val"):
        selected = [entry for entry in entries if entry.split == split]
        if any(entry.label for entry in selected):
            log_message(f"Scoring the {len(selected)} {split} images.")
            return selected
    return entries


def _match_classes(
    model: Predictor, entries: list[ImageEntry], display_names: dict[str, str]
) -> dict[str, str]:
    """Map each label to a class of the model, or else to one spelling of its unknown class.

    A label matches a class's own name, or a name that classes.csv gives to a single class.
    A numeric label is matched by its display name, because numberings differ between data sets.
    """
    details = model.classifier.config.inputs.details
    class_by_alias = index_aliases(details)
    labels = sorted({entry.label for entry in entries if entry.label})
    # A model whose classes are unnamed numbers can only be matched by number.
    has_aliases = any(list_aliases(details, label) for label in details)
    is_unnamed = not has_aliases and not set(labels).isdisjoint(model.classes)
    names = {label: label if is_unnamed else display_names.get(label, label) for label in labels}
    matches = match_class_names(names.values(), model.classes)
    spellings = unify_class_names(names.values(), [names.values()])
    return {
        label: matches.get(name) or class_by_alias.get(get_class_key(name), spellings[name])
        for label, name in names.items()
    }
