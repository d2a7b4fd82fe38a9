"""Detect leakage: duplicates of evaluation images in the other splits."""

import polars as pl

from foodtail.data.duplicates.search import find_duplicates_across
from foodtail.data.table import map_digests_to_paths

SPLIT = pl.col("split")


def mark_duplicates(images: pl.DataFrame) -> pl.DataFrame:
    """Add `copy_of`: the path of the test image, or else val image, that a row duplicates."""
    images = images.with_columns(copy_of=pl.lit(None, pl.String))
    for split, is_query in (("test", SPLIT != "test"), ("val", ~SPLIT.is_in(["test", "val"]))):
        originals = map_digests_to_paths(images.filter(split == SPLIT))
        duplicates = find_duplicates_across(
            map_digests_to_paths(images.filter(is_query)), originals
        )
        paths = {digest: originals[original] for digest, original in duplicates.items()}
        original_path = pl.col("digest").replace_strict(paths, default=None, return_dtype=pl.String)
        images = images.with_columns(
            copy_of=pl.coalesce("copy_of", pl.when(is_query).then(original_path))
        )
    return images
