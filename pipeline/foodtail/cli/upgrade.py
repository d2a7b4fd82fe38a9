"""Migration of a project's params.yaml, dvc.yaml and .gitignore to the current formats."""

import io
import os
import re
from pathlib import Path
from typing import Any

from foodtail.config import TEMPLATE_DIRECTORY
from foodtail.config.params_file import (
    create_round_trip_parser,
    load_params,
    read_yaml,
    update_params_file,
)
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_bytes, write_text
from foodtail.stages import paths

STAGES_FORMAT = 3
GITIGNORE = Path(".gitignore")
LOSS_PLOTS = ("Classification loss", "Alignment loss", "Distillation loss")
FORMAT_HEADER = re.compile(r"(?m)^(# foodtail's stages, format )(\d+)")


def upgrade_project() -> list[Path]:
    """Migrate the files that have an old format, and return them. The user's edits are kept."""
    upgraded_files = []
    if load_params(paths.PARAMS).format != read_yaml(paths.PARAMS)["format"]:
        update_params_file(paths.PARAMS, {})
        upgraded_files.append(paths.PARAMS)
    if paths.DVC_YAML.exists() and _upgrade_stages(paths.DVC_YAML):
        upgraded_files.append(paths.DVC_YAML)
    if GITIGNORE.exists() and _allow_corrections_file(GITIGNORE):
        upgraded_files.append(GITIGNORE)
    for file in upgraded_files:
        log_message(f"Upgraded {file} to the current format.")
    return upgraded_files


def upgrade_before_repro() -> None:
    """Upgrade, and stop a DVC run whose already loaded stages would delete the final model."""
    deletes_model = paths.DVC_YAML.exists() and _read_stages_format(paths.DVC_YAML) == 1
    upgrade_project()
    if deletes_model and "DVC_STAGE" in os.environ and paths.FINAL.exists():
        raise FoodtailError(
            f"DVC loaded the old {paths.DVC_YAML}, whose stages delete {paths.FINAL} during "
            "training. Run the same command again."
        )


def _allow_corrections_file(gitignore: Path) -> bool:
    """Add corrections.csv to a .gitignore that is an allowlist and has no rule for that file."""
    content, name = gitignore.read_bytes(), bytes(paths.CORRECTIONS)
    rules = [line.strip() for line in content.splitlines() if not line.startswith(b"#")]
    if b"/*" not in rules or any(rule.lstrip(b"!/") == name for rule in rules):
        return False
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    write_bytes(gitignore, content.rstrip(b"\r\n") + newline + b"!/" + name + newline)
    return True


def _read_stages_format(file: Path) -> int:
    header = FORMAT_HEADER.search(file.read_text("utf-8"))
    return int(header[2]) if header else 1


def _upgrade_stages(file: Path) -> bool:
    version = _read_stages_format(file)
    if version > STAGES_FORMAT:
        raise FoodtailError(f"{file} has format {version}, from a newer foodtail. Upgrade it.")
    if version == STAGES_FORMAT:
        return False
    parser = create_round_trip_parser()
    content = read_yaml(file, parser)
    template = read_yaml(TEMPLATE_DIRECTORY / "stages.yaml", parser)
    try:
        for migrate in MIGRATIONS[version - 1 :]:
            migrate(content, template)
    except (KeyError, TypeError, ValueError) as error:
        raise FoodtailError(
            f"Cannot upgrade {file}, because foodtail's own stages were edited ({error!r}). "
            f"Replace them with those in {TEMPLATE_DIRECTORY / 'stages.yaml'}."
        ) from error
    parser.dump(content, stream := io.StringIO())
    text, header_count = FORMAT_HEADER.subn(rf"\g<1>{STAGES_FORMAT}", stream.getvalue(), count=1)
    if not header_count:
        text = f"# foodtail's stages, format {STAGES_FORMAT}.\n{text}"
    write_text(file, text)
    return True


def _add_package_stage(content: Any, template: Any) -> None:
    """Format 1 to 2: the final model moves from phase2's outputs to a stage of its own."""
    stages, current_stages = content["stages"], template["stages"]
    if "package" in stages:
        if stages["package"]["cmd"] != current_stages["package"]["cmd"]:
            raise ValueError("the stage name `package` is in use")
        return
    outputs = stages["phase2"]["outs"]
    outputs[_list_names(outputs).index(paths.FINAL.as_posix())] = paths.INTERPOLATED.as_posix()
    stages.insert(list(stages).index("phase2") + 1, "package", current_stages["package"])


def _add_provenance_and_loss_plots(content: Any, template: Any) -> None:
    """Format 2 to 3: the inputs of the model's provenance, per-image predictions and loss plots."""
    package, evaluate = content["stages"]["package"], content["stages"]["evaluate"]
    package_params = template["stages"]["package"]["params"]
    if "params" not in package:
        package.insert(1, "params", package_params)
    _insert_missing(package["params"], 0, package_params)
    _insert_missing(package["deps"], 0, [paths.FEATURES.as_posix()])
    _insert_missing(evaluate["outs"], 0, [paths.TEST_PREDICTIONS.as_posix()])
    loss_plots = [plot for plot in template["plots"] if _get_name(plot) in LOSS_PLOTS]
    _insert_missing(content.setdefault("plots", []), 1, loss_plots)


def _insert_missing(entries: Any, index: int, new_entries: list[Any]) -> None:
    names = _list_names(entries)
    for entry in reversed([entry for entry in new_entries if _get_name(entry) not in names]):
        entries.insert(index, entry)


def _list_names(entries: Any) -> list[str]:
    return [_get_name(entry) for entry in entries]


def _get_name(entry: Any) -> str:
    """Return the name of a list entry, which DVC allows as `name` or as `name: options`."""
    return entry if isinstance(entry, str) else next(iter(entry))


MIGRATIONS = [_add_package_stage, _add_provenance_and_loss_plots]  # index i migrates format i + 1
