"""Wall time of whole commands, and of plain transformers or torchvision code for the same work.

Each command starts in a new process, with an empty cache and with the models already downloaded.
The baseline encoder runs in bfloat16 where the hardware supports it, and the captioner in float32.
"""

import io
import os
import re
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

import polars as pl
import synthetic
from common import (
    DATASETS,
    check_directories,
    create_argument_parser,
    enter_temporary_project,
    print_row,
    run_stages,
    time_command,
)
from PIL import Image

from foodtail.config.params_file import update_params_file
from foodtail.core.digests import compute_file_digests
from foodtail.core.files import create_parent_directory
from foodtail.core.hub_client import configure_hub_client
from foodtail.encoders.runtime import Runtime
from foodtail.stages import paths

PLAIN_TRANSFORMERS = [sys.executable, Path(__file__).resolve().with_name("plain_transformers.py")]
PLAIN_TRAINING = [sys.executable, Path(__file__).resolve().with_name("plain_training.py")]
PREDICT_SCRIPT = "import foodtail, sys; foodtail.load('data/models/final').predict(sys.argv[1])"
FLOAT_PRECISION = Runtime.select("auto").precision
THUMBNAILS, LARGE_IMAGES = "thumbnails", "12-megapixel images"
CLASS_COUNT = 4
IMAGE_DIRECTORY = Path("images")
SAMPLE_DATA = {"data": {"dataset": "folders", "photos": str(IMAGE_DIRECTORY)}}


def print_timing(task: str, seconds: float, baseline_seconds: float | None = None) -> None:
    comparison = ["", ""]
    if baseline_seconds:
        comparison = [f"{baseline_seconds:.1f}", f"{baseline_seconds / seconds:.1f}×"]
    print_row([task, f"{seconds:.1f}", *comparison])


def time_foodtail(*arguments: object) -> float:
    return time_command("foodtail", *arguments)


def time_transformers(task: str, path: Path, dtype: str = FLOAT_PRECISION) -> float:
    return time_command(*PLAIN_TRANSFORMERS, task, path, dtype)


