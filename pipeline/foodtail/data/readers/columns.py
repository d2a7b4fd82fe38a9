"""Detection of the columns that hold a table's images, labels, splits and groups."""

import ast
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import get_class_key, is_number
from foodtail.data.readers.entries import LayoutOptions
from foodtail.data.readers.image_finder import ImageFinder
from foodtail.data.readers.json_tables import LABEL_SEPARATOR, format_cell
from foodtail.data.readers.listing import has_image_suffix
from foodtail.data.readers.split_names import find_split_word, parse_split, split_words
from foodtail.data.readers.spreadsheet import SPREADSHEET_ERROR, get_title_key
from foodtail.data.readers.tables import LABEL_TITLES, PATH_TITLES, Table, sample_evenly

SPLIT_TITLES = ("split", "set", "subset", "partition")
GROUP_TITLES = ("group", "groupid", "user", "userid", "meal", "mealid")
LABEL_WORDS = {"label", "labels", "class", "classes", "category", "dish", "food", "choice"}
LABEL_WORDS |= {"choices", "target"}
METADATA_WORDS = {
    *("author", "photographer", "license", "licence", "url", "source", "caption", "text"),
    *("description", "note", "notes", "comment", "date", "time", "at", "timestamp", "width"),
    *("height", "size", "annotator", "annotation", "fold", "unnamed", "index", "hash", "md"),
    *("confidence", "score", "predicted", "pred", "prediction", "kcal", "calories", "weight"),
}
MISSING_LABELS = {"", "N/A", "n/a", "NaN", "<NA>", "NULL", "?", "-", "-1", "-1.0", "[]"}
BOOLEANS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False}
BOX_SIZE = 4
MAX_SPLIT_NAMES = 4
MIN_ROWS_OF_ID_COLUMN = 9  # with fewer rows, distinct values may well be labels


class Labels(NamedTuple):
    values: list[str]  # empty if missing; several are joined by LABEL_SEPARATOR
    description: str
    is_inferred: bool = False  # the column has no title that marks it as the label
    display_names: dict[str, str] | None = None


def find_path_column(table: Table, options: LayoutOptions, finder: ImageFinder) -> str | None:
    """Return the title of the column that names images, or None if no column does."""
    if title := _find_configured_column(table, options.path_column):
        return title
    by_title = _find_titled_column(table, PATH_TITLES)
    samples = {title: sample_evenly(cells) for title, cells in table.columns.items()}
    if by_title and by_title != "id" and any(map(finder.score_cell, samples[by_title])):
        return by_title
    best = [
        title
        for title, cells in samples.items()
        if any(finder.score_cell(cell) for cell in cells if _is_file_name(cell))
    ] or _find_id_columns(samples, by_title, finder)
    if len({_get_file_names(table.columns[title]) for title in best}) > 1 and table.has_header:
        raise FoodtailError(
            f"{table.file} names images in the columns {', '.join(best)}. "
            "Set data.path_column to one of them."
        )
    return best[0] if best else None


def find_missing_path_column(table: Table) -> str | None:
    """Return the column that appears to name images, although none of them was found."""
    for title, cells in table.columns.items():
        if any(map(has_image_suffix, sample_evenly(cells))):
            return title
    return _find_titled_column(table, PATH_TITLES)


def read_splits(table: Table, options: LayoutOptions) -> tuple[str | None, list[str | None]]:
    """Return the title of the split column, if there is one, and each row's split."""
    no_splits: list[str | None] = [None] * len(table.row_numbers)
    title = _find_configured_column(table, options.split_column or "auto")
    title = title or _find_titled_column(table, SPLIT_TITLES) or _infer_split_column(table)
    if title is None or options.split_column is None:
        return title, no_splits
    cells = table.columns[title]
    if (split := find_split_word(title)) and _is_boolean(cells):  # such as is_valid
        other_split = "test" if split == "train" else "train"
        return title, [split if BOOLEANS.get(cell.lower()) else other_split for cell in cells]
    split_by_cell = {cell: parse_split(cell) or find_split_word(cell) for cell in set(cells)}
    for index, cell in enumerate(cells):
        if cell and not split_by_cell[cell]:
            raise FoodtailError(
                f"{table.describe_row(index)}: the split is {cell}, not train, val or test. "
                f"Correct it, or set data.split_column to null to ignore the column {title}."
            )
    return title, [split_by_cell[cell] for cell in cells]


