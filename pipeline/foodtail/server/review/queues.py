"""The items of the review queues. An item is the images that take one decision."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

import polars as pl

from foodtail.core.csv_writer import FORMULA_PATTERN
from foodtail.data.readers.split_names import UNLABELED
from foodtail.server.review.catalog import Catalog

GUESS_COUNT = 3
ESCAPE_PATTERN = re.compile(f"^'(?={FORMULA_PATTERN.removeprefix('^')})")

type Record = Mapping[str, Any]  # path and split, and optionally digest and `top`


class Item(TypedDict):
    images: list[dict[str, str | None]]  # digest, path, the source's label, and split
    guesses: list[dict[str, Any]]  # label and probability, in descending order
    reason: str | None


def list_audit_items(findings: Iterable[Record | list[Record]], catalog: Catalog) -> list[Item]:
    """Return an item for each finding of data/audit.json, which is an image or a pair."""
    groups = ([finding] if isinstance(finding, Mapping) else finding for finding in findings)
    return _create_items(groups, catalog)


def list_mistake_items(predictions: pl.DataFrame, catalog: Catalog) -> list[Item]:
    """Return the misclassified test images, most confident first. All columns are strings."""
    mistakes = (
        predictions.filter(pl.col("prediction") != pl.col("label"))
        .drop("path")
        .join(catalog.splits.filter(split="test").select("digest", "path", "split"), on="digest")
        .sort(-pl.col("probability").cast(pl.Float64), "path")
        .unique("digest", keep="first", maintain_order=True)
    )
    suffixes = ["", *(f"_{rank}" for rank in range(2, GUESS_COUNT + 1))]
    records = mistakes.to_dicts()
    for record in records:
        record["top"] = [
            {
                "label": ESCAPE_PATTERN.sub("", label),
                "probability": float(record[f"probability{suffix}"]),
            }
            for suffix in suffixes
            if (label := record.get(f"prediction{suffix}"))
        ]
    return _create_items(([record] for record in records), catalog)


def list_suggestion_items(suggestions: pl.DataFrame, catalog: Catalog) -> list[Item]:
    """Return an item for each rank. The images of one unknown dish share theirs."""
    groups = suggestions.with_columns(split=pl.lit(UNLABELED)).partition_by("rank")
    return _create_items((group.to_dicts() for group in groups), catalog)


def _create_items(groups: Iterable[Sequence[Record]], catalog: Catalog) -> list[Item]:
    """Return an item for each group of records, without the images that are no longer listed."""
    items: list[Item] = []
    for records in groups:
        images = [
            {
                "digest": digest,
                "path": record["path"],
                "label": catalog.labels_by_digest[digest][record["path"]],
                "split": record["split"],
            }
            for record in records
            if (digest := catalog.digest_by_path.get(record["path"]))
            if record.get("digest") in (None, digest)
        ]
        if images:
            guesses = _average_guesses(records)
            items.append(Item(images=images, guesses=guesses, reason=records[0].get("reason")))
    return items


def _average_guesses(records: Sequence[Record]) -> list[dict[str, Any]]:
    rankings = [record["top"] for record in records if record.get("top")]
    probabilities: Counter[str] = Counter()
    for ranking in rankings:
        for guess in ranking:
            probabilities[guess["label"]] += guess["probability"] / len(rankings)
    return [
        {"label": label, "probability": round(probability, 4)}
        for label, probability in probabilities.most_common(GUESS_COUNT)
    ]