def write_sample_images(
    root: Path, count: int, kind: str, output_directory: Path = IMAGE_DIRECTORY
) -> None:
    """Write `count` images of food-101's first classes, upscaled if `kind` is LARGE_IMAGES."""
    for class_directory in sorted((root / "food-101/images").iterdir())[:CLASS_COUNT]:
        for file in sorted(class_directory.iterdir())[: count // CLASS_COUNT]:
            output_file = output_directory / class_directory.name / file.name
            with Image.open(file) as original:
                image = original.resize((4000, 3000)) if kind == LARGE_IMAGES else original
                image.save(create_parent_directory(output_file), quality=92)


def time_encoding(root: Path) -> None:
    for count, kind in ((16, THUMBNAILS), (224, THUMBNAILS), (48, LARGE_IMAGES)):
        with enter_temporary_project(SAMPLE_DATA):
            write_sample_images(root, count, kind)
            run_stages("download", "split", "caption")
            seconds = time_foodtail("features")
            baseline_seconds = time_transformers("features", IMAGE_DIRECTORY)
            print_timing(f"features, {count} {kind}", seconds, baseline_seconds)
            if count <= 100:
                run_stages("phase1", "phase2", "package")
                time_inference(count, kind)


def time_inference(count: int, kind: str) -> None:
    file = min(IMAGE_DIRECTORY.glob("*/*"))
    seconds = time_foodtail("predict", file)
    print_timing(f"predict, one of the {kind}", seconds, time_transformers("zero-shot", file))
    baseline_seconds = time_transformers("zero-shot", IMAGE_DIRECTORY)
    seconds = time_foodtail("predict", IMAGE_DIRECTORY)
    print_timing(f"predict, {count} {kind}", seconds, baseline_seconds)
    seconds = time_command(sys.executable, "-c", PREDICT_SCRIPT, IMAGE_DIRECTORY)
    print_timing("the same from Python", seconds, baseline_seconds)


def time_captioning(root: Path) -> None:
    captioner = {"model": "Salesforce/blip-vqa-base", "image_size": 224}
    for count, kind in ((160, THUMBNAILS), (16, LARGE_IMAGES)):
        with enter_temporary_project(SAMPLE_DATA | {"caption": captioner}):
            write_sample_images(root, count, kind)
            run_stages("download", "split")
            baseline_seconds = time_transformers("captions", IMAGE_DIRECTORY, "float32")
            print_timing(f"caption, {count} {kind}", time_foodtail("caption"), baseline_seconds)
            update_params_file(paths.PARAMS, {"caption": {"precision": "int8"}})
            print_timing("the same in int8", time_foodtail("caption"), baseline_seconds)


def time_training(root: Path) -> None:
    """Time phase I alone. The features stage writes the thumbnails, once for all epochs."""
    for directory, kind, image_size, max_per_class in (
        ("food101-lt-64px", THUMBNAILS, 64, 50),
        ("grocery/store", THUMBNAILS, 224, 6),
        ("food-101", LARGE_IMAGES, 224, 16),
    ):
        if not check_directories(root, [directory], task=f"training on {directory}"):
            continue
        image_directory = IMAGE_DIRECTORY if kind == LARGE_IMAGES else root / directory
        settings = {
            "data": {"dataset": "folders", "photos": str(image_directory)},
            "split": {"max_per_class": max_per_class, "test_per_class": 1},
            "model": {"image_size": image_size},
            "phase1": {"epochs": 1},
        }
        with enter_temporary_project(settings, "he2023"):
            if kind == LARGE_IMAGES:
                write_sample_images(root, 80, kind)
            run_stages("download", "split", "caption", "features")
            time_epoch(image_size, kind)


def time_epoch(image_size: int, kind: str) -> None:
    train = pl.read_parquet(paths.SPLITS).filter(split="train")
    for path, label in train.select("path", "label").rows():
        link = create_parent_directory(Path("baseline", label, Path(path).name))
        link.symlink_to(Path(path).absolute())
    seconds = time_foodtail("phase1")
    tasks = {"float32": f"an epoch of ResNet-18 at {image_size} pixels, {len(train)} {kind}"}
    tasks.setdefault(FLOAT_PRECISION, f"the same, against {FLOAT_PRECISION}")
    for dtype, task in tasks.items():
        print_timing(task, seconds, time_command(*PLAIN_TRAINING, "baseline", image_size, dtype))


def time_repro_stages() -> dict[str, float]:
    """Run `dvc repro`, and return the seconds of its startup and of each stage."""
    start_times = {"DVC's startup": time.perf_counter()}
    environment = os.environ | {"PYTHONUNBUFFERED": "1"}
    with subprocess.Popen(
        ["dvc", "repro"], stdout=subprocess.PIPE, text=True, env=environment
    ) as process:
        for line in process.stdout or ():
            if match := re.match(r"Running stage '(\w+)'", line):
                start_times[match[1]] = time.perf_counter()
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    intervals = pairwise([*start_times.values(), time.perf_counter()])
    return {name: end - start for name, (start, end) in zip(start_times, intervals, strict=True)}


def time_repro(root: Path) -> None:
    with enter_temporary_project(DATASETS["food-101"].create_params(root)):
        seconds_by_stage = time_repro_stages()
        total_seconds = sum(seconds_by_stage.values())
        print_timing("food-101: the first repro", total_seconds)
        for stage, seconds in seconds_by_stage.items():
            print_timing(f"of which {stage}", seconds)
        subprocess.run(["foodtail", "store"], stdout=sys.stderr, check=True)
        update_params_file(paths.PARAMS, {"phase2": {"k": 3}})
        task = "food-101: repro with a new `phase2.k`, against the first"
        print_timing(task, time_command("dvc", "repro"), total_seconds)
        print_timing("food-101: repro with nothing changed", time_command("dvc", "repro"))
        print_timing("`foodtail --help`", time_foodtail("--help"))


def time_many_files(root: Path, file_count: int = 100_000) -> None:
    """Time a no-op `dvc repro`, which lists every file though few are sampled for training."""
    with enter_temporary_project(SAMPLE_DATA | {"split": {"max_per_class": 2}}):
        write_sample_images(root, 2 * CLASS_COUNT, THUMBNAILS, IMAGE_DIRECTORY / "test")
        classes = sorted(directory.name for directory in (IMAGE_DIRECTORY / "test").iterdir())
        files = [
            (IMAGE_DIRECTORY / "train" / classes[index % CLASS_COUNT] / f"{index}.jpg").absolute()
            for index in range(file_count)
        ]
        Image.new("RGB", (8, 8)).save(buffer := io.BytesIO(), "JPEG")
        for file in files:
            create_parent_directory(file).write_bytes(buffer.getvalue() + file.name.encode())
        synthetic.cache_random_signatures(compute_file_digests(list(map(str, files))), [])
        time_command("dvc", "repro")
        task = f"{file_count:,} images: repro with nothing changed"
        print_timing(task, time_command("dvc", "repro"))


PARTS = {  # each part's function, and the directories that all of its rows need
    "encoding": (time_encoding, ["food-101"]),
    "captions": (time_captioning, ["food-101"]),
    "training": (time_training, []),
    "repro": (time_repro, ["food-101"]),
    "many-files": (time_many_files, ["food-101"]),
}


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    os.environ.pop("FOODTAIL_STORE", None)  # each temporary project gets an empty cache
    configure_hub_client()  # the baseline scripts inherit the capped timeouts
    print_row(["task", "foodtail, s", "baseline, s", "ratio"], is_header=True)
    for name in arguments.parts:
        run_part, directories = PARTS[name]
        if check_directories(arguments.root, directories, task=name):
            run_part(arguments.root)


if __name__ == "__main__":
    main()
