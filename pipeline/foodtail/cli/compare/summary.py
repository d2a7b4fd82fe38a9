"""A comparison's output files: the saved runs, their table in Markdown and LaTeX, and a plot."""

import re
from collections.abc import Sequence
from pathlib import Path

from foodtail.cli.compare.fingerprint import hash_value
from foodtail.cli.compare.grid import Run
from foodtail.cli.compare.latex import format_latex
from foodtail.cli.compare.markdown import format_markdown, format_settings
from foodtail.cli.compare.results import RunResult
from foodtail.cli.compare.saved_runs import list_saved_records, save_results
from foodtail.cli.compare.sweep_plot import plot_sweep
from foodtail.cli.compare.table import build_table, find_baseline_id
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_text
from foodtail.stages import paths

OUTPUT_DIRECTORY = paths.REPORTS / "comparisons"
MAX_NAME_BYTES = 200


def validate_name(name: str) -> str:
    """Return `name` if it is a file name, and not a path, on every platform."""
    is_too_long = len(name.encode(errors="replace")) > MAX_NAME_BYTES
    if not name.strip(". ") or re.search(r"[/\\:\x00-\x1f]", name) or is_too_long:
        raise FoodtailError(
            f"--name is {name!r}, but it should be a file name in {OUTPUT_DIRECTORY}: "
            f"at most {MAX_NAME_BYTES} bytes, without /, \\ or a colon."
        )
    return name


def check_baseline(baseline: str | None, runs: Sequence[Run], name: str) -> None:
    """Raise FoodtailError unless `baseline` is a row of `runs` or of a table saved as `name`."""
    saved_names = {
        record.provenance.row_id: record.provenance.row
        for record in list_saved_records(OUTPUT_DIRECTORY, name)
    }
    find_baseline_id(saved_names | {hash_value(run.row): run.row for run in runs}, baseline)


def write_summary(
    results: Sequence[RunResult],
    name: str,
    baseline: str | None = None,
    directory: Path = OUTPUT_DIRECTORY,
) -> str:
    """Merge `results` into the saved runs, and rewrite their tables and any sweep plot.

    Returns the merged table as Markdown, without its settings.
    """
    csv_file, records = save_results(results, directory, validate_name(name))
    if csv_file.stem != name:
        log_message(
            f"The saved comparison {name} is not known to have the same settings, data and code, "
            "so it is kept unchanged."
        )
    table = build_table(records, baseline)
    markdown, markdown_file = format_markdown(table), csv_file.with_suffix(".md")
    write_text(markdown_file, markdown + format_settings(table))
    write_text(csv_file.with_suffix(".tex"), format_latex(table))
    finished_records = [record for record in records if record.is_finished]
    plot_sweep(finished_records, results[0].run.base_settings, csv_file.with_suffix(".png"))
    saved_count = len(records) - len(results)
    merge_note = f", merged with {saved_count} saved runs" if saved_count > 0 else ""
    log_message(f"The table is in {markdown_file}{merge_note}.")
    return markdown
