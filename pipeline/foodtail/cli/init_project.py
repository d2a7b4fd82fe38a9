"""`foodtail init`: a git and DVC repository that is ready for `dvc repro`."""

import os
import re
import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.data_params import LAYOUT_DEFAULTS, DataParams
from foodtail.config.params_file import load_params, update_params_file
from foodtail.config.recipes import RECIPES
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.data.readers.hub_dataset import is_hub_name
from foodtail.data.readers.registry import detect_known_dataset, open_source
from foodtail.data.readers.sources import read_class_details, read_target, read_web
from foodtail.data.readers.summary import format_summary, list_classes
from foodtail.data.readers.workspace import Workspace

# Under their real names, packaging would drop the hidden files, and git and DVC would obey them.
TEMPLATE_BY_FILE = {
    "params.yaml": "params.yaml",
    "dvc.yaml": "stages.yaml",
    "README.md": "README.md",
    ".gitignore": "gitignore",
    ".gitattributes": "gitattributes",
    ".dvcignore": "dvcignore",
    ".dvc/config": "dvc-config",
    ".dvc/.gitignore": "dvc-gitignore",
}
OUTPUTS = ("dvc.lock", "data", "reports")  # `dvc repro` would overwrite these
OPTION_KEYS = (*LAYOUT_DEFAULTS, "class_level", "group", "classes")


def create_project(
    directory: Path,
    sources: Mapping[str, Path],
    recipe: str,
    layout_settings: Mapping[str, Any] | None = None,
) -> None:
    """Create the project, or raise without writing anything.

    `sources` and `layout_settings` are keyed by their names in the `data` section.
    """
    directory = _make_absolute(directory)
    data: dict[str, Any] = {
        key: _format_source(key, path, directory) for key, path in sources.items()
    }
    data |= layout_settings or {}
    if "photos" not in data:
        if other_keys := sorted(data.keys() - {"classes"}):
            raise FoodtailError(f"--{other_keys[0].replace('_', '-')} needs --photos too.")
        data["dataset"] = "demo"
    names = (*TEMPLATE_BY_FILE, *OUTPUTS)
    if existing := [name for name in names if os.path.lexists(directory / name)]:
        raise FoodtailError(f"{directory} already has {', '.join(existing)}. Name a new directory.")
    if shutil.which("git") is None:
        raise FoodtailError("DVC needs git, which is not installed.")
    with TemporaryDirectory() as name:
        params_file = (TEMPLATE_DIRECTORY / "params.yaml").copy_into(name)
        update_params_file(params_file, RECIPES.read(recipe) | {"data": data})
        if "photos" in data:
            workspace = Workspace(Path(name), extracts_images=False)
            dataset_name = _preview_sources(
                load_params(params_file).data, directory, workspace, is_custom=bool(layout_settings)
            )
            update_params_file(params_file, {"data": {"dataset": dataset_name}})
        _write_files(directory, params_file)
    if not (directory / ".git").exists():
        _initialize_repository(directory)


def _make_absolute(path: Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111 (keeps links)


def _format_source(key: str, path: Path, project_directory: Path) -> str:
    """Return the value for params.yaml, which is relative only inside the project."""
    if is_hub_name(path.as_posix()):
        return path.as_posix().replace(":/", "://", 1)
    path = _make_absolute(path)
    if not path.exists():
        raise FoodtailError(f"--{key} names {path}, which does not exist.")
    if project_directory.resolve().is_relative_to(path.resolve()):
        raise FoodtailError(
            f"{project_directory} is inside {path}. Keep the project out of the image directory."
        )
    if project_directory in path.parents:
        return f"./{path.relative_to(project_directory).as_posix()}"
    return str(path)


def _preview_sources(
    data: DataParams, project_directory: Path, workspace: Workspace, *, is_custom: bool
) -> str:
    """Read and describe the sources, and return the value for data.dataset."""
    absolute_paths = {
        key: str(project_directory / value)
        for key, value in data.model_dump(include={"photos", "web", "classes"}).items()
        if value and value.startswith("./")
    }
    data = data.model_copy(update=absolute_paths)
    try:
        path = open_source(data.photos or "", workspace)
        if not is_custom and (name := detect_known_dataset(path)):
            data = data.model_copy(update={"dataset": name})
        target = read_target(path, data, workspace)
        summary, labels = format_summary(target), list_classes(target)
        if data.web:
            web = read_web(open_source(data.web, workspace), data, workspace)
            summary += "\nWeb images:\n  " + format_summary(web).replace("\n", "\n  ")
            labels = list_classes(target, web)
        details = read_class_details(data, target, labels, project_directory)
    except FoodtailError as error:
        raise FoodtailError(_add_option_names(str(error), data, workspace)) from error
    log_message(summary)
    if new_classes := details.keys() - set(labels):
        log_message(f"Classes without images: {len(new_classes)}, such as {min(new_classes)}")
    return data.dataset


def _add_option_names(message: str, data: DataParams, workspace: Workspace) -> str:
    """Name the options that correspond to the settings in `message`, and hide temporary paths."""
    temporary_path = rf"{re.escape(str(workspace.temporary_directory))}/\w+"
    message = re.sub(
        temporary_path,
        "ARCHIVE" if data.web else Path(data.photos or "").name.replace("\\", ""),
        message,
    )
    options = [f"--{key.replace('_', '-')}" for key in OPTION_KEYS if f"data.{key}" in message]
    return f"{message} With `foodtail init`, use {' or '.join(options)}." if options else message


def _write_files(directory: Path, params_file: Path) -> None:
    (directory / ".dvc").mkdir(parents=True, exist_ok=True)
    for name, template_name in TEMPLATE_BY_FILE.items():
        source = params_file if name == "params.yaml" else TEMPLATE_DIRECTORY / template_name
        with (directory / name).open("xb") as stream:
            stream.write(source.read_bytes())


def _initialize_repository(directory: Path) -> None:
    """Create the repository and its first commit, which experiments and diffs start from."""
    # A git hook or alias that runs foodtail sets these for its own repository.
    inherited = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in inherited}
    for arguments in (
        ["init", "--initial-branch", "main"],
        ["add", "--force", *TEMPLATE_BY_FILE],
        ["commit", "-m", "Start a foodtail project"],
    ):
        result = subprocess.run(
            ["git", *arguments], cwd=directory, env=environment, capture_output=True, text=True
        )
        if result.returncode and arguments[0] != "commit":
            raise FoodtailError(
                f"git {arguments[0]} failed in {directory}: {result.stderr.strip()}"
            )
    if result.returncode:
        log_message("git could not commit (is user.name set?). The files are staged.")
