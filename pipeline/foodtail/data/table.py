"""The tables of images that stages exchange."""

import io
from pathlib import Path

import polars as pl

from foodtail.core.files import write_bytes

COLUMNS = ("path", "label", "domain", "split", "digest", "group")


def map_digests_to_paths(images: pl.DataFrame) -> dict[str, str]:
    """Return one path for each distinct image."""
    return dict(zip(images["digest"], images["path"], strict=True))


def write_table(table: pl.DataFrame, file: Path, metadata: dict[str, str] | None = None) -> None:
    """Write through Python's I/O, because polars reports a full disk as a malformed file."""
    table.write_parquet(content := io.BytesIO(), metadata=metadata)
    write_bytes(file, content.getbuffer())
