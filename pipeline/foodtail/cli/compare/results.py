"""A run's result, read from the files that the pipeline writes. This needs neither DVC nor git."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

from foodtail.cli.compare.fingerprint import Fingerprint
from foodtail.cli.compare.grid import Run
from foodtail.cli.compare.image_results import ImageResults
from foodtail.config.params_file import load_params
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths

CURVE_FILES = {"phase1": paths.PHASE1_CURVE, "phase2": paths.PHASE2_CURVE}

type ReadFile = Callable[[Path], bytes | None]  # by path in the project; None if it is missing


@dataclass(frozen=True)
class RunResult:
    run: Run
    experiment: str | None = None
    metrics: dict[str, Any] | None = None
    error: str | None = None
    input_fingerprint: Fingerprint = field(default_factory=dict)
    step_counts: dict[str, int] = field(default_factory=dict)  # by phase
    image_results: ImageResults | None = None


def load_result(row: str, directory: Path, scored: str | None = None) -> RunResult:
    """Return the result of the finished project in `directory`, as one run of `row`."""
    run = Run(row, load_params(directory / paths.PARAMS), scored)
    return read_result(
        run, lambda path: file.read_bytes() if (file := directory / path).exists() else None
    )


def read_result(run: Run, read_file: ReadFile) -> RunResult:
    metrics = json.loads(read_file(paths.METRICS) or "{}")
    if not (metrics := metrics.get(run.scored) if run.scored else metrics):
        raise FoodtailError(f"{paths.METRICS} has no metrics of the {run.scored or 'final'} model.")
    return RunResult(
        run,
        metrics=metrics,
        step_counts=_read_step_counts(run.scored, read_file),
        image_results=_read_image_results(run.scored, read_file),
    )


def _read_step_counts(scored: str | None, read_file: ReadFile) -> dict[str, int]:
    """Return each phase's step count, which is 0 for a phase after the `scored` model."""
    step_counts = dict.fromkeys(CURVE_FILES, 0)
    phases = {"zero_shot": [], "phase1": ["phase1"]}.get(scored or "final", list(CURVE_FILES))
    for phase in phases:
        if (curve := _read_columns(read_file(CURVE_FILES[phase]), ["step"])) is None:
            return {}
        step_counts[phase] = int(float(curve["step"][-1])) if len(curve) else 0
    return step_counts


def _read_image_results(scored: str | None, read_file: ReadFile) -> ImageResults | None:
    columns = ["digest", "label", f"{scored}_prediction" if scored else "prediction"]
    predictions = _read_columns(read_file(paths.TEST_PREDICTIONS), columns)
    if predictions is None:
        return None
    return ImageResults.create(predictions.iter_rows(), _read_groups(read_file))


def _read_groups(read_file: ReadFile) -> dict[str, str]:
    """Map each grouped image's digest to its group's smallest, which hides the group's name."""
    if not (content := read_file(paths.MANIFEST)):
        return {}
    images = pl.read_parquet(content, columns=["digest", "group"]).drop_nulls()
    keys = images.select("digest", key=pl.col("digest").min().over("group"))
    return dict(keys.sort("key").iter_rows())


def _read_columns(content: bytes | None, columns: list[str]) -> pl.DataFrame | None:
    """Return `columns` of a CSV file as text, or None if the file or one of them is missing."""
    table = pl.read_csv(content, infer_schema=False) if content else pl.DataFrame()
    return table.select(columns) if set(columns) <= set(table.columns) else None
