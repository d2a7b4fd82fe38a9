"""Data set definitions, temporary projects and table output, shared by the benchmark scripts."""

import argparse
import os
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from foodtail.cli.init_project import create_project
from foodtail.config.params_file import update_params_file
from foodtail.core.allocator import retain_freed_memory
from foodtail.core.console import log_message
from foodtail.stages import paths
from foodtail.stages.launcher import run_stage

REPOSITORY = Path(__file__).resolve().parent.parent
SEEDS = (0, 1, 2)
NATURAL_PROFILE = {"profile": "natural", "imbalance_ratio": None, "max_per_class": None}


class DatasetSpec(NamedTuple):
    reader: str  # the value of data.dataset
    max_per_class: int  # the Pareto profile goes from this count down to 1
    target_directory: str
    source_directory: str | None = None

    def create_params(self, root: Path) -> dict[str, Any]:
        return {
            "data": {
                "dataset": self.reader,
                "photos": f"{root}/{self.target_directory}",
                "web": self.source_directory and f"{root}/{self.source_directory}",
            },
            "split": {
                "profile": "pareto",
                "imbalance_ratio": self.max_per_class,
                "max_per_class": self.max_per_class,
            },
        }


DATASETS = {
    "food-101": DatasetSpec("food101", 45, "food-101"),
    "indian40": DatasetSpec("folders", 100, "indian40"),
    "grocery": DatasetSpec("folders", 20, "grocery/store"),
    "web28 + food-101": DatasetSpec("food101", 45, "food-101", "web28"),
    "web + grocery": DatasetSpec("folders", 20, "grocery/store", "grocery/web"),
}


def create_argument_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "root",
        metavar="PHOTOS",
        type=lambda name: Path(name).resolve(),
        help="the directory of data sets that prepare_data.py writes",
    )
    return parser


def configure_process() -> None:
    """Share one cache between runs, and tune the allocator as the `foodtail` command does."""
    os.environ.setdefault("FOODTAIL_STORE", str(REPOSITORY / "data/store"))
    retain_freed_memory()


def check_directories(root: Path, directories: Iterable[str | None], *, task: str) -> bool:
    """Return whether all `directories` exist under `root`. If not, log that `task` is skipped."""
    missing = [str(root / name) for name in directories if name and not (root / name).is_dir()]
    if missing:
        log_message(f"Skipping {task}: no directory {', '.join(missing)}. See docs/benchmarks.md.")
    return not missing


def select_datasets(root: Path, names: Iterable[str]) -> dict[str, dict[str, Any]]:
    """Return the params of each named data set that exists under `root`. Exit if none does."""
    specs = {name: DATASETS[name] for name in names}
    params_by_name = {
        name: spec.create_params(root)
        for name, spec in specs.items()
        if check_directories(root, (spec.target_directory, spec.source_directory), task=name)
    }
    if not params_by_name:
        raise SystemExit(f"{root} has none of the data sets {', '.join(specs)}.")
    return params_by_name


def write_project(directory: Path, settings: Mapping[str, Any], recipe: str = "fast") -> None:
    create_project(directory, {}, recipe)
    update_params_file(directory / paths.PARAMS, settings)


@contextmanager
def enter_temporary_project(settings: Mapping[str, Any], recipe: str = "fast") -> Iterator[None]:
    with TemporaryDirectory() as directory, chdir(directory):
        write_project(Path(), settings, recipe)
        yield


def run_stages(*names: str) -> None:
    """Run the stages in this process, without DVC."""
    for name in names:
        run_stage(name)


def time_command(*command: object) -> float:
    """Return the wall time in seconds. Exit with the command's stderr if it fails."""
    arguments, start = list(map(str, command)), time.perf_counter()
    result = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
    if result.returncode:
        raise SystemExit(f"{result.stderr}{arguments} exited with status {result.returncode}.")
    return time.perf_counter() - start


def print_row(cells: Sequence[object], *, is_header: bool = False) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
    if is_header:
        print_row(["---"] * len(cells))
