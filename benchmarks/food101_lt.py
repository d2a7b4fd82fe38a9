"""The `fast` recipe beside zero-shot classification, on the whole Food101-LT split."""

import argparse
import json
from pathlib import Path

from common import (
    NATURAL_PROFILE,
    configure_process,
    enter_temporary_project,
    print_row,
    run_stages,
)

from foodtail.cli.commands import STAGES
from foodtail.config.params_file import merge_settings
from foodtail.config.recipes import BENCHMARKS
from foodtail.stages import paths

METRICS = {"head": "head", "tail": "tail", "all": "balanced"}


def create_settings(source: Path) -> dict[str, object]:
    """Return the published split of Food-101, or the natural one if `source` is already split."""
    if (source / "train").is_dir():
        return {"data": {"dataset": "folders", "photos": str(source)}, "split": NATURAL_PROFILE}
    settings = BENCHMARKS.read("food101_lt")
    merge_settings(settings, {"data": {"photos": str(source)}})
    return settings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "source", type=Path, help="food-101.tar.gz, its extracted directory, or food101-lt-64px"
    )
    settings = create_settings(parser.parse_args().source.expanduser().resolve())
    configure_process()
    with enter_temporary_project(settings):
        run_stages(*STAGES)
        metrics = json.loads(paths.METRICS.read_bytes())
    columns = {title: key for title, key in METRICS.items() if key in metrics}
    print_row(["method", *columns], is_header=True)
    for method, values in (("zero-shot", metrics["zero_shot"]), ("`fast`", metrics)):
        print_row([method, *(f"{100 * values[key]:.1f}" for key in columns.values())])


if __name__ == "__main__":
    main()
