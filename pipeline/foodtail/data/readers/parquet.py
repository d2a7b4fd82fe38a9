"""Parquet annotations, and Hugging Face shards whose embedded images are extracted once."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from foodtail.core.console import show_progress
from foodtail.core.errors import FoodtailError
from foodtail.data.readers.entries import LayoutOptions
from foodtail.data.readers.json_tables import create_table
from foodtail.data.readers.tables import Table
from foodtail.data.readers.workspace import Workspace

IMAGE_BATCH_SIZE = 32
BUFFER_SIZE = 2**20  # without it, a whole column chunk is read at once


def read_parquet_table(
    file: Path, options: LayoutOptions, workspace: Workspace
) -> tuple[Table, str | None]:
    """Return the table, and the title of its column of extracted images if it has one."""
    try:
        with pq.ParquetFile(file, buffer_size=BUFFER_SIZE, pre_buffer=False) as shard:
            binary_titles = [field.name for field in shard.schema_arrow if _has_bytes(shard, field)]
            table = create_table(file, _iterate_records(shard, binary_titles))
            if not binary_titles:
                return table, None
            title = _select_image_column(file, binary_titles, options)
            directory = workspace.derive_directory(
                file, lambda output: _extract_images(shard, title, output), variant=title
            )
            row_count = shard.metadata.num_rows
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):  # such as a full disk
            raise
        raise FoodtailError(f"{file} is not a valid Parquet file: {error}") from error
    table.columns[title] = [f"{directory}/{_format_file_name(index)}" for index in range(row_count)]
    table.row_numbers = range(1, row_count + 1)
    return table, title


def _has_bytes(shard: pq.ParquetFile, field: pa.Field) -> bool:
    if pa.types.is_struct(field.type) and field.type.get_field_index("bytes") >= 0:
        # A data set that references its files has null bytes.
        batch = next(shard.iter_batches(IMAGE_BATCH_SIZE, columns=[field.name]), None)
        return batch is None or any(map(_get_bytes, batch.column(0).to_pylist()))
    return bool(pa.types.is_binary(field.type) or pa.types.is_large_binary(field.type))


def _select_image_column(file: Path, titles: list[str], options: LayoutOptions) -> str:
    if options.path_column in titles:
        return options.path_column
    if len(titles) > 1:
        raise FoodtailError(
            f"{file} has images in the columns {', '.join(titles)}. Set data.path_column to one."
        )
    return titles[0]


def _iterate_records(shard: pq.ParquetFile, binary_titles: list[str]) -> Iterator[dict[str, Any]]:
    """Yield the rows without their images, with each ClassLabel index replaced by its name."""
    class_names = _read_class_names(shard)
    titles = [
        field.name
        for field in shard.schema_arrow
        if field.name not in binary_titles and not _is_float_list(field.type)
    ]
    for batch in shard.iter_batches(4096, columns=titles):
        for record in batch.to_pylist():
            for title, names in class_names.items():
                if isinstance(index := record.get(title), int):
                    record[title] = names[index] if 0 <= index < len(names) else None
            yield record


def _is_float_list(data_type: pa.DataType) -> bool:
    return hasattr(data_type, "value_field") and pa.types.is_floating(data_type.value_type)


def _read_class_names(shard: pq.ParquetFile) -> dict[str, list[str]]:
    try:
        features = json.loads(shard.schema_arrow.metadata[b"huggingface"])["info"]["features"]
        return {title: item["names"] for title, item in features.items() if "names" in item}
    except TypeError, KeyError, ValueError:
        return {}


def _extract_images(shard: pq.ParquetFile, title: str, output_directory: Path) -> None:
    index = 0
    with show_progress("Extracting images", shard.metadata.num_rows) as advance:
        for batch in shard.iter_batches(IMAGE_BATCH_SIZE, columns=[title], use_threads=False):
            for value in batch.column(0).to_pylist():
                (output_directory / _format_file_name(index)).write_bytes(_get_bytes(value))
                index += 1
            advance(len(batch))


def _get_bytes(value: Any) -> bytes:
    return (value["bytes"] if isinstance(value, dict) else value) or b""


def _format_file_name(index: int) -> str:
    return f"{index:07}.jpg"  # the decoder detects the format from the content
