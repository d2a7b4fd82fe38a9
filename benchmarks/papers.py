"""The papers' tables through `foodtail compare`, on the small settings of paper_datasets.py.

Each part has a project in data/benchmarks, and resumes after an interruption. The `choices` parts
evaluate no test image. Further arguments, such as `--seeds 0` or `--row ERM`, go to `compare`.
"""

import os
import shlex
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from common import (
    NATURAL_PROFILE,
    REPOSITORY,
    check_directories,
    configure_process,
    create_argument_parser,
    write_project,
)
from paper_datasets import Variant, build_he_dataset, build_wang_dataset, link_whole_he_dataset

from foodtail.core.atomic_directory import replace_directory

TABLE_DIRECTORY = Path(__file__).with_name("tables")
SMALL_MODEL = (
    "-S model.encoder=timm/resnet18.tv_in1k -S model.image_size=64 -S phase1.min_crop=0.3 "
    "-S phase1.learning_rate=0.01"
)
HE_OPTIONS = (
    f"{SMALL_MODEL} -S phase2.learning_rate=0.01 -S phase1.batch_size=64 -S phase2.batch_size=64"
)
HE_SHORT_OPTIONS = f"{HE_OPTIONS} --shorten 6.25"  # 8 + 16 epochs
WANG_OPTIONS = (
    f"{SMALL_MODEL} -S phase1.batch_size=32 -S phase1.web_batch_size=32 -S evaluate.groups=thirds"
)
WANG_CAPTION_OPTIONS = (
    f"{WANG_OPTIONS} -S phase2.learning_rate=0.01 -S phase2.batch_size=32 "
    "-S caption.model=Salesforce/blip-vqa-base -S caption.precision=int8"
)
HE_MAIN_ROWS = "--row ERM --row CMO --row he2023"
# BLIP-2 is 4.7 GB, and VLP-UDA's SigLIP 2 is at chance on 64 pixels.
WANG_BASELINE_ROWS = "--row " + " --row ".join(
    "ERM DANN ELS SDAT BLMS CMO VS ProCo PARNet CMAL PRENet MHEM BoDA LTDS".split()  # noqa: SIM905
)


class Part(NamedTuple):
    build_dataset: Callable[[Path, Variant, Path], None]
    variant: Variant
    table: str | Path
    options: str


PARTS = {
    "he-choices": Part(
        build_he_dataset, "val", TABLE_DIRECTORY / "he-choices.yaml", HE_SHORT_OPTIONS
    ),
    "he-table2": Part(build_he_dataset, "test", "he-table2", HE_SHORT_OPTIONS),
    "he-table3": Part(build_he_dataset, "test", "he-table3", HE_SHORT_OPTIONS),
    "he-k-sweep": Part(build_he_dataset, "test", "he-k-sweep", HE_SHORT_OPTIONS),
    "he-150": Part(build_he_dataset, "test", "he-table2", f"{HE_OPTIONS} {HE_MAIN_ROWS}"),
    "he-whole": Part(link_whole_he_dataset, "test", "he-table2", f"{HE_OPTIONS} {HE_MAIN_ROWS}"),
    "wang-choices": Part(
        build_wang_dataset, "val", TABLE_DIRECTORY / "wang-choices.yaml", WANG_CAPTION_OPTIONS
    ),
    "wang-table3": Part(
        build_wang_dataset, "test", "wang-table3", f"{WANG_OPTIONS} {WANG_BASELINE_ROWS}"
    ),
    "wang-table4": Part(build_wang_dataset, "test", "wang-table4", WANG_CAPTION_OPTIONS),
}


def list_required_directories(name: str) -> list[str]:
    if name.startswith("wang"):
        return ["food-101", "web28"]
    return ["food101-lt-64px", *(["food-101"] if PARTS[name].variant == "val" else [])]


def enter_project(root: Path, name: str) -> None:
    """Create the part's data set and project unless they exist, and change to the project."""
    part, project_directory = PARTS[name], REPOSITORY / "data/benchmarks" / name
    image_directory = project_directory.with_name(f"{name}-images")
    if not image_directory.exists():
        with replace_directory(image_directory) as output_directory:
            part.build_dataset(root, part.variant, output_directory)
    if not project_directory.exists():
        source = image_directory / "source"
        data = {"dataset": "folders", "photos": str(image_directory / "target")}
        data |= {"web": str(source)} if source.exists() else {}
        write_project(project_directory, {"data": data, "split": NATURAL_PROFILE})
        command = "git -c user.name=benchmark -c user.email= commit -qam Settings"
        subprocess.run(command.split(), cwd=project_directory, check=True)
    os.chdir(project_directory)


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("part", choices=PARTS)
    arguments, compare_arguments = parser.parse_known_args()
    configure_process()
    name, part = arguments.part, PARTS[arguments.part]
    if check_directories(arguments.root, list_required_directories(name), task=name):
        enter_project(arguments.root, name)
        command = ["foodtail", "compare", str(part.table), *shlex.split(part.options)]
        subprocess.run([*command, *compare_arguments], check=True)


if __name__ == "__main__":
    main()
