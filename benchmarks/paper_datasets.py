"""The small settings on which the papers' methods converge, as directories of symbolic links.

Each has one fixed training set. Its `test` variant evaluates on official test images. Its `val`
variant, on which recipe choices are made, evaluates on official training images that are not
trained on.
"""

from pathlib import Path
from typing import Literal

from prepare_data import crop_small_square, list_food101_files, shuffle_files

from foodtail.core.files import create_parent_directory
from foodtail.data.splits.profiles import compute_exponential_counts
from foodtail.data.splits.seeding import hash_to_uniform

type FilesByClass = dict[str, list[Path]]
type Variant = Literal["val", "test"]

WANG_MAX_COUNTS = {"target": 35, "source": 30}  # each profile falls from this count to 1
WANG_VAL_COUNT = 10  # per class


def list_class_directories(directory: Path) -> FilesByClass:
    return {path.name: sorted(path.iterdir()) for path in sorted(directory.iterdir())}


def link_files(files_by_class: FilesByClass, output_directory: Path) -> None:
    for label, files in files_by_class.items():
        for file in files:
            create_parent_directory(output_directory / label / file.name).symlink_to(file)


def build_he_dataset(root: Path, variant: Variant, output_directory: Path) -> None:
    """Take every fourth class of food101-lt-64px by size, and every second training image."""
    files = list_class_directories(root / "food101-lt-64px/train")
    labels = sorted(files, key=lambda label: -len(files[label]))[::4]
    train = {label: files[label][::2] for label in labels}
    link_files(train, output_directory / "target/train")
    if variant == "test":
        test = list_class_directories(root / "food101-lt-64px/test")
        link_files({label: test[label] for label in labels}, output_directory / "target/test")
        return
    candidates = list_food101_files(root / "food-101", "train")
    for label in labels:
        trained_names = {file.name for file in train[label]}
        for file in candidates[label]:
            if file.name not in trained_names:
                destination = output_directory / "target/val" / label / file.name
                image = crop_small_square(file.read_bytes())
                image.save(create_parent_directory(destination), quality=90)


def link_whole_he_dataset(root: Path, variant: Variant, output_directory: Path) -> None:
    (output_directory / "target").symlink_to(root / "food101-lt-64px")


def build_wang_dataset(root: Path, variant: Variant, output_directory: Path) -> None:
    """Take the classes that both domains have, with another long-tailed order in each domain."""
    source = shuffle_files(list_class_directories(root / "web28"))
    official = {split: list_food101_files(root / "food-101", split) for split in ("train", "test")}
    target = shuffle_files({label: official["train"][label] for label in source})
    link_files(apply_long_tail(source, "source"), output_directory / "source")
    link_files(apply_long_tail(target, "target"), output_directory / "target/train")
    held_out = {
        label: official["test"][label] if variant == "test" else files[-WANG_VAL_COUNT:]
        for label, files in target.items()
    }
    link_files(held_out, output_directory / "target" / variant)


def apply_long_tail(files_by_class: FilesByClass, domain: str) -> FilesByClass:
    labels = sorted(files_by_class, key=lambda label: hash_to_uniform(0, domain, label))
    max_count = WANG_MAX_COUNTS[domain]
    counts = compute_exponential_counts(len(labels), max_count, max_count)
    return {
        label: files_by_class[label][:count] for label, count in zip(labels, counts, strict=True)
    }
