"""JSON and JSON Lines annotations as tables: records, mappings, COCO and Label Studio."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from foodtail.core.errors import FoodtailError
from foodtail.data.readers.split_names import parse_split
from foodtail.data.readers.tables import Table

LABEL_SEPARATOR = "\x1f"  # joins the items of a list in one cell
NAME_LIST_KEYS = ("classes", "class_names", "categories", "names")

type Record = dict[str, Any]


def load_json(text: str, file: Path) -> Any:
    """Parse JSON or JSON Lines. Numbers stay text, so 1.10 is not 1.1."""
    decoder = json.JSONDecoder(parse_int=str, parse_float=str)
    values, position = [], 0
    try:
        while (position := json.decoder.WHITESPACE.match(text, position).end()) < len(text):  # type: ignore[attr-defined]
            value, position = decoder.raw_decode(text, position)
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise FoodtailError(f"{file} is not valid JSON: {error}.") from error
    return values[0] if len(values) == 1 and file.suffix.lower() == ".json" else values


def parse_json_table(text: str, file: Path) -> Table:
    return create_table(file, _iterate_records(load_json(text, file)))


def create_table(file: Path, records: Iterator[Record]) -> Table:
    """Return the table of `records`. A nested field is titled by its own key if that is free."""
    columns: defaultdict[str, list[str]] = defaultdict(list)
    row_count = 0
    for record in records:
        for title, cell in _flatten_record(record).items():
            column = columns[title]
            column += [""] * (row_count - len(column))
            column.append(cell)
        row_count += 1
    for column in columns.values():
        column += [""] * (row_count - len(column))
    return Table(file, dict(columns), range(1, row_count + 1), "column1" not in columns)


def format_cell(value: Any) -> str:
    if isinstance(value, list):
        return LABEL_SEPARATOR.join(dict.fromkeys(map(format_cell, value)))
    if isinstance(value, dict):
        return format_cell(value.get("choices") or value.get("name") or value.get("label"))
    return "" if value is None else str(value).strip()


def _flatten_record(record: Record) -> dict[str, str]:
    if isinstance(record.get("data"), dict) and "annotations" in record:
        record = _convert_label_studio_task(record)
    cells = {
        key: format_cell(value) for key, value in record.items() if not isinstance(value, dict)
    }
    for key, value in record.items():
        if isinstance(value, dict):
            for name, cell in _flatten_record(value).items():
                is_own_title = name not in cells and name not in ("name", "id", "choices")
                cells[name if is_own_title else f"{key}.{name}"] = cell
    return cells


def _convert_label_studio_task(task: Record) -> Record:
    """Return the task's data, and the choices of its annotations by control name."""
    choices: defaultdict[str, list[str]] = defaultdict(list)
    for annotation in task["annotations"] or ():
        if not annotation.get("was_cancelled"):
            for result in annotation.get("result", ()):
                value = result.get("value", {})
                leaves = [path[-1] for path in value.get("taxonomy", ())]
                if selected := value.get("choices") or value.get("rectanglelabels") or leaves:
                    choices[result.get("from_name", "choice")] += selected
    return task["data"] | choices


def _iterate_records(content: Any) -> Iterator[Record]:
    if isinstance(content, list):
        yield from map(_convert_to_record, content)
    elif not isinstance(content, dict) or not content:
        return
    elif {"images", "annotations", "categories"} <= content.keys():
        yield from _iterate_coco_records(content)
    elif splits := [key for key in content if parse_split(key) and _is_container(content[key])]:
        for split in splits:
            yield from (record | {"split": split} for record in _iterate_records(content[split]))
    else:
        yield from _iterate_mapping_records(content)


def _iterate_mapping_records(content: Record) -> Iterator[Record]:
    """Yield the records of a mapping from images, from classes or from column titles."""
    containers = {key: value for key, value in content.items() if _is_container(value)}
    names = next((content[key] for key in NAME_LIST_KEYS if key in containers), None)
    largest: Any = max(
        (value for value in containers.values() if value is not names), key=len, default=[]
    )
    is_record_list = isinstance(largest, list) and any(map(_is_container, largest[:1]))
    if not containers:
        yield from map(_convert_to_record, content.items())
    elif names or is_record_list or len(containers) < len(content) or len(content) == 1:
        name_by_index = {str(index): name for index, name in enumerate(names or ())}
        for record in _iterate_records(largest):
            for title in ("label", "column2"):
                if isinstance(name := name_by_index.get(format_cell(record.get(title))), str):
                    record[title] = name
            yield record
    elif _is_columnar(content):
        columns = [
            value.values() if isinstance(value, dict) else value for value in content.values()
        ]
        yield from (dict(zip(content, cells, strict=True)) for cells in zip(*columns, strict=True))
    else:
        for key, value in content.items():
            if isinstance(value, dict):
                yield {"key": key} | value
            else:
                yield from (_convert_to_record((key, item)) for item in value or [None])


def _is_columnar(content: Record) -> bool:
    has_path_title = any(word in key.lower() for key in content for word in ("path", "file", "im"))
    has_label_title = any(word in key.lower() for key in content for word in ("label", "class"))
    return has_path_title and has_label_title and len(set(map(len, content.values()))) == 1


def _iterate_coco_records(content: Record) -> Iterator[Record]:
    name_by_id = {category["id"]: category["name"] for category in content["categories"]}
    labels = defaultdict(list)
    for annotation in content["annotations"]:
        labels[annotation["image_id"]].append(name_by_id[annotation["category_id"]])
    for image in content["images"]:
        yield {"file_name": image["file_name"], "label": labels[image["id"]]}


def _convert_to_record(value: Any) -> Record:
    if isinstance(value, dict):
        return value
    cells: Sequence[Any] = value if isinstance(value, list | tuple) else [value]
    return {f"column{index + 1}": cell for index, cell in enumerate(cells)}


def _is_container(value: Any) -> bool:
    return isinstance(value, list | dict)
