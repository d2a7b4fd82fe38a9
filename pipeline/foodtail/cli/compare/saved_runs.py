"""A comparison's saved runs: one record per row and seed, to which later runs are added.

The records are a CSV file. Their per-image results are in a JSON file of the same name.
"""

import csv
import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, Json

from foodtail.cli.compare.fingerprint import (
    Fingerprint,
    are_comparable,
    fingerprint_settings,
    hash_value,
)
from foodtail.cli.compare.grid import Settings, format_setting
from foodtail.cli.compare.image_results import (
    ImageResults,
    read_image_results,
    write_image_results,
)
from foodtail.cli.compare.results import CURVE_FILES, RunResult
from foodtail.config.params_file import flatten_settings
from foodtail.core.console import log_message
from foodtail.core.csv_writer import write_csv
from foodtail.data.splits.class_groups import GROUPS
from foodtail.evaluation.report.redaction import redact_paths

METRICS = (*GROUPS, "balanced", "top1", "top5", "zero_shot.balanced")
STEP_COLUMNS = {phase: f"{phase}.steps" for phase in CURVE_FILES}
COLUMNS = ("row", "seed", "experiment", "error", *METRICS, *STEP_COLUMNS.values(), "provenance")
SUFFIXES = (".csv", ".json", ".md", ".tex", ".png")


class Provenance(BaseModel):
    format: Literal[1, 2] = 1
    row: str  # without the apostrophe that the `row` column puts before a formula character
    row_id: str  # distinguishes rows whose names are equal once their paths are redacted
    changes: Settings  # from params.yaml
    settings: Settings = {}  # all of them, since format 2
    fingerprint: Fingerprint


class RunRecord(BaseModel):
    seed: int
    experiment: str | None = None
    error: str | None = None
    metrics: dict[str, float]
    step_counts: dict[str, int] = {}  # by phase
    image_results: ImageResults | None = None
    provenance: Json[Provenance]
    user_cells: dict[str, str] = {}  # from columns that a user added

    @property
    def key(self) -> str:
        return f"row {self.provenance.row_id}, seed {self.seed}"

    @property
    def is_finished(self) -> bool:
        return self.error is None


def save_results(
    results: Sequence[RunResult], directory: Path, name: str
) -> tuple[Path, list[RunRecord]]:
    """Merge `results` into the first of name.csv, name-2.csv, ... that is comparable or unused.

    Returns that file and all its records.
    """
    records = [create_record(result) for result in results]
    files = _iterate_files(directory, name)
    while True:
        try:
            saved_records = _read_records(file := next(files))
        except ValueError, csv.Error:
            log_message(
                f"{file} is not a comparison that this version of foodtail can read: expected "
                "comma-separated UTF-8 with a provenance column, and an intact .json file."
            )
            continue
        if saved_records is not None and (merged := _merge_records(saved_records, records)):
            _write_records(merged, file)
            return file, merged


def list_saved_records(directory: Path, name: str) -> list[RunRecord]:
    """Return the readable records of name.csv, name-2.csv, ..."""
    records = []
    for file in itertools.takewhile(_is_name_used, _iterate_files(directory, name)):
        with suppress(ValueError, csv.Error):
            records += _read_records(file) or []
    return records


def list_metric_names(records: Sequence[RunRecord]) -> list[str]:
    """Return the metrics that any of `records` has, in column order."""
    return [name for name in METRICS if any(name in record.metrics for record in records)]


def create_record(result: RunResult) -> RunRecord:
    run = result.run
    settings = flatten_settings(run.params.model_dump(exclude={"seed"})) | {"scored": run.scored}
    changes = {
        key: _redact_value(settings.get(key))
        for key in run.base_settings | settings
        if settings.get(key) != run.base_settings.get(key)
    }
    fingerprint = fingerprint_settings(run) | result.input_fingerprint
    if result.experiment:
        fingerprint[f"run {hash_value(run.title)}"] = result.experiment
    provenance = Provenance(
        format=2,
        row=redact_paths(run.row),
        row_id=hash_value(run.row),
        changes=changes,
        settings={
            key: redact_paths(value) if isinstance(value, str) else _redact_value(value)
            for key, value in settings.items()
            if key != "compute.address"
        },
        fingerprint=fingerprint,
    )
    metrics = flatten_settings(result.metrics or {})
    return RunRecord(
        seed=run.params.seed,
        experiment=result.experiment,
        error=None if result.error is None else redact_paths(result.error) or "failed",
        metrics={key: metrics[key] for key in METRICS if metrics.get(key) is not None},
        step_counts=result.step_counts,
        image_results=result.image_results,
        provenance=provenance.model_dump_json(),  # type: ignore[arg-type]
    )


