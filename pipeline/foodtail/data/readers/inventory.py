"""Detect a class that had usable images in the last run and has none now.

The inventory is not a DVC output, because DVC deletes those before a stage runs. It maps each data
source to its locations with usable images. A location is a class directory, relative to the
source, or for images that an annotation file labels, a label and split.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from foodtail.config.data_params import DataParams
from foodtail.core.console import format_truncated_list
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_json
from foodtail.core.locations import get_project_root, resolve_path
from foodtail.data.readers.entries import ImageEntry
from foodtail.data.readers.registry import EXCLUDED_REASON

Inventory = dict[str, list[str]]
INVENTORY_PATH = Path("data/inventory-v1.json")


def check_inventory(
    data: DataParams, entries_by_domain: Mapping[str, list[ImageEntry]], left_out: Collection[str]
) -> Inventory:
    """Return the updated inventory, or raise if a recorded location exists but has no image."""
    inventory, root_prefix = _read_inventory(), f"{get_project_root()}{os.sep}"
    for domain, entries in entries_by_domain.items():
        setting = data.photos if domain == "target" else data.web
        source = f"{data.dataset} {domain} {resolve_path(setting or '')}".replace(root_prefix, "")
        usable = [
            entry
            for entry in entries
            if entry.label and entry.file.removeprefix(root_prefix) not in left_out
        ]
        locations = _get_locations(usable)
        # A case-insensitive file system still finds a directory under its former spelling.
        keys = {location.casefold() for location in locations}
        if lost := [name for name in inventory.get(source, []) if name.casefold() not in keys]:
            _check_lost_locations(lost, entries, usable, setting or data.dataset)
        inventory[source] = sorted(locations)
    return inventory


def write_inventory(inventory: Inventory) -> None:
    write_json(get_project_root() / INVENTORY_PATH, inventory)


def _read_inventory() -> Inventory:
    try:
        return TypeAdapter(Inventory).validate_json(
            (get_project_root() / INVENTORY_PATH).read_bytes()
        )
    except FileNotFoundError, ValidationError:
        return {}


def _check_lost_locations(
    lost: list[str], entries: list[ImageEntry], usable: list[ImageEntry], source_name: str
) -> None:
    emptied = sorted(_get_locations(e for e in entries if e.label and not e.root) & set(lost))
    remedy = f"delete its rows from {source_name}"
    if not emptied and (root := next((entry.root for entry in entries if entry.root), None)):
        # A directory that is excluded, or whose images have another label now, lost nothing.
        paths = {Path(entry.file).parent for entry in usable}
        excluded = {Path(entry.file) for entry in entries if entry.skip_reason == EXCLUDED_REASON}
        intact = {parent for path in paths | excluded for parent in (path, *path.parents)}
        emptied = [
            str(directory)
            for directory in (Path(root, name) for name in lost)
            if directory.is_dir() and directory not in intact
            if excluded.isdisjoint(directory.parents)
        ]
        remedy = "delete the directory"
    if emptied:
        raise FoodtailError(
            f"No readable image is left in {format_truncated_list(emptied)}, which had images in "
            f"the last run. Restore the files (is the copy complete?), or {remedy} to continue "
            "without them."
        )


def _get_locations(entries: Iterable[ImageEntry]) -> set[str]:
    locations: set[str] = set()
    for directories, label, split in {(e.class_directories, e.label, e.split) for e in entries}:
        locations.update(directories or (f"class {label}", f"class {label} ({split or 'train'})"))
    return locations
