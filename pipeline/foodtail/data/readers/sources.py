"""From the `data` settings to the data set of each domain, and to the class details."""

from collections.abc import Collection
from dataclasses import fields, replace
from pathlib import Path

from foodtail.config.data_params import DataParams
from foodtail.core.errors import FoodtailError
from foodtail.core.locations import get_project_root, resolve_path
from foodtail.data.class_names import match_class_names
from foodtail.data.readers import demo, food101, upmc, vfn
from foodtail.data.readers.class_list import ClassDetails, ClassList, read_class_list
from foodtail.data.readers.directories import walk_files
from foodtail.data.readers.entries import Dataset, ImageEntry, LayoutOptions
from foodtail.data.readers.hub_dataset import is_hub_name
from foodtail.data.readers.links import check_path_links
from foodtail.data.readers.listing import CLASS_LIST_NAME, list_source
from foodtail.data.readers.registry import (
    open_source,
    read_dataset,
    rename_labels,
)
from foodtail.data.readers.split_names import UNLABELED
from foodtail.data.readers.workspace import PROJECT_WORKSPACE, Workspace


def read_domains(data: DataParams) -> dict[str, Dataset]:
    """Return the `target` domain, and the `source` domain of web images if there is one."""
    if data.dataset == "demo":
        root = demo.generate_directory()
        return {
            domain: read_dataset(root / name, LayoutOptions(), PROJECT_WORKSPACE)
            for domain, name in (("target", "phone"), ("source", "web"))
        }
    if data.classes not in ("auto", None):
        _resolve_existing_path("data.classes", data.classes)
    web = _open_setting("data.web", data.web) if data.web else None
    path = _open_setting("data.photos", data.photos) if data.photos else None
    if path is None:
        path = food101.download_archive() if data.is_food101 else vfn.download_archive()
    domains = {"target": read_target(path, data, PROJECT_WORKSPACE)}
    if web:
        domains["source"] = read_web(web, data, PROJECT_WORKSPACE)
        _join_by_display_name(domains["target"], domains["source"])
    return domains


def read_target(path: Path, data: DataParams, workspace: Workspace) -> Dataset:
    if data.dataset == "folders":
        return read_dataset(path, _create_options(data), workspace)
    if data.is_food101:
        dataset = Dataset("ETH Food-101", food101.read_entries(path))
    else:
        dataset = Dataset("VFN", vfn.read_entries(path, workspace))
    root = food101.find_root(path) if data.is_food101 else vfn.find_root(path)
    dataset.class_lists = [
        file for parent in {path, root or path} for file in _list_class_lists(parent)
    ]
    return dataset


def read_web(path: Path, data: DataParams, workspace: Workspace) -> Dataset:
    """Read the web images, with those layout settings that can apply to a second source."""
    options = replace(
        _create_options(data),
        annotations="auto" if data.annotations or path.is_file() else None,
        group=None,
        classes="auto",
        label_pattern=None,
        requires_columns=False,
    )
    if data.dataset.startswith("upmc"):
        path, options = upmc.find_train_directory(path), replace(options, class_level=1)
    return read_dataset(path, options, workspace)


def list_unlabeled_images(data: DataParams) -> list[ImageEntry]:
    """Return every image of data.unlabelled, in any directory."""
    if not data.unlabelled:
        return []
    root = _open_setting("data.unlabelled", data.unlabelled)
    files = [file for file, _ in walk_files(root)] if root.is_dir() else []
    if not files:
        raise FoodtailError(
            f"data.unlabelled should be a directory of images, but {root} has none."
        )
    list_source(root)  # raises on a dangling link
    return [ImageEntry(file, None, UNLABELED) for file in files]


def read_class_details(
    data: DataParams, target: Dataset, labels: Collection[str], project_root: Path
) -> ClassList:
    """Return the details from data.classes, completed by the names of numeric labels."""
    file = _find_class_list(data, target, project_root)
    details = read_class_list(file, labels) if file else {}
    for label, name in sorted(target.display_names.items()):
        if label in labels and not details.setdefault(label, ClassDetails()).display_name:
            details[label].display_name = name
    return details


def _find_class_list(data: DataParams, target: Dataset, project_root: Path) -> Path | None:
    if data.classes is None:
        return None
    if data.classes != "auto":
        file = resolve_path(data.classes)
        is_applied = file in target.annotation_files and file.suffix.lower() != ".csv"
        return None if is_applied else file
    source = resolve_path(data.photos or ".")
    files = [file for file in _list_class_lists(project_root) if file != source]
    files += target.class_lists
    if len({file.read_bytes() for file in files}) > 1:
        raise FoodtailError(f"{files[0]} and {files[1]} differ. Set data.classes to one of them.")
    return files[0] if files else None


def _list_class_lists(directory: Path) -> list[Path]:
    return sorted(directory.glob(CLASS_LIST_NAME, case_sensitive=False))


def _create_options(data: DataParams) -> LayoutOptions:
    keys = {field.name for field in fields(LayoutOptions)}
    return LayoutOptions(**data.model_dump(include=keys))


def _join_by_display_name(target: Dataset, web: Dataset) -> None:
    """Give web images the target's labels, where either domain's labels are named numbers."""
    rename_labels(web, web.display_names)
    label_by_name = {name: label for label, name in target.display_names.items()}
    web_labels = {entry.label for entry in web.entries if entry.label}
    matches = match_class_names(web_labels, label_by_name)
    rename_labels(web, {label: label_by_name[name] for label, name in matches.items()})


def _resolve_existing_path(key: str, value: str) -> Path:
    path = resolve_path(value)
    if not path.exists():
        check_path_links([path])
        raise FoodtailError(f"params.yaml: {key} names {path}, which does not exist.")
    return path


def _open_setting(key: str, value: str) -> Path:
    if is_hub_name(value):
        return open_source(value, PROJECT_WORKSPACE)
    path = _resolve_existing_path(key, value)
    if get_project_root().resolve().is_relative_to(path.resolve()):
        raise FoodtailError(
            f"params.yaml: {key} names a directory that contains this project. Keep the two apart."
        )
    return open_source(path, PROJECT_WORKSPACE)
