"""A comparison's table and settings as Markdown."""

from collections.abc import Sequence

from foodtail.cli.compare.grid import format_setting
from foodtail.cli.compare.table import Table, format_cells, format_single_line, list_notes

ESCAPES = {ord(symbol): f"\\{symbol}" for symbol in "\\|<*`[&~$"}


def format_markdown(table: Table) -> str:
    """Return the results, followed by their notes."""
    header, *rows = format_cells(table)
    results = _format_rows(header, [[_escape_text(name), *cells] for name, *cells in rows])
    return results + "".join(f"\n{_escape_text(note)}\n" for note in list_notes(table))


def format_settings(table: Table) -> str:
    """Return how each row differs from the baseline, and then the baseline's settings."""
    differences, baseline_settings = [], []
    for row in table.rows:
        texts = {key: _escape_text(format_setting(value)) for key, value in row.settings.items()}
        if row.is_baseline:
            baseline_settings = [[key, text] for key, text in texts.items()]
        else:
            assignments = ", ".join(f"{key}={text}" for key, text in texts.items())
            differences.append([_escape_text(row.name), assignments])
    tables = [
        (["", "differences from the baseline"], differences),
        (["setting", f"baseline: {_escape_text(table.baseline.name)}"], baseline_settings),
    ]
    return "".join(f"\n{_format_rows(header, rows)}" for header, rows in tables if rows)


def _format_rows(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "".join(f"| {' | '.join(cells)} |\n" for cells in (header, ["---"] * len(header), *rows))


def _escape_text(text: str) -> str:
    return format_single_line(text).translate(ESCAPES)
