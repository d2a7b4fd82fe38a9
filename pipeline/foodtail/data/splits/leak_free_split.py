"""Hold out test images so that all duplicates of an image are in the same split."""

import polars as pl

from foodtail.data.duplicates.leakage import mark_duplicates
from foodtail.data.duplicates.search import find_duplicates_within
from foodtail.data.splits.hold_out import assign_hold_out_split
from foodtail.data.splits.split_history import IS_ELIGIBLE, format_history_key, read_previous_splits
from foodtail.data.table import map_digests_to_paths

MAX_ROUNDS = 8


def split_without_leakage(images: pl.DataFrame, fraction: float, seed: int) -> pl.DataFrame:
    """Return `images` with `split` assigned, and `copy_of` set on duplicates that still leak.

    Mirrored and stretched duplicates are found only by an index of test images, which is several
    times larger per image. So each round adds the pairs that cross the split, and splits again.
    """
    eligible, ineligible = images.filter(IS_ELIGIBLE), images.filter(~IS_ELIGIBLE)
    previous = read_previous_splits(eligible, format_history_key(seed, fraction))
    duplicates = find_duplicates_within(map_digests_to_paths(eligible.sort("digest")))
    digest_by_path = dict(eligible.select("path", "digest").iter_rows())
    leaked_duplicates: set[tuple[str, str]] = set()
    for _ in range(MAX_ROUNDS):
        assigned = assign_hold_out_split(
            eligible,
            fraction,
            seed,
            duplicates=duplicates,
            leaked_duplicates=leaked_duplicates,
            previous=previous,
        )
        marked = mark_duplicates(pl.concat([assigned, ineligible]))
        crossing = marked.filter(IS_ELIGIBLE).select("digest", "copy_of").drop_nulls()
        pairs = {(digest, digest_by_path[path]) for digest, path in crossing.iter_rows()}
        if pairs <= leaked_duplicates:
            break
        leaked_duplicates |= pairs
    return marked
