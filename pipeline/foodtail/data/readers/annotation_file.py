"""The rows of a single annotation file, with their images resolved."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import get_class_key, is_number
from foodtail.data.readers import columns
from foodtail.data.readers.entries import ImageEntry, LayoutOptions
from foodtail.data.readers.image_finder import ImageFinder, get_expected_path
from foodtail.data.readers.json_tables import LABEL_SEPARATOR, parse_json_table
from foodtail.data.readers.links import check_path_links
from foodtail.data.readers.listing import CLASS_LIST_NAME, has_image_suffix, is_ignored_file
from foodtail.data.readers.split_names import UNLABELED, find_split_word, parse_split
from foodtail.data.readers.spreadsheet import TOTAL, read_text
from foodtail.data.readers.tables import Table, parse_text_table
from foodtail.data.readers.workspace import Workspace

MAX_MEGABYTES = 500
PREVIEW_BYTES = 2**18  # searched for image names in a large or malformed file
ABBREVIATED_SPLITS = {"tr": "train", "te": "test"}
MISSING_FILE_REASON = "it cannot be read: No such file or directory"
SEVERAL_LABELS_REASON = "it has several labels"


@dataclass
class Annotation:
    """The rows of one annotation file. Their splits are those of its split column."""

    table: Table  # without its cells
    entries: list[ImageEntry]
    file_split: str | None  # stated by the file's name or directory
    labels: columns.Labels | None  # without its values
    has_split_column: bool
    has_groups: bool
    has_images: bool  # whether any of its images was found
    has_embedded_images: bool

    @property
    def file(self) -> Path:
        return self.table.file


def read_annotation(
    file: Path,
    finder: ImageFinder,
    options: LayoutOptions,
    workspace: Workspace,
    *,
    is_required: bool,
) -> Annotation | None:
    """Read `file`. Unless it `is_required`, return None if it is not about images."""
    if not is_required and file.name.lower() == CLASS_LIST_NAME and not _mentions_images(file):
        return None
    is_large_text = file.suffix.lower() in (".txt", ".csv") and file.stat().st_size > PREVIEW_BYTES
    if is_large_text and not is_required and not _mentions_images(file, finder):
        return None
    try:
        table, embedded_title = _read_table(file, finder, options, workspace)
    except FoodtailError:
        if is_required or _mentions_images(file, finder):
            raise
        return None
    path_title = embedded_title or columns.find_path_column(table, options, finder)
    has_images = path_title is not None
    path_title = path_title or columns.find_missing_path_column(table)
    if path_title is None or not table.row_numbers:
        if is_required and not embedded_title:
            raise FoodtailError(
                f"{file} needs columns named path and label, and rows that name images in "
                f"{finder.root}. Its columns are: {', '.join(table.columns) or 'none'}."
            )
        return None
    cells = table.columns[path_title]
    may_be_unrelated = not (is_required or any(map(has_image_suffix, cells)))
    if may_be_unrelated and (not has_images or _is_coincidence(table, path_title, finder)):
        return None
    file_split = _find_file_split(file, finder.root)
    try:
        split_title, splits = columns.read_splits(table, options)
        directory_names = [] if embedded_title else cells
        labels = columns.read_labels(
            table,
            options,
            {path_title, split_title},
            [_get_directory_name(cell) for cell in directory_names] or [""] * len(cells),
        )
    except FoodtailError:
        if has_images or is_required:
            raise
        return None

    def narrow(index: int, candidates: list[str]) -> list[str]:
        label = labels.values[index] if labels else ""
        return _narrow_candidates(candidates, file.parent, splits[index] or file_split, label)

    files: list[str | None] = [*cells]
    if not embedded_title:
        directory = finder.root if file.parent == finder.root else file.parent
        files = finder.find_files(cells, directory, narrow, table.describe_row)
    groups = columns.read_groups(table, options, labels.description if labels else "")
    entries = list(_iterate_entries(table, cells, files, labels, splits, groups))
    if is_required and not any(files):
        check_path_links(entry.file for entry in entries)
        examples = format_truncated_list([entry.file for entry in entries], 2)
        raise FoodtailError(
            f"None of the files in {file} exists ({examples}). "
            "Put the annotation file in a directory that contains the images, at any depth."
        )
    table.columns = {title: [] for title in table.columns}
    return Annotation(
        table,
        entries,
        file_split,
        labels and labels._replace(values=[]),
        has_split_column=any(splits),
        has_groups=groups is not None,
        has_images=any(files),
        has_embedded_images=bool(embedded_title),
    )


def _read_table(
    file: Path, finder: ImageFinder, options: LayoutOptions, workspace: Workspace
) -> tuple[Table, str | None]:
    if file.suffix.lower() == ".parquet":
        from foodtail.data.readers.parquet import read_parquet_table  # pyarrow imports slowly

        return read_parquet_table(file, options, workspace)
    text = read_text(file, MAX_MEGABYTES)
    if file.suffix.lower() not in (".json", ".jsonl", ".ndjson"):
        return parse_text_table(text, file, finder), None
    try:
        return parse_json_table(text, file), None
    except (KeyError, TypeError, AttributeError, IndexError) as error:
        raise FoodtailError(f"{file} has an unsupported structure ({error!r}).") from error


def _mentions_images(file: Path, finder: ImageFinder | None = None) -> bool:
    """Return whether the start of `file` names an image. With `finder`, ids count too."""
    if file.suffix.lower() == ".parquet":
        return True
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        text = stream.read(PREVIEW_BYTES).replace(b"\0", b"").decode(errors="replace")
    words = set(re.split(r"""[\s,;|"']+""", text))
    if finder is None or any(map(has_image_suffix, words)):
        return any(map(has_image_suffix, words))
    return any(finder.score_cell(word) for word in words if len(word) > 2 or not word.isdigit())


