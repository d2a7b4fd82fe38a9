"""The table of usable images, and the files that are left out of it.

The same files give the same bytes, with no timestamps, so DVC skips the later stages.
"""

import os
from collections.abc import Mapping

import polars as pl

from foodtail.core.digests import compute_file_digests
from foodtail.core.locations import get_project_root
from foodtail.data.class_names import unify_class_names
from foodtail.data.decode import get_unreadable_reason
from foodtail.data.duplicates.signatures import find_unreadable_images
from foodtail.data.readers.entries import ImageEntry
from foodtail.data.table import COLUMNS, map_digests_to_paths


def build_manifest(
    entries_by_domain: Mapping[str, list[ImageEntry]],
) -> tuple[pl.DataFrame, dict[str, str]]:
    """Return one row for each usable image, and the reason for each path that is left out.

    `split` is null if the layout states none.
    """
    root_prefix = f"{get_project_root()}{os.sep}"
    left_out: dict[str, str] = {}
    usable = []
    for domain, entries in entries_by_domain.items():
        for entry in entries:
            if reason := _get_skip_reason(entry, domain):
                left_out[entry.file.removeprefix(root_prefix)] = reason
            else:
                usable.append((entry, domain))
    digests = compute_file_digests([entry.file for entry, _ in usable])
    rows = [
        (
            entry.file.removeprefix(root_prefix),
            entry.label,
            domain,
            entry.split,
            digest,
            entry.group,
        )
        for (entry, domain), digest in zip(usable, digests, strict=True)
    ]
    images = pl.DataFrame(rows, dict.fromkeys(COLUMNS, pl.String), orient="row")

    reasons = find_unreadable_images(map_digests_to_paths(images))
    is_unreadable = pl.col("digest").is_in(list(reasons))
    unreadable_rows = images.filter(is_unreadable).select("path", "digest").rows()
    left_out |= {path: reasons[digest] for path, digest in unreadable_rows}
    # A class is spelled as in the target domain's training split.
    images = images.filter(~is_unreadable).sort(
        pl.col("domain") != "target", pl.col("split") != "train", "path"
    )
    labels = (
        images.select("domain", "split", "label").drop_nulls("label").unique(maintain_order=True)
    )
    labels_by_split = labels.group_by("domain", "split").agg("label")["label"].to_list()
    spellings = unify_class_names(labels["label"], labels_by_split)
    return images.with_columns(pl.col("label").replace(spellings)), left_out


def _get_skip_reason(entry: ImageEntry, domain: str) -> str | None:
    if entry.skip_reason:
        return entry.skip_reason
    if domain == "source" and entry.split in ("val", "test"):
        return "it is a val or test image of the web domain, which is only trained on"
    try:
        entry.file.encode()
    except UnicodeEncodeError:
        return "its name is not UTF-8"
    return get_unreadable_reason(entry.file)
