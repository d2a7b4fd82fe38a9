"""The images and classes that the project lists, which are all that the page can show."""

import io
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

import polars as pl

from foodtail.core.errors import FoodtailError
from foodtail.data.corrections import Correction
from foodtail.data.decode import decode_image, read_image_bytes
from foodtail.data.readers.class_list import ClassDetails, ClassList
from foodtail.data.splits.relabeling import find_class, get_invalid_name_reason

EXAMPLE_COUNT = 8  # more than the page shows, because it omits those that a decision removes
JPEG_QUALITY = 88


class Catalog:
    """`manifest` has the source's labels, and `splits` has the labels of the last `dvc repro`."""

    def __init__(self, manifest: pl.DataFrame, splits: pl.DataFrame, details: ClassList) -> None:
        self.splits, self._details = splits, details
        self._source_classes = set(manifest["label"].drop_nulls().unique())
        self.labels_by_digest: dict[str, dict[str, str | None]] = {}  # then by path
        self.digest_by_path: dict[str, str] = {}
        for digest, path, label in manifest.select("digest", "path", "label").iter_rows():
            self.labels_by_digest.setdefault(digest, {})[path] = label
            self.digest_by_path[path] = digest

    def describe_classes(self, suspect_paths: Collection[str]) -> list[dict[str, Any]]:
        """Return each class's names and example digests. Training images go first."""
        examples = (
            self.splits.drop_nulls("label")
            .filter(~pl.col("path").is_in(list(suspect_paths)))
            .sort(pl.col("split") != "train", pl.col("domain") != "target", "digest")
            .group_by("label")
            .agg(pl.col("digest").unique(maintain_order=True).head(EXAMPLE_COUNT))
        )
        examples_by_label = dict(examples.iter_rows())
        details = defaultdict(ClassDetails, self._details)
        return [
            {
                "label": label,
                "display_name": details[label].display_name,
                "other_names": details[label].other_names,
                "examples": examples_by_label.get(label, []),
            }
            for label in sorted({*self._source_classes, *self._details})
        ]

    def resolve_label(self, name: str, corrections: Iterable[Correction]) -> Correction:
        """Return the correction that assigns the class `name`, in that class's known spelling."""
        if label := find_class(name, self._source_classes):
            return Correction("relabel", label)
        declared = {label for action, label in corrections if label and action == "new_class"}
        label = find_class(name, declared) or find_class(name, self._details)
        if label is None and (reason := get_invalid_name_reason(name)):
            raise FoodtailError(reason)
        return Correction("new_class", label or name)

    def render_jpeg(self, digest: str, max_size: int) -> bytes:
        """Return the image without metadata, within `max_size` pixels on each axis."""
        path = next(iter(self.labels_by_digest[digest]))
        image = decode_image(read_image_bytes(path, digest), max_size // 2)
        image.thumbnail((max_size, max_size))
        image.info = {}
        image.save(buffer := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        return buffer.getvalue()