def _iterate_files(directory: Path, name: str) -> Iterator[Path]:
    yield directory / f"{name}.csv"
    yield from (directory / f"{name}-{number}.csv" for number in itertools.count(2))


def _is_name_used(file: Path) -> bool:
    return any(file.with_suffix(suffix).exists() for suffix in SUFFIXES)


def _redact_value(value: object) -> object:
    """Replace a value that contains an absolute path with its hash."""
    text = json.dumps(value, ensure_ascii=False) if not isinstance(value, str) else value
    return value if redact_paths(text) == text else hash_value(value)


def _merge_records(
    saved_records: list[RunRecord], records: list[RunRecord]
) -> list[RunRecord] | None:
    """Return None if a finished saved run is not comparable. A failure replaces no result."""
    fingerprint: Fingerprint = {}
    for record in records:
        fingerprint |= record.provenance.fingerprint
    merged = {}
    for record in saved_records:
        if are_comparable(record.provenance.fingerprint, fingerprint):
            merged[record.key] = record
        elif record.is_finished:
            return None
    for record in records:
        previous = merged.get(record.key, record)
        if record.is_finished or not previous.is_finished:
            merged[record.key] = record.model_copy(update={"user_cells": previous.user_cells})
            if record.experiment and not record.image_results:  # `dvc gc` deleted its copy
                merged[record.key].image_results = previous.image_results
        else:
            merged[record.key] = previous
    return list(merged.values())


def _read_records(file: Path) -> list[RunRecord] | None:
    """Return None if only other files have this name. Raise if the saved files are invalid."""
    if not file.exists():
        return None if _is_name_used(file) else []
    with file.open(encoding="utf-8-sig", newline="") as stream:
        records = [_parse_record(cells) for cells in csv.DictReader(stream)]
    if not records:
        raise ValueError(f"{file} has no records.")
    results_by_run = read_image_results(file.with_suffix(".json"))
    for record in records:
        record.image_results = results_by_run.get(record.key) if record.is_finished else None
    return records


def _parse_record(row: dict[str, str]) -> RunRecord:
    cells: dict[str, Any] = {column: cell for column, cell in row.items() if cell}
    generated_columns = {
        *COLUMNS,
        *Provenance.model_validate_json(cells.get("provenance", "")).settings,
    }
    fields = {
        "metrics": {column: cells[column] for column in METRICS if column in cells},
        "step_counts": {phase: cells[key] for phase, key in STEP_COLUMNS.items() if key in cells},
        "user_cells": {key: cell for key, cell in cells.items() if key not in generated_columns},
    }
    return RunRecord.model_validate(cells | fields)


def _write_records(records: list[RunRecord], file: Path) -> None:
    metric_names = list_metric_names(records)
    setting_texts = pl.DataFrame(
        [
            {key: format_setting(value) for key, value in record.provenance.settings.items()}
            for record in records
        ],
        infer_schema_length=None,
    )
    varying_columns = [column for column in setting_texts if column.drop_nulls().n_unique() > 1]
    rows = [
        {"row": record.provenance.row}
        | record.model_dump(include={"seed", "experiment", "error"})
        | {metric: record.metrics.get(metric) for metric in metric_names}
        | {column: record.step_counts.get(phase) for phase, column in STEP_COLUMNS.items()}
        | {column.name: column[index] for column in varying_columns}
        | {"provenance": record.provenance.model_dump_json(exclude_unset=True)}
        | record.user_cells
        for index, record in enumerate(records)
    ]
    write_csv(pl.DataFrame(rows, infer_schema_length=None), file)
    results_by_run = {run.key: run.image_results for run in records if run.image_results}
    write_image_results(results_by_run, file.with_suffix(".json"))