def read_groups(table: Table, options: LayoutOptions, label_title: str) -> list[str] | None:
    title = _find_configured_column(table, options.group or "auto")
    if options.group == "auto":
        title = _find_titled_column(table, GROUP_TITLES)
    if title is None or title == label_title:
        return None
    return [unicodedata.normalize("NFKC", cell).casefold() for cell in table.columns[title]]


def read_labels(
    table: Table, options: LayoutOptions, used_titles: set[str | None], directory_names: list[str]
) -> Labels | None:
    """Return the labels, or None if the table has none.

    `directory_names` holds the parent directory of each row's image. A column that repeats it
    is the label, whatever its title.
    """
    if title := _find_configured_column(table, options.label_column):
        return Labels(_clean_labels(table.columns[title]), title)
    columns = {
        title: cells
        for title, cells in table.columns.items()
        if title not in used_titles and any(cells)
    }
    by_title = _find_titled_column(table, LABEL_TITLES)
    binary_columns = {title: cells for title, cells in columns.items() if _is_boolean(cells)}
    may_be_one_hot = table.has_header and (by_title is None or by_title in binary_columns)
    if may_be_one_hot and _is_one_hot(binary_columns):
        return Labels(_decode_one_hot(binary_columns), "one-hot")
    group_keys = (*GROUP_TITLES, get_title_key(options.group or "auto"))
    candidates = [
        title
        for title, cells in columns.items()
        if get_title_key(title) not in group_keys
        and METADATA_WORDS.isdisjoint(split_words(title))
        and not _is_id_column(title, cells)
    ]
    titled = [title for title in candidates if not LABEL_WORDS.isdisjoint(split_words(title))]
    if by_title and by_title not in used_titles:
        selected = [by_title]
    else:
        selected = titled or _infer_label_columns(table, candidates, directory_names)
    if not selected:
        return None
    selected.sort(key=lambda title: _is_numeric(table.columns[title]))
    title, cells = selected[0], table.columns[selected[0]]
    if not all(_is_one_to_one(cells, columns[other]) for other in selected[1:]):
        raise FoodtailError(
            f"The labels of {table.file} could be in any of the columns {', '.join(selected)}. "
            "Set data.label_column to one of them, or add the file to data.exclude."
        )
    values, display_names = _clean_labels(cells), None
    if _is_numeric(values):
        for other in candidates:
            is_name = other in titled or "name" in split_words(other) or not table.has_header
            if (
                is_name
                and not _is_numeric(columns[other])
                and _is_one_to_one(cells, columns[other])
            ):
                display_names = dict(zip(values, columns[other], strict=True))
    return Labels(values, title, title != by_title and not titled, display_names)


def check_configured_columns(tables: Sequence[Table], options: LayoutOptions) -> None:
    """Raise if a setting names a column that none of the labeled `tables` has."""
    for key in ("path_column", "label_column", "split_column", "group"):
        name = getattr(options, key)
        if name in ("auto", None) or any(_find_configured_column(table, name) for table in tables):
            continue
        if not tables:
            raise FoodtailError(f"data.{key} names a column, but no annotation file was found.")
        raise FoodtailError(
            f"data.{key}: {tables[0].file} has no column {name}. "
            f"It has {', '.join(tables[0].columns)}."
        )


def _find_configured_column(table: Table, name: str) -> str | None:
    if name == "auto":
        return None
    return name if name in table.columns else _find_titled_column(table, [get_title_key(name)])


def _find_titled_column(table: Table, keys: Sequence[str]) -> str | None:
    title_by_key = {get_title_key(title): title for title in reversed(table.columns)}
    return next((title_by_key[key] for key in keys if key in title_by_key), None)


def _is_file_name(cell: str) -> bool:
    return has_image_suffix(cell) or has_image_suffix(cell.partition("?")[0])


def _find_id_columns(
    samples: dict[str, Sequence[str]], path_title: str | None, finder: ImageFinder
) -> list[str]:
    """Return the columns with the most distinct cells that name an image without its suffix."""
    counts = {
        title: sum(bool(finder.score_cell(cell)) for cell in set(cells))
        for title, cells in samples.items()
        # Small integers name images by coincidence.
        if "id" in split_words(title)
        or title in (path_title, "column1", "key")
        or not _is_numeric(cells)
    }
    best = [title for title, count in counts.items() if 0 < count == max(counts.values())]
    return [path_title] if path_title in best else best


