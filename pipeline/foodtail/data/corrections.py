"""The format of corrections.csv: one row for each reviewed image, keyed by its digest.

Users edit the file in a spreadsheet, so no cell that foodtail writes looks like a number, a date
or a formula, and an update preserves their columns, row order and delimiter.
"""

import csv
import io
import re
from pathlib import Path
from typing import Literal, NamedTuple, get_args

from foodtail.core.errors import FoodtailError
from foodtail.data.readers.spreadsheet import Row, Sheet, find_sheet, parse_rows, read_text

FORMAT = 1
MAX_MEGABYTES = 100
TITLES = ("path", "previous_label", "action", "label", "digest", "format")
REQUIRED_TITLES = ("digest", "action", "label")
DIGEST_PREFIX = "sha256:"
DIGEST_PATTERN = re.compile(rf"(?:{DIGEST_PREFIX})?([0-9a-f]{{64}})")
# After any apostrophes: a first character that is no letter, or a date such as `May 5`.
CONVERTIBLE_CELL = re.compile(r"'*+(?:[\W\d]|[^\W\d_]{3,}[ ./,-]*\d[\d ./,:-]*\Z)")

type Action = Literal["keep", "relabel", "new_class", "exclude"]
ACTIONS: tuple[Action, ...] = get_args(Action.__value__)
LABELING_ACTIONS = ("relabel", "new_class")


class Correction(NamedTuple):
    action: Action
    label: str | None = None  # set if and only if `action` is in LABELING_ACTIONS


class CorrectionsTable:
    """The cells of corrections.csv, and the corrections that they state."""

    def __init__(self, text: str, file: Path) -> None:
        if conflict := re.search(r"(?m)^<{7} ", text):
            line = text.count("\n", 0, conflict.start()) + 1
            raise FoodtailError(f"{file}, line {line}: resolve the git merge conflict.")
        rows, self._delimiter = parse_rows(text if text.strip() else ",".join(TITLES), file)
        sheet = find_sheet(file, rows, _has_required_titles)
        if sheet is None:
            raise FoodtailError(
                f"{file} needs a header row with the columns {', '.join(REQUIRED_TITLES)}."
            )
        self._file, self._sheet = file, sheet
        header_index = next(index for index, row in enumerate(rows) if row.cells is sheet.titles)
        self._preamble = rows[:header_index]
        self._column_indices = {
            title: index
            for title in TITLES
            if (index := sheet.find_column([title.replace("_", "")])) is not None
        }
        self._rows_by_digest: dict[str, list[Row]] = {}
        self.corrections: dict[str, Correction] = {}  # by hexadecimal digest
        for row in sheet.rows:
            self._parse_row(row)

    def set_correction(
        self, digest: str, correction: Correction, *, path: str, previous_label: str
    ) -> None:
        """Update the rows of `digest`, or append one. `path` and `previous_label` describe it."""
        if digest not in self._rows_by_digest:
            row = Row(0, [""] * len(self._sheet.titles))
            self._set_cells(row, digest=DIGEST_PREFIX + digest, format=str(FORMAT))
            self._set_cells(row, path=escape_cell(path), previous_label=escape_cell(previous_label))
            self._sheet.rows.append(row)
            self._rows_by_digest[digest] = [row]
        label = escape_cell(correction.label or "")
        for row in self._rows_by_digest[digest]:
            self._set_cells(row, action=correction.action, label=label)
        self.corrections[digest] = correction

    def remove_correction(self, digest: str) -> None:
        """Delete the rows of `digest`. A row with a user's own cells only loses its decision."""
        own_indices = self._column_indices.values()
        for row in self._rows_by_digest.pop(digest, []):
            if any(cell for index, cell in enumerate(row.cells) if index not in own_indices):
                self._set_cells(row, action="", label="")
                self._rows_by_digest.setdefault(digest, []).append(row)
            else:
                row.cells.clear()
        self.corrections.pop(digest, None)

    def format_text(self) -> str:
        writer = csv.writer(text := io.StringIO(), delimiter=self._delimiter, lineterminator="\n")
        writer.writerows(row.cells for row in self._preamble)
        writer.writerow(self._sheet.titles)
        writer.writerows(row.cells for row in self._sheet.rows if row.cells)
        return text.getvalue()

    def _parse_row(self, row: Row) -> None:
        digest_cell, action, label, version = (
            row.cells[self._column_indices[title]] if title in self._column_indices else ""
            for title in (*REQUIRED_TITLES, "format")
        )
        if version and not re.fullmatch(rf"{FORMAT}([.,]0+)?", version):
            raise self._create_error(
                row, f"the format is {version}, expected {FORMAT}. Correct it, or upgrade foodtail."
            )
        if match := DIGEST_PATTERN.fullmatch(digest_cell.lower()):
            self._rows_by_digest.setdefault(match[1], []).append(row)
        if not action and not label:
            return
        if not match:
            raise self._create_error(
                row,
                f"the digest is {digest_cell or 'empty'}, expected {DIGEST_PREFIX} and 64 "
                "hexadecimal digits.",
            )
        correction = self._parse_correction(row, action, unescape_cell(label))
        if self.corrections.setdefault(match[1], correction) != correction:
            lines = ", ".join(str(other.line) for other in self._rows_by_digest[match[1]][:-1])
            raise self._create_error(
                row, f"this image has a different decision on line {lines}. Delete one of them."
            )

    def _parse_correction(self, row: Row, action_cell: str, label: str) -> Correction:
        action = re.sub(r"[ -]", "_", action_cell.lower()) or "relabel"
        if action not in ACTIONS:
            raise self._create_error(
                row, f"the action is {action_cell}, expected one of {', '.join(ACTIONS)}."
            )
        if action in LABELING_ACTIONS and not label:
            raise self._create_error(row, f"the action {action} needs a label.")
        if action not in LABELING_ACTIONS and label:
            raise self._create_error(
                row,
                f"the action {action} takes no label, but the label is {label}. Clear it, or set "
                "the action to relabel.",
            )
        return Correction(action, label or None)

    def _set_cells(self, row: Row, **cells: str) -> None:
        for title in cells.keys() & self._column_indices.keys():
            row.cells[self._column_indices[title]] = cells[title]

    def _create_error(self, row: Row, message: str) -> FoodtailError:
        return FoodtailError(f"{self._file}, line {row.line}: {message}")


def read_corrections(file: Path) -> dict[str, Correction]:
    """Return the corrections by hexadecimal digest. A missing `file` has none."""
    return CorrectionsTable(read_corrections_text(file), file).corrections


def read_corrections_text(file: Path) -> str:
    """Return the content of `file`, or "" if it is missing. A dangling link is an error."""
    return read_text(file, MAX_MEGABYTES) if file.exists(follow_symlinks=False) else ""


def escape_cell(text: str) -> str:
    """Prefix an apostrophe if a spreadsheet might convert `text` to a number, date or formula."""
    return f"'{text}" if CONVERTIBLE_CELL.match(text) else text


def unescape_cell(cell: str) -> str:
    """Invert `escape_cell`. The apostrophe of a name such as `'nduja` stays."""
    return cell.removeprefix("'") if CONVERTIBLE_CELL.match(cell) else cell


def _has_required_titles(header: Sheet) -> bool:
    return all(header.find_column([title]) is not None for title in REQUIRED_TITLES)
