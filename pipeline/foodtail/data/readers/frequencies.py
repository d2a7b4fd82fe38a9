"""Tables of each food's consumption frequency, as a spreadsheet saves them."""

import re
from pathlib import Path

from foodtail.core.errors import FoodtailError
from foodtail.core.locations import resolve_path
from foodtail.data.readers import vfn
from foodtail.data.readers.spreadsheet import (
    TOTAL,
    Row,
    Sheet,
    create_sheet,
    find_sheet,
    parse_rows,
    read_text,
)

MAX_MEGABYTES = 10
NUMBER = re.compile(r"\d*[.,]?\d+([eE][-+]?\d{1,2})?")
AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
CLASS_TITLES = ("class", "label", "classname", "dish", "food", "foodtype", "name")


def read_frequencies(name: str) -> dict[str, float]:
    """Return each class's frequency from a CSV file, or for `nhanes`, from He et al.'s Table 1."""
    file = vfn.FOODS_PATH if name == "nhanes" else resolve_path(name)
    rows, delimiter = parse_rows(read_text(file, MAX_MEGABYTES), file)
    cells: dict[str, str] = {}
    for label, cell in _read_pairs(rows, file):
        if label in cells:
            raise FoodtailError(f"{file} has {label} twice.")
        cells[label] = "".join(cell.split())
    unambiguous = "".join(cell for cell in cells.values() if not AMBIGUOUS_NUMBER.fullmatch(cell))
    decimal_marks = unambiguous + ("." if delimiter == "," else "")
    for label, cell in cells.items():
        prefix = f"{file}: the frequency of {label} is {cell!r}"
        if (match := AMBIGUOUS_NUMBER.fullmatch(cell)) and match[1] not in decimal_marks:
            raise FoodtailError(f"{prefix}, whose separator could be for thousands or decimals.")
        if not NUMBER.fullmatch(cell) or not float(cell.replace(",", ".")):
            raise FoodtailError(f"{prefix}, but it should be a number above 0.")
    return {label: float(cell.replace(",", ".")) for label, cell in cells.items()}


def _read_pairs(rows: list[Row], file: Path) -> list[tuple[str, str]]:
    """Return the class and the cell of the column named frequency, or else of the only two."""

    def is_header(header: Sheet) -> bool:
        return header.find_column(["frequency"]) is not None and sum(map(bool, header.titles)) > 1

    sheet = find_sheet(file, rows, is_header)
    if sheet is None and rows and len(first_row := rows[0].cells) > 1 and not any(first_row[2:]):
        has_header = not re.match(r"[.,]?\d", first_row[1])
        sheet = create_sheet(file, ["class", "frequency"], rows[has_header:])
    if sheet is None or not sheet.rows:
        raise FoodtailError(
            f"{file} should have rows of a class and a number, or a column named frequency."
        )
    value_index = sheet.find_column(["frequency"]) or 0
    label_index = sheet.find_column(CLASS_TITLES)
    if label_index is None:
        label_index = next(i for i, title in enumerate(sheet.titles) if title and i != value_index)
    return [
        (cells[label_index], cells[value_index])
        for _, cells in sheet.rows
        if cells[label_index] and not TOTAL.fullmatch(cells[label_index])
    ]
