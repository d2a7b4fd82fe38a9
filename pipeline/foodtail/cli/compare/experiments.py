"""Execution of runs as DVC experiments, outside the workspace and once each.

An experiment's name is a hash of its params, images, models and the code that it runs. A finished
run is therefore reused from any comparison and any commit, and a stale one never is.
"""

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString
from ruamel.yaml import YAML

from foodtail.cli.compare.fingerprint import fingerprint_code
from foodtail.cli.compare.grid import Run
from foodtail.cli.compare.results import RunResult, read_result
from foodtail.config.params_file import flatten_settings, read_yaml, validate_params
from foodtail.config.schema import Params
from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory
from foodtail.stages import paths
from foodtail.stages.input_scan import InputScan

LOG_DIRECTORY = Path("data/logs")
# DVC logs "Running stage 'x':", "Stage 'x' is cached" or "Stage 'x' didn't change".
STAGE_PATTERN = re.compile(r"(?m)^(?:Running stage|Stage) '(\w+)'")


class ExperimentProcess(subprocess.Popen[bytes]):
    """Runs `dvc exp run` in a temporary copy of the project, with its output in a log file."""

    def __init__(self, name: str, params: Params, environment: Mapping[str, str]) -> None:
        self._log_file = create_parent_directory(get_log_file(name))
        search_path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ.get('PATH', '')}"
        with self._log_file.open("w") as output:
            super().__init__(
                _build_command(name, params),
                stdout=output,
                stderr=output,
                env={**os.environ, "PATH": search_path, **environment},
            )

    def list_started_stages(self) -> list[str]:
        """Return the stages that DVC has reached. All but the last are in its run cache."""
        return STAGE_PATTERN.findall(self._log_file.read_text(errors="replace"))


def check_git_commit() -> None:
    if subprocess.run(["git", "rev-parse", "--verify", "HEAD"], capture_output=True).returncode:
        raise FoodtailError("DVC experiments start from a git commit. Commit the project first.")


def list_modified_files() -> list[Path]:
    """Return the absolute paths of the tracked files that have uncommitted changes."""
    root = Path(_run_git("rev-parse", "--show-toplevel").strip()).resolve()
    names = _run_git("diff", "--name-only", "--no-relative", "-z", "HEAD", "--").split("\0")
    return [root / name for name in names if name]


def get_log_file(name: str) -> Path:
    return LOG_DIRECTORY / f"{name}.log"


def compute_experiment_name(params: Params, scan: InputScan) -> str:
    identity = (
        params.model_dump_json(),
        fingerprint_code(params),
        scan.pins,
        scan.frequencies,
        scan.classes,
        scan.photos.write_csv(),
    )
    return f"compare-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}"


def format_override(value: object) -> str:
    """Format `value` in the grammar of `dvc exp run --set-param`."""
    match value:
        case str():
            return QuotedString(value, Quote.single).with_quotes()
        case list():
            return f"[{','.join(map(format_override, value))}]"
        case dict():
            entries = (f"{key}:{format_override(item)}" for key, item in value.items())
            return "{" + ",".join(entries) + "}"
    return "null" if value is None else str(value)


def find_experiment_commit(name: str) -> str:
    """Return the experiment's commit hash, or an empty string if it does not exist."""
    return _run_git(
        "for-each-ref", "--count=1", "--format=%(objectname)", f"refs/exps/*/*/{name}"
    ).strip()


def read_experiment(name: str, run: Run) -> RunResult:
    """Return the experiment's result, or raise FoodtailError with the cause of its failure."""
    if not (commit := find_experiment_commit(name)):
        raise FoodtailError(_read_failure_reason(get_log_file(name)))
    read_file = partial(_read_experiment_file, commit)
    if validate_params(YAML(typ="safe").load(read_file(paths.PARAMS))) != run.params:
        raise FoodtailError(f"The params of experiment {name} differ from the requested ones.")
    return replace(read_result(run, read_file), experiment=name)


def _build_command(name: str, params: Params) -> list[str]:
    workspace_settings = flatten_settings(read_yaml(paths.PARAMS))
    command = [sys.executable, "-m", "dvc", "--wait-for-lock", "exp", "run", "--temp"]
    command += ["--name", name]
    for key, value in flatten_settings(params.model_dump()).items():
        if key not in workspace_settings or workspace_settings[key] != value:
            # DVC merges a mapping into the existing one, unless that is first set to null.
            overrides = [None, value] if isinstance(value, dict) else [value]
            command += [f"--set-param=++{key}={format_override(item)}" for item in overrides]
    return command


def _read_failure_reason(log_file: Path) -> str:
    log = log_file.read_text(errors="replace") if log_file.exists() else ""
    lines = log.strip().splitlines() or ["no output"]
    reason = next((line for line in lines if line.startswith("Error: ")), lines[-1])
    return f"{reason.removeprefix('Error: ')} See {log_file}."


def _read_experiment_file(commit: str, file: Path) -> bytes | None:
    """Read from git, or else from DVC's cache, from which `dvc gc` may have deleted the file."""
    process = subprocess.run(["git", "show", f"{commit}:./{file.as_posix()}"], capture_output=True)
    if not process.returncode:
        return process.stdout
    import dvc.api
    from dvc.exceptions import DvcException

    try:
        return dvc.api.read(file.as_posix(), rev=commit, mode="rb")
    except DvcException, FileNotFoundError:
        return None


def _run_git(*arguments: str) -> str:
    process = subprocess.run(["git", *arguments], capture_output=True, encoding="utf-8")
    if process.returncode:
        raise FoodtailError(process.stderr.strip())
    return process.stdout
