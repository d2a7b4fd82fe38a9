"""Time and peak memory of the stages of `fast`, except encoding, on synthetic features."""

import argparse
import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import NamedTuple

import polars as pl
import synthetic
from common import enter_temporary_project, print_row

from foodtail.config.params_file import load_params
from foodtail.core.console import log_message
from foodtail.data.splits.hold_out import assign_hold_out_split
from foodtail.stages import paths

CLASS_COUNT = 717
# A child inherits its parent's peak resident memory, so a small intermediate process starts it.
PEAK_MEMORY_SCRIPT = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


class Measurement(NamedTuple):
    stage: str
    seconds: float
    peak_gigabytes: float


def measure_stage(stage: str) -> Measurement:
    command = [sys.executable, "-c", PEAK_MEMORY_SCRIPT, "foodtail", stage]
    start = time.perf_counter()
    kilobytes = int(subprocess.check_output(command))
    return Measurement(stage, time.perf_counter() - start, kilobytes * 1024 / 1e9)


def measure_pipeline(image_count: int) -> Iterator[Measurement]:
    with enter_temporary_project({"data": {"dataset": "folders", "photos": "photos"}}):
        synthetic.write_manifest(image_count, CLASS_COUNT)
        images, params = pl.read_parquet(paths.MANIFEST), load_params(paths.PARAMS)
        test = assign_hold_out_split(images, params.split.test_fraction, params.seed).filter(
            split="test"
        )
        synthetic.cache_random_signatures(images["digest"].to_list(), test["digest"].to_list())
        yield measure_stage("split")
        synthetic.write_features()
        yield from map(measure_stage, ("audit", "phase1", "phase2", "package", "evaluate"))
        accuracy = json.loads(paths.METRICS.read_text())["balanced"]
        report_bytes = paths.REPORT_PAGE.stat().st_size
        log_message(f"{image_count} images: top-1 {accuracy:.1%}, report of {report_bytes} bytes.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--photos", type=int, nargs="+", default=[45_000, 450_000], help="image counts to measure"
    )
    image_counts = parser.parse_args().photos
    os.environ.pop("FOODTAIL_STORE", None)  # synthetic values must not enter a real cache
    runs = [list(measure_pipeline(count)) for count in image_counts]
    columns = [f"{count:,} images: {unit}" for count in image_counts for unit in ("s", "GB")]
    print_row(["stage", *columns], is_header=True)
    for measurements in zip(*runs, strict=True):
        cells = [measurements[0].stage]
        for measurement in measurements:
            cells += [f"{measurement.seconds:.0f}", f"{measurement.peak_gigabytes:.1f}"]
        print_row(cells)


if __name__ == "__main__":
    main()
