"""The project's images for calibrating and verifying an export."""

from collections.abc import Sequence

import polars as pl

from foodtail.core.locations import resolve_path
from foodtail.inference.export.images import ImageFiles
from foodtail.stages import paths


def list_project_images(classes: Sequence[str]) -> ImageFiles:
    """Return the images of `classes` that are on disk, which are none outside a project.

    Classes take turns, so that a prefix is balanced. Validation images precede test images, and
    target-domain images precede web images.
    """
    if not paths.SPLITS.is_file():
        return ImageFiles()
    images = (
        pl.read_parquet(paths.SPLITS)
        .filter(pl.col("label").is_in(classes))
        .unique("digest", keep="first", maintain_order=True)
        .sort("digest")
        .with_columns(index_in_class=pl.int_range(pl.len()).over("domain", "split", "label"))
        .sort(pl.col("domain") != "target", pl.col("split") == "test", "index_in_class", "digest")
    )

    def list_files(*splits: str) -> list[str]:
        files = map(resolve_path, images.filter(pl.col("split").is_in(splits))["path"])
        return [str(file) for file in files if file.is_file()]

    return ImageFiles(training=list_files("train"), held_out=list_files("val", "test"))
