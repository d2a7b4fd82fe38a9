"""classes.csv: the details of classes, including those that have no image yet."""

import re
from collections.abc import Collection
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import find_near_matches, match_class_names, unify_class_names
from foodtail.data.readers.label_names import read_label_names
from foodtail.data.readers.spreadsheet import (
    SPREADSHEET_ERROR,
    TOTAL,
    Row,
    Sheet,
    find_sheet,
    parse_rows,
    read_text,
)

MAX_MEGABYTES, MAX_CLASSES = 20, 20_000
KEY_TITLES = (
    *("class", "label", "folder", "classname", "dish", "food", "category", "name"),
    *("classid", "id", "labelid", "categoryid", "index"),
)
DISPLAY_NAME_TITLES = ("displayname", "display", "title", "name")
OTHER_NAMES_TITLES = ("othernames", "othername", "aliases", "alias", "synonyms", "alsoknownas")
DESCRIPTION_TITLES = ("description", "desc")


class ClassDetails(BaseModel):
    display_name: str = ""
    other_names: list[str] = []
    description: str = ""
    columns: dict[str, str] = {}  # all further columns, as text


ClassList = dict[str, ClassDetails]
CLASS_LIST = TypeAdapter(ClassList)


def read_class_list(file: Path, labels: Collection[str]) -> ClassList:
    """Return the details by label. A class that has images is spelled as in `labels`."""
    sheet = None
    if file.suffix.lower() not in (".json", ".yaml", ".yml"):
        rows, _ = parse_rows(read_text(file, MAX_MEGABYTES), file)
        sheet = find_sheet(file, rows, lambda header: header.find_column(KEY_TITLES) is not None)
    if sheet is None:
        if names := read_label_names(file, labels):
            return {label: ClassDetails(display_name=name) for label, name in names.items()}
        raise FoodtailError(f"{file} needs a column named class, which holds the labels.")
    if len(sheet.rows) > MAX_CLASSES:
        raise FoodtailError(f"{file} has {len(sheet.rows)} rows, and the limit is {MAX_CLASSES}.")
    key_index = _find_key_column(sheet, labels, file)
    titles = ["" if index == key_index else title for index, title in enumerate(sheet.titles)]
    # With numbers as keys, a column such as `Class Name` holds the display names.
    name_titles = (
        *DISPLAY_NAME_TITLES,
        *(("classname", "label", "class") if _is_id(sheet, key_index) else ()),
    )
    detail_indices = [
        Sheet(titles, []).find_column(keys)
        for keys in (name_titles, OTHER_NAMES_TITLES, DESCRIPTION_TITLES)
    ]
    other_indices = {
        title: index for index, title in enumerate(titles) if title and index not in detail_indices
    }
    keys = [cells[key_index] for _, cells in sheet.rows if cells[key_index]]
    matches = match_class_names(keys, labels)
    new_keys = [key for key in keys if key not in matches]
    spellings = unify_class_names(new_keys, [new_keys]) | matches
    classes: ClassList = {}
    lines = {}
    for row in sheet.rows:
        key = row.cells[key_index]
        if key not in matches and _is_footer(row, key_index):
            continue
        if not key or SPREADSHEET_ERROR.fullmatch(key):
            raise FoodtailError(
                f"{file}, line {row.line}: the {sheet.titles[key_index]} is {key or 'empty'}."
            )
        details = _parse_details(row, detail_indices, other_indices)
        if classes.setdefault(spellings[key], details) != details:
            raise FoodtailError(f"{file}, line {row.line}: {key} is described twice.")
        lines[spellings[key]] = row.line
    _check_new_classes(file, classes, lines, labels)
    return classes


def get_class_details(classes: ClassList, label: str) -> dict[str, str]:
    """Return the details that a prediction of `label` carries. All classes have the same keys."""
    if not classes:
        return {}
    empty_columns = dict.fromkeys(next(iter(classes.values())).columns, "")
    details = classes.get(label, ClassDetails())
    return {"display_name": details.display_name or label} | empty_columns | details.columns


def _parse_details(
    row: Row, detail_indices: list[int | None], other_indices: dict[str, int]
) -> ClassDetails:
    name, aliases, description = (
        "" if index is None or SPREADSHEET_ERROR.fullmatch(row.cells[index]) else row.cells[index]
        for index in detail_indices
    )
    separator = "[;|\n]" if re.search("[;|\n]", aliases) else "[,、]"
    return ClassDetails(
        display_name=name,
        other_names=[alias.strip() for alias in re.split(separator, aliases) if alias.strip()],
        description=description,
        columns={title: row.cells[index] for title, index in other_indices.items()},
    )


def _is_id(sheet: Sheet, index: int) -> bool:
    return sheet.titles[index].lower().partition("(")[0].strip().endswith(("id", "index"))


def _is_footer(row: Row, key_index: int) -> bool:
    """Return whether `row` is a total, or a remark such as `Source: menu of May`."""
    first_cell = next(cell for cell in row.cells if cell)
    is_remark = sum(map(bool, row.cells)) == 1 and re.match(r"#\s|\*|\w+: ", first_cell)
    return bool(is_remark or TOTAL.fullmatch(row.cells[key_index]) or TOTAL.fullmatch(first_cell))


def _find_key_column(sheet: Sheet, labels: Collection[str], file: Path) -> int:
    """Return the column that matches most `labels`. For numbered classes, that may be `id`."""
    indices = [index for key in KEY_TITLES if (index := sheet.find_column([key])) is not None]

    def count_matches(index: int) -> int:
        keys = (cells[index] for _, cells in sheet.rows if cells[index])
        return len(match_class_names(keys, labels))

    best_index = max(indices, key=count_matches)
    if not count_matches(best_index) and len(sheet.rows) >= len(labels):
        raise FoodtailError(
            f"No row of {file} names a class of the images "
            f"({format_truncated_list(sorted(labels), 3)}). Put the labels in its class column."
        )
    return best_index


def _check_new_classes(
    file: Path, classes: ClassList, lines: dict[str, int], labels: Collection[str]
) -> None:
    """Raise if a class without images may be a misspelling of a class without a row."""
    new_classes = classes.keys() - set(labels)
    label_by_name = {classes[key].display_name: key for key in new_classes}
    label_by_name |= {key: key for key in new_classes}
    label_by_name.pop("", None)
    near_matches = find_near_matches(label_by_name, set(labels) - classes.keys())
    for name, label in sorted(near_matches.items()):
        key = label_by_name[name]
        raise FoodtailError(
            f"{file}, line {lines[key]}: {key} has no images, but resembles the class {label}. "
            f"Write {label} instead, or add a row for {label} if they are different classes."
        )
