"""Types that all readers share: their options, their result and their errors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from foodtail.core.errors import FoodtailError


class AmbiguousClassLevelError(FoodtailError):
    """The directory level that names the classes is unclear. `class_level` resolves it."""


class ImageEntry(NamedTuple):
    file: str
    label: str | None
    split: str | None  # None if the layout states none
    skip_reason: str | None = None
    group: str | None = None  # the images of a group stay in one split
    # If a directory names the class: the source's root, and the relative paths of the class.
    root: str | None = None
    class_directories: tuple[str, ...] = ()


@dataclass
class Dataset:
    """A reader's result, in which every entry has a label or a `skip_reason`."""

    layout: str
    entries: list[ImageEntry]
    annotation_files: list[Path] = field(default_factory=list)
    display_names: dict[str, str] = field(default_factory=dict)  # by numeric label
    class_lists: list[Path] = field(default_factory=list)
    unread_files: list[str] = field(default_factory=list)  # possible annotations
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LayoutOptions:
    """The `data` settings that resolve an ambiguous layout. See `DataParams`."""

    annotations: list[str] | Literal["auto"] | None = "auto"
    path_column: str = "auto"
    label_column: str = "auto"
    split_column: str | None = "auto"
    group: str | None = None
    classes: str | None = "auto"
    class_level: int | Literal["auto"] = "auto"
    label_pattern: str | None = None
    exclude: list[str] = field(default_factory=list)
    requires_columns: bool = True  # if False, a named column that a table lacks is detected
