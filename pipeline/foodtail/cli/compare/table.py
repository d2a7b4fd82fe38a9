"""A comparison's summary table, as a pure function of its run records."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from foodtail.cli.compare.fingerprint import hash_value
from foodtail.cli.compare.grid import Settings
from foodtail.cli.compare.image_results import estimate_balanced_gain
from foodtail.cli.compare.results import CURVE_FILES
from foodtail.cli.compare.saved_runs import RunRecord, list_metric_names
from foodtail.core.console import strip_control_characters
from foodtail.core.errors import FoodtailError
from foodtail.evaluation.intervals import Estimate

GAIN_COLUMN = "Δ balanced [95% CI]"
SINGLE_SEED_MARKER = "†"


@dataclass(frozen=True)
class Row:
    name: str
    run_count: int
    finished_runs: list[RunRecord]
    is_baseline: bool
    gain: Estimate | None  # in `balanced`, over the baseline
    paired_seeds: list[int]
    unpaired_seeds: dict[str, list[int]]  # by reason
    settings: Settings  # the baseline has all of its own, and another row those that differ


@dataclass(frozen=True)
class Table:
    rows: list[Row]
    metric_names: list[str]

    @property
    def baseline(self) -> Row:
        return next(row for row in self.rows if row.is_baseline)


def build_table(records: Sequence[RunRecord], baseline: str | None = None) -> Table:
    """Compare each row of `records` with the one named `baseline`, by default the first."""
    runs_by_row = defaultdict(list)
    for record in records:
        runs_by_row[record.provenance.row_id].append(record)
    names_by_id = {row_id: runs[0].provenance.row for row_id, runs in runs_by_row.items()}
    baseline_runs = runs_by_row[find_baseline_id(names_by_id, baseline)]
    rows = [_build_row(runs, baseline_runs) for runs in runs_by_row.values()]
    return Table(rows, list_metric_names(records))


def find_baseline_id(names_by_id: dict[str, str], baseline: str | None) -> str:
    for row_id, name in names_by_id.items():
        if baseline in (None, name) or hash_value(baseline) == row_id:
            return row_id
    raise FoodtailError(
        f"--baseline is {baseline}, which is no row. The rows are "
        f"{'; '.join(names_by_id.values())}."
    )


def format_cells(table: Table) -> list[list[str]]:
    """Return the header and each row as plain text, with accuracies in percent."""
    columns = {"runs": [_format_run_count(row) for row in table.rows]}
    for name in table.metric_names:
        columns[name] = [_format_mean_and_std(row, name) for row in table.rows]
    if any(row.gain for row in table.rows):
        columns[GAIN_COLUMN] = [_format_gain(row) for row in table.rows]
    if any(step_cells := [_format_step_counts(row) for row in table.rows]):
        columns["steps"] = step_cells
    row_names = [row.name for row in table.rows]
    return [["", *columns], *map(list, zip(row_names, *columns.values(), strict=True))]


def list_notes(table: Table) -> list[str]:
    """Return the sentences that say what the intervals cover, and which runs they leave out."""
    notes = []
    if any(row.gain for row in table.rows):
        notes.append(f"Δ is the paired difference from the baseline row, {table.baseline.name}.")
    if any(len(row.paired_seeds) > 1 for row in table.rows):
        notes[0] += " Its interval covers both seeds and test images."
    if any(len(row.paired_seeds) == 1 for row in table.rows):
        notes.append(
            f"{SINGLE_SEED_MARKER} One seed: the interval covers test images only, and not the "
            "variation between seeds."
        )
    runs_by_reason = defaultdict(list)
    for row in table.rows:
        for reason, seeds in row.unpaired_seeds.items():
            runs_by_reason[reason].append(f"{row.name} (seed {', '.join(map(str, seeds))})")
    return notes + [
        f"Not paired with the baseline, because {reason}: {'; '.join(runs)}."
        for reason, runs in runs_by_reason.items()
    ]


def format_single_line(text: str) -> str:
    return strip_control_characters(" ".join(text.split()))


def _build_row(runs: list[RunRecord], baseline_runs: list[RunRecord]) -> Row:
    is_baseline = runs is baseline_runs
    run_by_seed, baseline_by_seed = (
        {run.seed: run for run in records if run.is_finished} for records in (runs, baseline_runs)
    )
    pairs, unpaired_seeds = {}, defaultdict(list)
    for seed in sorted(run_by_seed | baseline_by_seed) if run_by_seed and not is_baseline else []:
        run, baseline_run = run_by_seed.get(seed), baseline_by_seed.get(seed)
        if not (run and baseline_run):
            unpaired_seeds["only one of the two has a finished run"].append(seed)
        elif not (run.image_results and baseline_run.image_results):
            unpaired_seeds["per-image results are missing"].append(seed)
        elif run.image_results.test_set != baseline_run.image_results.test_set:
            unpaired_seeds["the test images or their labels differ"].append(seed)
        else:
            pairs[seed] = run.image_results, baseline_run.image_results
    return Row(
        name=runs[0].provenance.row,
        run_count=len(runs),
        finished_runs=list(run_by_seed.values()),
        is_baseline=is_baseline,
        gain=estimate_balanced_gain(list(pairs.values())) if pairs else None,
        paired_seeds=list(pairs),
        unpaired_seeds=dict(unpaired_seeds),
        settings=_select_settings(runs, [] if is_baseline else baseline_runs),
    )


def _select_settings(runs: Iterable[RunRecord], baseline_runs: Iterable[RunRecord]) -> Settings:
    """Return the settings that the baseline lacks. A record of format 1 has only its changes."""
    settings, baseline_settings = (
        max(
            (run.provenance.settings or run.provenance.changes for run in records),
            key=len,
            default={},
        )
        for records in (runs, baseline_runs)
    )
    return {
        key: value
        for key, value in settings.items()
        if key not in baseline_settings or baseline_settings[key] != value
    }


def _format_run_count(row: Row) -> str:
    finished_count = len(row.finished_runs)
    return f"{finished_count}{f' of {row.run_count}' if finished_count < row.run_count else ''}"


def _format_mean_and_std(row: Row, metric_name: str) -> str:
    """Format the metric in percent, without a standard deviation if there is only one run."""
    values = [
        100 * run.metrics[metric_name] for run in row.finished_runs if metric_name in run.metrics
    ]
    if len(values) < 2:
        return "".join(f"{value:.1f}" for value in values)
    return f"{statistics.mean(values):.1f} ± {statistics.stdev(values):.1f}"


def _format_gain(row: Row) -> str:
    if row.gain is None:
        return "baseline" if row.is_baseline else ""
    value, low, high = (f"{100 * fraction:+z.1f}".replace("-", "−") for fraction in row.gain)
    return f"{value} [{low}, {high}]{SINGLE_SEED_MARKER if len(row.paired_seeds) == 1 else ''}"


def _format_step_counts(row: Row) -> str:
    """Format as "phase I + phase II", each a range if it differs between seeds."""
    terms: list[str] = []
    for phase in CURVE_FILES:
        counts = [run.step_counts[phase] for run in row.finished_runs if phase in run.step_counts]
        if counts and (any(counts) or not terms):
            terms.append("–".join(map(str, sorted({min(counts), max(counts)}))))
    return " + ".join(terms)
