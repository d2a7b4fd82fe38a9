"""Files that name numeric labels: `0 pizza` lines, plain lists, JSON and YAML."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import get_class_key, get_number_key, is_number
from foodtail.data.readers.json_tables import load_json
from foodtail.data.readers.spreadsheet import get_title_key, parse_rows, read_text

MAX_MEGABYTES = 20
MAX_UNMARKED_BYTES = 10**5  # for a file whose name does not match NAME_FILE
NAME_FILE = re.compile(r"class|label|categor|name|map|synset|words|food|dish", re.IGNORECASE)
NAME_KEYS = ("id2label", "names", "class_names", "classes", "categories", "labels", "label2id")
NAME_TITLES = ("name", "classname", "displayname", "label", "class", "category")
LINE_PATTERNS = (r"(\w*\d)[\s,;:|.=]+(.+)", r"(.+?)[\s,;:|=]+(\d+)")


def find_label_names(
    files: Iterable[Path], labels: Collection[str], *, is_strict: bool
) -> tuple[Path | None, dict[str, str]]:
    """Return the one of `files` that names all `labels`, and each label's name.

    If `is_strict`, a file that is called a list of names but does not fit is an error.
    """
    found, errors = {}, []
    for file in files:
        is_name_file = bool(NAME_FILE.search(file.name))
        if not is_name_file and file.stat().st_size > MAX_UNMARKED_BYTES:
            continue
        try:
            if names := read_label_names(file, labels, is_name_file=is_name_file):
                found[file] = names
        except FoodtailError as error:
            if is_name_file and is_strict:
                errors.append(error)
    if not found:
        if errors:
            raise errors[0]
        return None, {}
    found = {file: names for file, names in found.items() if NAME_FILE.search(file.name)} or found
    (first_file, first_names), *others = found.items()
    for file, names in others:
        if any(
            get_class_key(names[label]) != get_class_key(first_names[label]) for label in labels
        ):
            raise FoodtailError(
                f"{first_file} and {file} give the labels different names. "
                "Set data.classes to one of them."
            )
    return first_file, first_names


def read_label_names(
    file: Path, labels: Collection[str], *, is_name_file: bool = True
) -> dict[str, str]:
    """Return the name of each of `labels`, or nothing if `file` is not a file of names."""
    rows = _read_rows(file)
    if rows and all(len(row) == 1 for row in rows):
        is_structured = file.suffix.lower() in (".yaml", ".yml", ".md")
        names = [name for (name,) in rows]
        return _name_by_position(file, names, labels) if is_name_file or is_structured else {}
    keys, width = set(map(get_number_key, labels)), max(map(len, rows), default=0)
    columns = [[row[index] if index < len(row) else "" for row in rows] for index in range(width)]
    key_column = max(
        columns, key=lambda column: len(keys & set(map(get_number_key, column))), default=[]
    )
    name_columns = [
        column
        for column in columns
        if column is not key_column and not all(is_number(cell) for cell in column[1:])
    ]
    name_columns.sort(key=lambda column: get_title_key(column[0]) not in NAME_TITLES)
    row_keys = [get_number_key(cell) for cell in key_column]
    if not name_columns or keys.isdisjoint(row_keys) or len(set(row_keys)) < len(row_keys):
        return {}
    has_name_title = get_title_key(name_columns[0][0]) in NAME_TITLES
    if not (is_name_file or has_name_title or width == 2):
        return {}
    names_by_key = dict(zip(row_keys, name_columns[0], strict=True))
    if missing := sorted(label for label in labels if not names_by_key.get(get_number_key(label))):
        raise FoodtailError(
            f"{file} has no name for the labels {format_truncated_list(missing)}. "
            "Add them, or set data.classes to another file or to null."
        )
    return {label: names_by_key[get_number_key(label)] for label in labels}


def _name_by_position(file: Path, names: list[str], labels: Collection[str]) -> dict[str, str]:
    if not all(get_number_key(label).isdecimal() for label in labels) or all(map(is_number, names)):
        return {}
    if get_title_key(names[0]) in NAME_TITLES:
        names = names[1:]
    indices = {label: int(get_number_key(label)) for label in labels}
    smallest, largest = min(indices.values()), max(indices.values())
    start = 0 if smallest == 0 else 1 if largest == len(names) else None
    if start is None or largest - start >= len(names):
        raise FoodtailError(
            f"{file} lists {len(names)} names, which do not identify the labels {smallest} to "
            f"{largest}. Put each name's number before it, or set data.classes to null."
        )
    return {label: names[index - start] for label, index in indices.items()}


def _read_rows(file: Path) -> list[list[str]]:
    text, suffix = read_text(file, MAX_MEGABYTES), file.suffix.lower()
    if suffix in (".json", ".jsonl"):
        return _convert_to_rows(load_json(text, file))
    if suffix in (".yaml", ".yml", ".md"):
        if suffix == ".md":  # a data set card's front matter
            text = text.split("---")[1] if text.startswith("---") else ""
        try:
            content = YAML(typ="base").load(text)
        except YAMLError:
            return []
        return _convert_to_rows(
            _find_names(content) or (content if NAME_FILE.search(file.name) else [])
        )
    if suffix in (".csv", ".tsv"):
        return [row.cells for row in parse_rows(text, file)[0]]
    lines = [stripped for line in text.splitlines() if (stripped := line.strip())]
    for pattern in LINE_PATTERNS:
        matches = [re.fullmatch(pattern, line) for line in lines]
        if len(lines) > 1 and all(matches[1:]):  # the first line may be a header
            return [[*match.groups()] for match in matches if match]
    return [[line] for line in lines]


def _find_names(content: Any) -> Any:
    """Return the first container under one of NAME_KEYS, at any depth."""
    if isinstance(content, dict):
        for key in NAME_KEYS:
            if isinstance(content.get(key), list | dict):
                return content[key]
        content = list(content.values())
    return (
        next(filter(None, map(_find_names, content)), None) if isinstance(content, list) else None
    )


def _convert_to_rows(content: Any) -> list[list[str]]:
    if isinstance(content, dict):
        content = _find_names(content) or content
    if isinstance(content, dict):
        return [[key, *_convert_to_cells(value)[-1:]] for key, value in content.items()]
    if not isinstance(content, list):
        return []
    header = [list(content[0])] if content and isinstance(content[0], dict) else []
    return header + [_convert_to_cells(item) for item in content]


def _convert_to_cells(value: Any) -> list[str]:
    values = (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else [value]
    )
    return [item if isinstance(item, str) else "" for item in values]
