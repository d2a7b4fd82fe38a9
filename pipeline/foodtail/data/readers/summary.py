"""A description of what was read, for the user to check."""

from collections import Counter, defaultdict
from itertools import chain
from pathlib import Path

from foodtail.core.console import format_truncated_list
from foodtail.data.class_names import unify_class_names
from foodtail.data.readers.entries import Dataset

MAX_LISTED_CLASSES = 12


def list_classes(*datasets: Dataset) -> list[str]:
    """Return one spelling of each class, preferring that of the first training split."""
    labels_by_split = defaultdict(set)
    for index, dataset in enumerate(datasets):
        for entry in dataset.entries:
            if entry.label and not entry.skip_reason:
                labels_by_split[index, entry.split != "train", entry.split or ""].add(entry.label)
    label_lists = [sorted(labels_by_split[key]) for key in sorted(labels_by_split)]
    return sorted(set(unify_class_names(chain(*label_lists), label_lists).values()))


def format_summary(dataset: Dataset) -> str:
    """Return the layout, the classes, the images per split, and what is left out and why."""
    usable = [entry for entry in dataset.entries if entry.label and not entry.skip_reason]
    classes = list_classes(dataset)
    names = [
        f"{label} ({name})" if (name := dataset.display_names.get(label)) else label
        for label in classes
    ]
    counts = Counter(entry.split or "train" for entry in usable)
    splits = ", ".join(f"{counts[key]} {key}" for key in ("train", "val", "test") if counts[key])
    if counts.keys() == {"train"}:
        splits = f"{counts['train']}, with no test split"
    elif "test" not in counts:
        splits += " (val serves as the test set)"
    lines = [
        f"Layout: {dataset.layout}",
        f"Classes ({len(classes)}): {format_truncated_list(names, MAX_LISTED_CLASSES)}",
        f"Images: {splits}",
    ]
    if groups := {entry.group for entry in usable if entry.group}:
        lines.append(f"Groups: {len(groups)}")
    skipped = defaultdict(list)
    for entry in dataset.entries:
        if entry.skip_reason:
            skipped[entry.skip_reason].append(entry.file)
    for reason, files in skipped.items():
        example = "/".join(Path(files[0]).parts[-2:])
        lines.append(f"Left out: {len(files)}, such as {example} ({reason})")
    if dataset.unread_files:
        lines.append(f"Not read as annotations: {format_truncated_list(dataset.unread_files)}")
    return "\n".join([*lines, *dataset.notes])
