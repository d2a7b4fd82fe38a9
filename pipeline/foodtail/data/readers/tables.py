"""Annotation files of any format as tables of text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import is_number
from foodtail.data.readers.image_finder import ImageFinder
from foodtail.data.readers.listing import IMAGE_SUFFIXES, has_image_suffix
from foodtail.data.readers.spreadsheet import (
    MAX_PREAMBLE_ROWS,
    Row,
    create_sheet,
    get_title_key,
    parse_rows,
)

SAMPLE_SIZE = 200
# The keys of column titles, each tuple in descending priority.
PATH_TITLES = (
    *("path", "filepath", "imagepath", "photopath", "imgpath", "file", "filename", "imagefile"),
    *("image", "imagename", "photo", "img", "picture", "imgname", "fname", "imageid", "imgid"),
    *("photoid", "id"),
)
LABEL_TITLES = (
    *("label", "labels", "classname", "class", "dish", "dishname", "food", "foodname"),
    "category",
)
_SUFFIX = "|".join(map(re.escape, IMAGE_SUFFIXES))
# Ways to divide a line of a list into cells, for paths and labels that contain spaces.
LINE_PATTERNS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"(\d+)\s+(.+)",
        r"(.+)",
        rf"(.+?(?:{_SUFFIX}))[\s,;]+(.+)",
        r"(\S+)\s+(.+)",
        r"(.+)\s+(\S+)",
    )
)

type Line = tuple[int, str]  # its number and its text


@dataclass
class Table:
    file: Path
    columns: dict[str, list[str]]
    row_numbers: Sequence[int]  # lines of a text file, or else record numbers
    has_header: bool = True

    def describe_row(self, index: int) -> str:
        is_record = self.file.suffix.lower() in (".json", ".parquet")
        return f"{self.file}, {'record' if is_record else 'line'} {self.row_numbers[index]}"


def sample_evenly[T](values: Sequence[T]) -> Sequence[T]:
    return values[:: 1 + len(values) // SAMPLE_SIZE]


def parse_text_table(text: str, file: Path, finder: ImageFinder) -> Table:
    """Parse a CSV file or a list of `path label` lines, with or without a header."""
    rows = parse_rows(text, file)[0] if file.suffix.lower() in (".csv", ".tsv") else []
    if all(len(row.cells) == 1 for row in rows):
        rows = _parse_list(text, file, finder)
    header_index = _find_header(rows, finder)
    if header_index is None:
        first_index = _find_first_record(rows, finder) or 0
        rows = rows[first_index:]
        width = (
            max((index + 1 for index, cell in enumerate(rows[0].cells) if cell), default=0)
            if rows
            else 0
        )
        if width == 1:  # the first image may lack its label
            width = min(2, max(len(row.cells) for row in rows))
        sheet = create_sheet(file, [f"column{index + 1}" for index in range(width)], rows)
    else:
        sheet = create_sheet(file, rows[header_index].cells, rows[header_index + 1 :])
    columns = {
        title or f"column{index + 1}": [row.cells[index] for row in sheet.rows]
        for index, title in enumerate(sheet.titles)
    }
    return Table(file, columns, [row.line for row in sheet.rows], header_index is not None)


def _parse_list(text: str, file: Path, finder: ImageFinder) -> list[Row]:
    """Divide the lines in the way whose cells best match the images."""
    lines = [
        (number, stripped)
        for number, line in enumerate(text.split("\n"), 1)
        if (stripped := line.strip()) and not stripped.startswith("# ")
    ]

    def score_rows(rows: Sequence[Row]) -> int:
        return sum(
            max(2 * finder.score_cell(cell) or has_image_suffix(cell) for cell in row.cells)
            for row in rows
        )

    sample = sample_evenly(lines)
    pattern = max(LINE_PATTERNS, key=lambda pattern: score_rows(_divide_lines(sample, pattern)))
    score = score_rows(_divide_lines(sample, pattern))
    try:
        rows, _ = parse_rows("\n".join(line for _, line in sample), file)
    except FoodtailError:
        rows = []
    if 2 * sum(len(row.cells) > 1 for row in rows) > len(sample) and score_rows(rows) >= score:
        return parse_rows(text, file)[0]
    rows = _divide_lines(sample[1:], None)  # the first line may be a header
    has_number_columns = len({len(row.cells) for row in rows}) == 1 and all(
        len(row.cells) > 2 and is_number(row.cells[1]) for row in rows
    )
    is_columnar = has_number_columns and all(finder.score_cell(row.cells[0]) for row in rows)
    return _divide_lines(lines, None if is_columnar else pattern)


def _divide_lines(lines: Sequence[Line], pattern: re.Pattern[str] | None) -> list[Row]:
    """Divide each line into the groups of `pattern`, or without one, at whitespace."""
    if pattern is None:
        return [Row(number, line.split()) for number, line in lines]
    return [
        Row(number, [*match.groups()] if (match := pattern.fullmatch(line)) else [line])
        for number, line in lines
    ]


def _find_first_record(rows: list[Row], finder: ImageFinder) -> int | None:
    """Return the index of the first row that names an image. Ids cost a directory listing."""
    for is_image in (has_image_suffix, finder.score_cell):
        for index, row in enumerate(rows[:MAX_PREAMBLE_ROWS]):
            if any(map(is_image, row.cells)):
                return index
    return None


def _find_header(rows: list[Row], finder: ImageFinder) -> int | None:
    """Return the index of the row with the most known titles above the first record."""
    first_index = _find_first_record(rows, finder)
    preamble = rows[: MAX_PREAMBLE_ROWS if first_index is None else first_index]
    scores = [sum(_iterate_known_titles(row)) for row in preamble]
    if any(scores):
        return max(range(len(scores)), key=lambda index: (scores[index], index))
    if first_index is None:
        return 0 if rows else None
    if first_index and sum(map(bool, rows[first_index - 1].cells)) > 1:
        return first_index - 1
    return None


def _iterate_known_titles(row: Row) -> Iterator[bool]:
    keys = set(map(get_title_key, row.cells))
    return (not keys.isdisjoint(titles) for titles in (PATH_TITLES, LABEL_TITLES))
