"""The file formats of the features stage's outputs: the feature table and the encoder directory."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.parquet
import safetensors.torch
import torch
from torch import Tensor

from foodtail.core.errors import FoodtailError
from foodtail.encoders.spec import InputSpec
from foodtail.models.dataset import SplitDataset
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.feature_table import as_tensor
from foodtail.models.model_config import ModelConfig
from foodtail.models.text import EmbedTexts
from foodtail.stages import paths

INPUT_SPEC = "inputs.json"
CLASS_EMBEDDINGS = "names.safetensors"
POOL_WEIGHTS = "pool.safetensors"
CELLS = "cells.npy"  # of the training images, in the table's order
THUMBNAILS = "thumbnails.bin"  # concatenated; the table has the offsets
SENTENCES = "sentences.parquet"
CAPTION_CHECKPOINT = "caption_encoder.safetensors"

type FeatureChunk = tuple[pl.DataFrame, np.ndarray | None]  # table rows, and their cells


def write_thumbnails(thumbnails: Iterable[bytes], file: Path) -> pl.DataFrame:
    """Return the `start` and `end` offsets of each thumbnail."""
    with file.open("wb") as stream:
        sizes = pl.Series([stream.write(thumbnail) for thumbnail in thumbnails])
    return pl.DataFrame({"start": sizes.cum_sum() - sizes, "end": sizes.cum_sum()})


def write_feature_chunks(
    chunks: Iterable[FeatureChunk], table_file: Path, cells_file: Path, *, train_count: int
) -> None:
    """Write one chunk at a time, so that memory does not grow with the data set."""
    with ExitStack() as stack:
        table_writer = cells_stream = None
        for rows, cells in chunks:
            table = rows.to_arrow()
            table_writer = table_writer or stack.enter_context(
                pyarrow.parquet.ParquetWriter(table_file, table.schema, use_dictionary=False)
            )
            table_writer.write_table(table)
            if cells is None:
                continue
            if cells_stream is None:
                cells_stream = stack.enter_context(cells_file.open("wb"))
                header = np.lib.format.header_data_from_array_1_0(cells)
                header["shape"] = (train_count, *cells.shape[1:])
                np.lib.format.write_array_header_1_0(cells_stream, header)
            cells_stream.write(cells[(rows["split"] == "train").to_numpy()].tobytes())


def read_split_table(split: str) -> pl.DataFrame:
    rows = pl.scan_parquet(paths.FEATURES).filter(pl.col("split") == split)
    return rows.collect().rechunk().with_row_index("row_index")


def read_encoder_outputs() -> EncoderOutputs:
    def read_optional[T](name: str, read: Callable[[Path], T]) -> T | None:
        return read(file) if (file := paths.ENCODER / name).exists() else None

    load_tensors = safetensors.torch.load_file
    return EncoderOutputs(
        inputs=InputSpec.model_validate_json((paths.ENCODER / INPUT_SPEC).read_bytes()),
        class_embeddings=read_optional(CLASS_EMBEDDINGS, lambda file: load_tensors(file)["names"]),
        embed_sentences=read_optional(SENTENCES, _read_sentence_embeddings),
        caption_checkpoint=read_optional(CAPTION_CHECKPOINT, Path),
        pool_weights=read_optional(POOL_WEIGHTS, load_tensors),
        read_cells=read_optional(CELLS, lambda file: partial(_read_cells, file)),
        thumbnails=read_optional(THUMBNAILS, lambda file: np.asarray(np.memmap(file, mode="r"))),
    )


def read_dataset(split: str, config: ModelConfig) -> SplitDataset:
    return SplitDataset(read_split_table(split), config, read_encoder_outputs())


def _read_cells(file: Path, indices: np.ndarray) -> Tensor:
    """Read the rows at `indices` without memory mapping, to keep resident memory small."""
    with file.open("rb", buffering=0) as stream:
        np.lib.format.read_magic(stream)
        shape, _, dtype = np.lib.format.read_array_header_1_0(stream)
        cells, offset = np.empty((indices.size, *shape[1:]), dtype), stream.tell()
        for row, index in zip(cells, indices.flatten().tolist(), strict=True):
            stream.seek(offset + index * row.nbytes)
            if (byte_count := stream.readinto(row)) < row.nbytes:
                raise FoodtailError(
                    f"{file} is truncated: row {index} has {byte_count} bytes, expected "
                    f"{row.nbytes}. Run `dvc repro`."
                )
    return torch.from_numpy(cells).unflatten(0, indices.shape)


def _read_sentence_embeddings(file: Path) -> EmbedTexts:
    table = pl.read_parquet(file)
    index_by_phrase = {phrase: index for index, phrase in enumerate(table["phrase"])}
    embeddings = as_tensor(table["embedding"])
    return lambda phrases: embeddings[[index_by_phrase[phrase] for phrase in phrases]]
