"""Duplicate images within and across splits."""

from collections.abc import Mapping, Sequence
from typing import Any

import polars as pl

from foodtail.data.duplicates.search import find_duplicates_within

type ImageRecord = dict[str, Any]  # path, digest, label and split


def find_duplicate_images(
    images: pl.DataFrame, cross_split_duplicates: Sequence[Mapping[str, Any]]
) -> dict[str, list[list[ImageRecord]]]:
    """Return [original, duplicate] pairs under the keys of data/audit.json.

    `cross_split_duplicates` are the duplicates of test and val images that the split stage found.
    """
    used_paths = set(images["path"])
    cross_split_pairs = [
        [
            {
                "path": duplicate["copy_of"],
                "digest": duplicate["copy_of_digest"],
                "label": duplicate["copy_of_label"],
                "split": duplicate["copy_of_split"],
            },
            {
                "path": duplicate["path"],
                "digest": duplicate["digest"],
                "label": duplicate["label"],
                "split": "train" if duplicate["path"] in used_paths else "left out",
            },
        ]
        for duplicate in cross_split_duplicates
        if duplicate["label"]
    ]
    same_split_pairs = [
        pair for split in images.partition_by("split") for pair in _find_duplicate_pairs(split)
    ]
    all_pairs = cross_split_pairs + same_split_pairs
    return {
        "two_labels": [pair for pair in all_pairs if pair[0]["label"] != pair[1]["label"]],
        "across_splits": cross_split_pairs,
        "repeats": [pair for pair in same_split_pairs if pair[0]["label"] == pair[1]["label"]],
    }


def _find_duplicate_pairs(images: pl.DataFrame) -> list[list[ImageRecord]]:
    """Pair each duplicate with one earlier occurrence, so that n occurrences give n − 1 pairs."""
    records = images.select("path", "digest", "label", "split").to_dicts()
    first_indices: dict[str, int] = {}  # by digest
    original_indices = {
        index: first_index
        for index, digest in enumerate(images["digest"])
        if (first_index := first_indices.setdefault(digest, index)) != index
    }
    paths_by_digest = {digest: records[index]["path"] for digest, index in first_indices.items()}
    for duplicate_digest, original_digest in find_duplicates_within(paths_by_digest):
        original_indices.setdefault(first_indices[duplicate_digest], first_indices[original_digest])
    return [[records[original], records[index]] for index, original in original_indices.items()]
