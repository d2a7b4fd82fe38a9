"""Apply corrections to a table of images.

The manifest keeps the source's labels, and has the corrections in two further columns. Splits and
subsamples are selected from the source's labels and corrected afterwards, so a correction neither
moves an image to another split nor selects an image that has no cached embedding.
"""

from collections.abc import Collection, Mapping
from pathlib import Path

import polars as pl

from foodtail.core.console import strip_control_characters
from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import find_near_matches, match_class_names, unify_class_names
from foodtail.data.corrections import DIGEST_PREFIX, Correction
from foodtail.data.readers.split_names import UNLABELED, parse_split
from foodtail.data.readers.spreadsheet import SPREADSHEET_ERROR, TOTAL

CORRECTED_LABEL, IS_EXCLUDED = pl.col("corrected_label"), pl.col("is_excluded")
MAX_NAME_LENGTH = 200


def attach_corrections(
    images: pl.DataFrame, corrections: Mapping[str, Correction], file: Path
) -> pl.DataFrame:
    """Add the columns `corrected_label` and `is_excluded`, unless no row would change.

    `corrections` must name only digests of `images`. `file` names their source in errors.
    """
    classes = _resolve_classes(corrections, set(images["label"].drop_nulls().unique()), file)
    labels = {digest: classes[label] for digest, (_, label) in corrections.items() if label}
    excluded = [digest for digest, (action, _) in corrections.items() if action == "exclude"]
    if not labels and not excluded:
        return images
    digest = pl.col("digest")
    return images.with_columns(
        corrected_label=digest.replace_strict(labels, default=None, return_dtype=pl.String),
        is_excluded=digest.is_in(excluded),
    )


def list_excluded_paths(images: pl.DataFrame) -> list[str]:
    return images.filter(IS_EXCLUDED)["path"].to_list() if _has_corrections(images) else []


def correct_labels(images: pl.DataFrame) -> pl.DataFrame:
    """Relabel the rows of `images`. An unlabeled row that gains a label becomes a training row."""
    if not _has_corrections(images):
        return images
    is_newly_labeled = (pl.col("split") == UNLABELED) & CORRECTED_LABEL.is_not_null()
    return images.with_columns(
        label=pl.coalesce(CORRECTED_LABEL, "label"),
        split=pl.when(is_newly_labeled).then(pl.lit("train")).otherwise("split"),
    )


def apply_corrections(images: pl.DataFrame) -> pl.DataFrame:
    """Relabel `images`, and drop the excluded rows and the exact repeats of a relabeled one."""
    if not _has_corrections(images):
        return images
    is_first = pl.struct("digest", "domain", "split").is_first_distinct()
    return correct_labels(images).filter(~IS_EXCLUDED, is_first | CORRECTED_LABEL.is_null())


def find_class(name: str, classes: Collection[str]) -> str | None:
    """Return the one of `classes` that `name` denotes, in any spelling."""
    return name if name in classes else match_class_names([name], classes).get(name)


def get_invalid_name_reason(name: str) -> str | None:
    """Return why `name` cannot be the name of a new class, if it cannot."""
    if len(name) > MAX_NAME_LENGTH or not any(character.isalnum() for character in name):
        return f"A new class needs a letter or digit, and at most {MAX_NAME_LENGTH} characters."
    if strip_control_characters(name) != name:
        return f"The new class {name!r} contains a control character."
    if parse_split(name) or TOTAL.fullmatch(name) or SPREADSHEET_ERROR.fullmatch(name):
        return f"The new class {name} is named like a split, a total or a spreadsheet error."
    return None


def _has_corrections(images: pl.DataFrame) -> bool:
    return "corrected_label" in images.columns


def _resolve_classes(
    corrections: Mapping[str, Correction], classes: Collection[str], file: Path
) -> dict[str, str]:
    """Map each label of `corrections` to one of `classes`, or to a class that a row declares.

    Only the action new_class declares one, so that a misspelling does not become a class.
    """
    digest_by_label = {label: digest for digest, (_, label) in corrections.items() if label}
    # One name at a time, because the file may have several spellings of a class.
    resolved = {label: find_class(label, classes) or "" for label in digest_by_label}
    new_classes = {
        label
        for action, label in corrections.values()
        if label and action == "new_class" and not resolved[label]
    }
    for label in sorted(new_classes):
        if reason := get_invalid_name_reason(label):
            raise FoodtailError(f"{file}: {reason}")
    unknown_labels = sorted(label for label, name in resolved.items() if not name)
    spellings = unify_class_names([*sorted(new_classes), *unknown_labels])
    declared = {spellings[label] for label in new_classes}
    for label in unknown_labels:
        if spellings[label] not in declared:
            near_match = find_near_matches([label], [*classes, *declared]).get(label)
            raise FoodtailError(
                f"{file}: the label {label} of {DIGEST_PREFIX}{digest_by_label[label]} is not a "
                f"class. Write {near_match or 'an existing class'} instead, or set the action to "
                "new_class."
            )
        resolved[label] = spellings[label]
    return resolved
