"""CSV files as spreadsheets save them: any usual delimiter, title rows and empty rows."""

import csv
import io
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from foodtail.core.errors import FoodtailError

DELIMITERS = ";\t,|"
MAX_PREAMBLE_ROWS = 50  # searched for the delimiter and the header
TOTAL = re.compile(
    r"((grand|sub)[ -]?)?totals?( \(.*\))?:?|sum:?|summe|gesamt|totale|totaal|合計|合计",
    re.IGNORECASE,
)
SPREADSHEET_ERROR = re.compile(r"#(N/A|NV|[A-Z/0]+[!?])|Err:\d{3}")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Sheet(NamedTuple):
    titles: list[str]
    rows: list[Row]  # each as wide as the titles

    def find_column(self, keys: Sequence[str]) -> int | None:
        """Return the index of the first of `keys` that is the key of a title."""
        title_keys = [get_title_key(title) for title in self.titles]
        return next((title_keys.index(key) for key in keys if key in title_keys), None)


def get_title_key(title: str) -> str:
    """Return one key for `File Name`, `file_name` and `filename (str)`."""
    return re.sub(r"(?<=.)\(.*\)$|[\W_]", "", title).casefold()


def read_text(file: Path, max_megabytes: int) -> str:
    if not file.is_file() or file.stat().st_size > max_megabytes * 10**6:
        raise FoodtailError(f"{file} should be a text file of up to {max_megabytes} MB.")
    try:
        text = file.read_text("utf-8-sig")
    except UnicodeDecodeError as error:
        raise FoodtailError(f'{file} is not UTF-8. Save it as "CSV UTF-8".') from error
    if "\0" in text:
        raise FoodtailError(f'{file} is not text. Save it as "CSV UTF-8".')
    return text


def parse_rows(text: str, file: Path) -> tuple[list[Row], str]:
    """Return the rows that are not empty, and the delimiter."""
    text = re.sub(r"\Asep=.(?=\n)", "", text)  # Excel's delimiter hint
    text = re.sub(r"\A\s*```\w*|```\s*\Z", "", text) if "```" in text else text  # Markdown fence
    delimiter = max(DELIMITERS, key=lambda candidate: _score_delimiter(text, candidate))
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append(Row(line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise FoodtailError(f"{file}, line {line}: a quotation mark is unbalanced.") from error
    return rows, delimiter


def find_sheet(file: Path, rows: list[Row], is_header: Callable[[Sheet], bool]) -> Sheet | None:
    """Return the rows below the first header, or None if there is none."""
    for index, row in enumerate(rows[:MAX_PREAMBLE_ROWS]):
        if is_header(Sheet(row.cells, [])):
            return create_sheet(file, row.cells, rows[index + 1 :])
    return None


def create_sheet(file: Path, titles: list[str], rows: list[Row]) -> Sheet:
    """Pad `rows` to the width of `titles`, and drop repeated headers."""
    names = [title.casefold() for title in titles if title]
    if len(set(names)) < len(names):
        duplicate = next(name for name in names if names.count(name) > 1)
        raise FoodtailError(f"{file} has two columns named {duplicate}.")
    width = len(titles)
    for line, cells in rows:
        if len(cells) != width:
            if any(cells[width:]):
                raise FoodtailError(
                    f"{file}, line {line}: there are {len(cells)} cells under {width} titles. "
                    "Put quotation marks around a cell that contains the delimiter."
                )
            cells[:] = (cells + [""] * width)[:width]
    return Sheet(titles, [row for row in rows if row.cells != titles])


def _score_delimiter(text: str, delimiter: str) -> tuple[int, int]:
    """Return how many of the first rows it divides, and minus the number of distinct widths."""
    lines = re.sub(r'"[^"]*"', "", text[:100_000]).splitlines()[:MAX_PREAMBLE_ROWS]
    widths = [line.count(delimiter) for line in lines if delimiter in line]
    return len(widths), -len(set(widths))
