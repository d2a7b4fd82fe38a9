"""The plot of accuracy against a numeric setting that a comparison sweeps."""

import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from foodtail.cli.compare.grid import Settings
from foodtail.cli.compare.saved_runs import RunRecord
from foodtail.evaluation.report import figures

MIN_SWEEP_VALUES = 3


def plot_sweep(records: Sequence[RunRecord], base_settings: Settings, output_file: Path) -> None:
    """Plot accuracy against the swept setting. A row outside the sweep is a horizontal line."""
    run_settings = [base_settings | record.provenance.changes for record in records]
    if (swept_key := _find_swept_key(run_settings)) is None:
        output_file.unlink(missing_ok=True)
        return
    points_by_series = defaultdict(list)
    for record, settings in zip(records, run_settings, strict=True):
        point = {
            "row": record.provenance.row,
            "x": float(settings.pop(swept_key)),
            "y": record.metrics.get("balanced", math.nan),
        }
        points_by_series[repr(sorted(settings.items()))].append(point)
    axes = figures.create_axes(f"Accuracy by {swept_key}", swept_key, "mean per-class top-1, %")
    for index, points in enumerate(points_by_series.values()):
        accuracy = 100 * pl.col("y")
        means = (
            pl.DataFrame(points)
            .group_by("x")
            .agg(pl.col("row").first(), y=accuracy.mean(), std=accuracy.std().fill_null(0))
            .sort("x")
        )
        label = figures.sanitize_label(means["row"][0], max_length=40)
        if len(means) == 1:
            axes.axhline(means["y"][0], color=f"C{index}", linestyle="--", label=label)
        else:
            axes.errorbar(
                means["x"],
                means["y"],
                means["std"],
                fmt="o-",
                color=f"C{index}",
                capsize=3,
                label=f"{label}, …",
            )
    figures.write_with_legend(axes, output_file)


def _find_swept_key(run_settings: Sequence[Settings]) -> str | None:
    """Return the numeric key with the most distinct values, if it has MIN_SWEEP_VALUES."""
    value_counts = {
        key: len({settings[key] for settings in run_settings})
        for key in (run_settings or [{}])[0]
        if all(type(settings.get(key)) in (int, float) for settings in run_settings)
    }
    candidates = [key for key, count in value_counts.items() if count >= MIN_SWEEP_VALUES]
    return max(candidates, key=value_counts.__getitem__, default=None)
