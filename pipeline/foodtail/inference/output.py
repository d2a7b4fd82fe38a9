"""Streaming of predictions as a text table, CSV or JSON."""

import json
import os
import textwrap
from collections.abc import Iterable, Iterator
from itertools import batched
from typing import NamedTuple

import polars as pl

from foodtail.core.console import strip_control_characters
from foodtail.core.csv_writer import format_csv
from foodtail.inference.prediction import ClassProbability, Prediction
from foodtail.inference.predictor import BATCH_SIZE

RESERVED_COLUMNS = ("path", "label", "probability", "sure")


class OutputRow(NamedTuple):
    path: str
    entry: ClassProbability
    sure: bool | None


def format_json_chunks(predictions: Iterable[Prediction], model_id: str) -> Iterator[str]:
    """Yield a JSON array with one object per image, in whole lines, as a progress bar requires."""
    is_empty = True
    for prediction in predictions:
        text = json.dumps(serialize_prediction(prediction, model_id), indent=2).removesuffix("}")
        yield ("[\n" if is_empty else "  },\n") + textwrap.indent(text, "  ")
        is_empty = False
    yield "[]\n" if is_empty else "  }\n]\n"


def format_csv_chunks(predictions: Iterable[Prediction]) -> Iterator[str]:
    """Yield the text of a CSV file with one row per top-k class."""
    header = ""
    for rows in _iterate_row_batches(predictions):
        table = pl.DataFrame(list(map(_create_csv_record, rows)))
        yield format_csv(table).removeprefix(header)
        header = header or format_csv(table.clear())
    if not header:
        yield format_csv(pl.DataFrame([], RESERVED_COLUMNS))


def format_table_chunks(predictions: Iterable[Prediction]) -> Iterator[str]:
    """Yield lines with one top-k class each. The name column is as wide as the longest so far."""
    name_width = 0
    for rows in _iterate_row_batches(predictions):
        names = [
            ("not sure, perhaps " if sure is False else "")
            + strip_control_characters(entry.details.get("display_name", entry.label))
            for _, entry, sure in rows
        ]
        name_width = max(name_width, *map(len, names))
        yield "".join(
            f"{entry.probability:6.1%}  {name:{name_width}}  {strip_control_characters(path)}\n"
            for name, (path, entry, _) in zip(names, rows, strict=True)
        )


def serialize_prediction(prediction: Prediction, model_id: str) -> dict[str, object]:
    top = [
        entry._asdict() | ({"details": entry.details} if entry.details else {})
        for entry in prediction.top
    ]
    return {
        "path": prediction.path,
        **(top[0] if top else {"label": None, "probability": None}),
        "sure": prediction.sure,
        "top": top,
        "error": prediction.error,
        "model_id": model_id,
    }


def _iterate_row_batches(predictions: Iterable[Prediction]) -> Iterator[list[OutputRow]]:
    """Yield the rows of each batch that has a readable image."""
    for batch in batched(predictions, BATCH_SIZE, strict=False):
        rows = [
            OutputRow(
                os.fsencode(prediction.path or "").decode(errors="replace"), entry, prediction.sure
            )
            for prediction in batch
            for entry in prediction.top
        ]
        if rows:
            yield rows


def _create_csv_record(row: OutputRow) -> dict[str, object]:
    values = (row.path, row.entry.label, round(row.entry.probability, 6), row.sure)
    details = {
        f"class_{key}" if key in RESERVED_COLUMNS else key: value
        for key, value in row.entry.details.items()
    }
    return {**dict(zip(RESERVED_COLUMNS, values, strict=True)), **details}