def _get_file_names(cells: list[str]) -> tuple[str, ...]:
    return tuple(re.split(r"[/\\]", cell)[-1] for cell in sample_evenly(cells))


def _infer_split_column(table: Table) -> str | None:
    for title, cells in table.columns.items():
        if any(sample := sample_evenly(cells)) and all(parse_split(c) for c in sample if c):
            return title
        splits = {cell: find_split_word(cell) for cell in set(sample)}
        is_label = not LABEL_WORDS.isdisjoint(split_words(title))
        has_train = 1 < len(splits) <= MAX_SPLIT_NAMES and "train" in splits.values()
        if has_train and not is_label and len(splits) < len(sample):
            return title
        words = [word for word in split_words(title) if word not in ("is", "image")]
        if (
            len(words) == 1
            and parse_split(words[0]) in ("train", "val", "test")
            and _is_boolean(cells)
        ):
            return title
    return None


def _infer_label_columns(table: Table, titles: list[str], directory_names: list[str]) -> list[str]:
    """Return the columns that could hold labels, although their titles do not say so."""
    columns = {title: table.columns[title] for title in titles}
    if repeating := [t for t in titles if _repeats_directories(columns[t], directory_names)]:
        return repeating
    textual = [title for title in titles if not _is_numeric(columns[title])]
    # Numbers under another title are measurements, and four without one are a bounding box.
    if textual or (table.has_header and len(table.columns) > 2) or len(titles) >= BOX_SIZE:
        return textual
    return [title for title in titles if len(set(columns[title])) > 1] or titles


def _is_boolean(cells: list[str]) -> bool:
    return any(cells) and all(not cell or cell.lower() in BOOLEANS for cell in cells)


def _is_numeric(cells: Sequence[str]) -> bool:
    return all(is_number(cell) for cell in set(cells) if cell not in MISSING_LABELS)


def _is_id_column(title: str, cells: list[str]) -> bool:
    is_long = len(cells) >= MIN_ROWS_OF_ID_COLUMN
    return (
        (is_long or get_title_key(title) == "id")
        and len(set(cells)) == len(cells)
        and (_is_numeric(cells) or not title.startswith("column"))
    )


def _is_one_hot(columns: dict[str, list[str]]) -> bool:
    if len(columns) < 2:
        return False
    rows = list(zip(*map(sample_evenly, columns.values()), strict=True))
    return 2 * sum(any(BOOLEANS.get(cell.lower()) for cell in row) for row in rows) >= len(rows)


def _decode_one_hot(columns: dict[str, list[str]]) -> list[str]:
    titles = [title for title in columns if parse_split(title) is None]  # Roboflow's Unlabeled
    return [
        LABEL_SEPARATOR.join(
            title for title, cell in zip(titles, row, strict=True) if BOOLEANS.get(cell.lower())
        )
        for row in zip(*(columns[title] for title in titles), strict=True)
    ]


def _is_one_to_one(first: list[str], second: list[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))


def _repeats_directories(cells: list[str], directory_names: list[str]) -> bool:
    pairs = set(zip(sample_evenly(cells), sample_evenly(directory_names), strict=True))
    return any(name for _, name in pairs) and all(
        get_class_key(cell) == get_class_key(name) for cell, name in pairs if name
    )


def _clean_labels(cells: list[str]) -> list[str]:
    cleaned = {cell: _clean_label(cell) for cell in set(cells)}
    # In `pho;rice`, an item that occurs in other cells too marks a list of labels.
    items = {cell: re.split(r"\s*[;|]\s*", label) for cell, label in cleaned.items()}
    counts = Counter(item for group in items.values() for item in group)
    for cell, group in items.items():
        if len(group) > 1 and any(counts[item] > 1 for item in group):
            cleaned[cell] = LABEL_SEPARATOR.join(filter(None, group))
    return [cleaned[cell] for cell in cells]


def _clean_label(cell: str) -> str:
    if cell in MISSING_LABELS or SPREADSHEET_ERROR.fullmatch(cell):
        return ""
    if re.fullmatch(r"(?i)unlabell?ed", cell):
        return ""
    if re.match(r"""\[['"\d]|\{"choices\"""", cell):  # a list that was exported to CSV
        try:
            return format_cell(ast.literal_eval(cell))
        except ValueError, SyntaxError:
            pass
    return " ".join(cell.split()) if "\n" in cell else cell
