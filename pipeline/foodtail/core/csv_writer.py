"""CSV output that is safe from formula injection."""

from pathlib import Path

import polars as pl

from foodtail.core.files import write_text

FORMULA_PATTERN = r"^(\s*[=+\-@])"


def format_csv(table: pl.DataFrame) -> str:
    """Return `table` as CSV, with an apostrophe before each cell that looks like a formula."""
    column_names = pl.Series(table.columns).str.replace(FORMULA_PATTERN, "'$1").to_list()
    header = pl.DataFrame([column_names], orient="row").write_csv(include_header=False)
    columns = [
        column.str.replace(FORMULA_PATTERN, "'$1") if column.dtype == pl.String else column
        for column in table
    ]
    return header + pl.DataFrame(columns).write_csv(include_header=False)


def write_csv(table: pl.DataFrame, file: Path) -> None:
    write_text(file, format_csv(table))