def _is_coincidence(table: Table, path_title: str, finder: ImageFinder) -> bool:
    """Return whether a table such as `0 pizza` matches images such as 0.jpg by coincidence."""
    stem, cells = table.file.stem.lower(), table.columns[path_title]
    if _find_file_split(table.file, finder.root) or not any(map(is_number, cells)):
        return False
    is_distinct = [
        len(set(column)) == len(column)
        for title, column in table.columns.items()
        if title != path_title
    ]
    if any(is_distinct) if re.search("class|categor|name|map", stem) else all(is_distinct):
        return True
    is_marked = re.search(
        "label|annot|meta|image|img|file", " ".join([stem, *table.columns]).lower()
    )
    return not is_marked and 2 * len(cells) < finder.count_images()


def _find_file_split(file: Path, root: Path) -> str | None:
    """Return the split in the name of `file`, or else of its innermost directory that has one."""
    parse = find_split_word if file.suffix.lower() == ".parquet" else parse_split
    directory_splits = map(parse, reversed(file.relative_to(root).parts[:-1]))
    split = find_split_word(file.stem) or ABBREVIATED_SPLITS.get(file.stem.lower())
    return split or next(filter(None, directory_splits), None)


def _get_directory_name(cell: str) -> str:
    return cell.replace("\\", "/").rpartition("/")[0].rpartition("/")[2]


@lru_cache(maxsize=2**16)
def _describe_directory(directory: str) -> tuple[str | None, str]:
    """Return the innermost split and the class key that `directory` states."""
    names = directory.split(os.sep)[::-1]  # noqa: PTH206
    split = next(filter(None, map(find_split_word, names[:3])), None)
    return split, get_class_key(next((n for n in names if not parse_split(n)), ""))


def _narrow_candidates(
    files: list[str], directory: Path, split: str | None, label: str
) -> list[str]:
    """Keep the files that agree with the row: its directory, split and label.

    Of the rest, those one directory below the annotation file are preferred.
    """
    files = [file for file in files if file.startswith(f"{directory}{os.sep}")] or files
    stated = {file: _describe_directory(file.rpartition(os.sep)[0]) for file in files}
    if split:
        files = [file for file in files if stated[file][0] == split] or files
    label_key = get_class_key(label)
    files = [file for file in files if stated[file][1] == label_key] or files
    depth = str(directory).count(os.sep) + 2
    return [file for file in files if file.count(os.sep) == depth] or files


def _iterate_entries(
    table: Table,
    cells: list[str],
    files: list[str | None],
    labels: columns.Labels | None,
    splits: list[str | None],
    groups: list[str] | None,
) -> Iterator[ImageEntry]:
    directory, no_label_reason = table.file.parent, f"it has no label in {table.file.name}"
    for index, (cell, file, split) in enumerate(zip(cells, files, splits, strict=True)):
        label, reason = labels.values[index] if labels else "", None
        if not cell:
            if not TOTAL.fullmatch(label):
                yield ImageEntry(table.describe_row(index), None, None, "it names no file")
            continue
        if file is None:
            if TOTAL.fullmatch(cell) or is_ignored_file(re.split(r"[/\\]", cell)[-1]):
                continue
            file, reason = get_expected_path(cell, directory), MISSING_FILE_REASON
        if LABEL_SEPARATOR in label:
            label, reason = "", SEVERAL_LABELS_REASON
        elif labels and (not label or split == UNLABELED):
            label, reason = "", reason or no_label_reason
        yield ImageEntry(file, label or None, split, reason, (groups and groups[index]) or None)
