"""Build the benchmarks' data sets from local copies of their public sources.

Each source is optional, and is a directory or a zip or tar file. See docs/benchmarks.md.
"""

import argparse
import csv
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image, ImageOps

from foodtail.config.recipes import BENCHMARKS
from foodtail.core.atomic_directory import replace_directory
from foodtail.core.console import format_truncated_list, log_message, show_progress
from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory, write_json, write_text
from foodtail.data.decode import UnreadableImageError, decode_image
from foodtail.data.readers.archives import extract_archive
from foodtail.data.readers.listing import is_ignored_file
from foodtail.data.splits.profiles import compute_pareto_counts
from foodtail.data.splits.seeding import hash_to_uniform

type FilesByClass = dict[str, list[Path]]

IMAGE_SIZE, SMALL_IMAGE_SIZE, JPEG_QUALITY = 224, 64, 72
INDIAN40_CLASS_FILE = Path(__file__).with_name("indian40_classes.csv")
WEB28_CLASSES = (
    *("apple_pie", "baklava", "beef_carpaccio", "beet_salad", "bibimbap", "carrot_cake"),
    *("chicken_curry", "churros", "cup_cakes", "donuts", "falafel", "fish_and_chips"),
    *("french_fries", "fried_rice", "guacamole", "hamburger", "hot_dog", "huevos_rancheros"),
    *("ice_cream", "omelette", "pad_thai", "pho", "pizza", "poutine", "samosa", "spring_rolls"),
    *("sushi", "tacos"),
)


def limit_short_side(content: bytes) -> Image.Image:
    image = decode_image(content, IMAGE_SIZE)
    return ImageOps.cover(image, (IMAGE_SIZE,) * 2) if min(image.size) > IMAGE_SIZE else image


def crop_small_square(content: bytes) -> Image.Image:
    return ImageOps.fit(decode_image(content, SMALL_IMAGE_SIZE), (SMALL_IMAGE_SIZE,) * 2)


def shuffle_files(files_by_class: FilesByClass) -> FilesByClass:
    """Order each class by a hash of the file names, which is the same on every machine."""
    return {
        label: sorted(files, key=lambda file: hash_to_uniform(0, label, file.name))
        for label, files in files_by_class.items()
    }


def write_images(
    files_by_class: FilesByClass,
    output_directory: Path,
    max_count: int | Mapping[str, int],
    convert_image: Callable[[bytes], Image.Image] = limit_short_side,
) -> FilesByClass:
    """Write each class's first `max_count` readable files as JPEG, and return the new paths.

    File names are kept, whatever their extension, because the stems are not always unique.
    """
    outputs: FilesByClass = defaultdict(list)
    with show_progress("Converting classes", len(files_by_class)) as advance:
        for label, files in files_by_class.items():
            quota = max_count if isinstance(max_count, int) else max_count[label]
            for file in files:
                if len(outputs[label]) == quota:
                    break
                try:
                    image = convert_image(file.read_bytes())
                except UnreadableImageError as error:
                    log_message(f"Skipping {file}: {error}.")
                    continue
                output_file = create_parent_directory(output_directory / label / file.name)
                image.save(output_file, "JPEG", quality=JPEG_QUALITY)
                outputs[label].append(output_file)
            advance(1)
    return outputs


def normalize_class_name(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())


def list_class_files(root: Path, classes: Iterable[str]) -> FilesByClass:
    """Return the shuffled files of each class's directory, at any depth under `root`."""
    label_by_key = {normalize_class_name(label): label for label in classes}
    files_by_class: FilesByClass = defaultdict(list)
    for directory, subdirectories, names in root.walk(follow_symlinks=True):
        subdirectories[:] = sorted(name for name in subdirectories if not is_ignored_file(name))
        if label := label_by_key.get(normalize_class_name(directory.name)):
            files_by_class[label] += [directory / n for n in names if not is_ignored_file(n)]
    missing = [label for label in label_by_key.values() if not files_by_class.get(label)]
    if len(missing) == len(label_by_key):
        raise FoodtailError(f"{root} has no images of {format_truncated_list(missing)}.")
    if missing:
        log_message(f"{root} has no images of {format_truncated_list(missing)}.")
    return shuffle_files(files_by_class)


def find_dataset_root(source: Path, marker: str) -> Path:
    """Return the directory, at most two levels below `source`, that contains the path `marker`."""
    for directory in (source, *sorted(source.glob("*/")), *sorted(source.glob("*/*/"))):
        if (directory / marker).exists():
            return directory
    raise FoodtailError(f"Expected {marker} in {source}, or at most two levels below it.")


def list_food101_files(source: Path, split: str) -> FilesByClass:
    root = find_dataset_root(source, "meta/train.json")
    names_by_class = json.loads((root / f"meta/{split}.json").read_bytes())
    return {
        label: [root / f"images/{name}.jpg" for name in names]
        for label, names in sorted(names_by_class.items())
    }


def build_food101(source: Path, output_directory: Path) -> None:
    """Write each class's smallest files, in the official layout."""
    meta_directory = output_directory / "meta"
    for split, count in (("train", 45), ("test", 13)):
        files_by_class = {
            label: sorted(files, key=lambda file: (file.stat().st_size, file.name))
            for label, files in list_food101_files(source, split).items()
        }
        names_by_class = {
            label: sorted(f"{label}/{file.stem}" for file in files)
            for label, files in write_images(
                files_by_class, output_directory / "images", count
            ).items()
        }
        write_json(meta_directory / f"{split}.json", names_by_class)
        lines = (f"{name}\n" for names in names_by_class.values() for name in names)
        write_text(meta_directory / f"{split}.txt", "".join(lines))
    write_text(meta_directory / "classes.txt", "".join(f"{label}\n" for label in names_by_class))


def build_food101_lt(source: Path, output_directory: Path) -> None:
    """Write Food101-LT's Pareto profile over a pseudo-random class order, at 64 × 64 pixels."""
    train, test = (shuffle_files(list_food101_files(source, split)) for split in ("train", "test"))
    classes = sorted(train, key=lambda label: hash_to_uniform(0, "target", label))
    profile = BENCHMARKS.read("food101_lt")["split"]
    counts = compute_pareto_counts(
        len(classes), profile["max_per_class"], profile["imbalance_ratio"], profile["pareto_alpha"]
    )
    quotas = dict(zip(classes, counts, strict=True))
    write_images(train, output_directory / "train", quotas, crop_small_square)
    write_images(test, output_directory / "test", 40, crop_small_square)


def build_grocery(source: Path, output_directory: Path) -> None:
    root = find_dataset_root(source, "classes.csv")
    with (root / "classes.csv").open(encoding="utf-8", newline="") as stream:
        catalog = {
            row["Class Name (str)"]: [root / row["Iconic Image Path (str)"].lstrip("/")]
            for row in csv.DictReader(stream)
        }
    write_images(catalog, output_directory / "web", 1)
    for split, max_count in (("train", 20), ("test", 10)):
        files_by_class = list_class_files(root / split, catalog)
        write_images(files_by_class, output_directory / "store" / split, max_count)


def build_indian40(source: Path, output_directory: Path) -> None:
    root = find_dataset_root(source, "train")
    classes = [row["class"] for row in csv.DictReader(INDIAN40_CLASS_FILE.read_text().splitlines())]
    for split, max_count in (("train", 150), ("val", 15)):
        write_images(list_class_files(root / split, classes), output_directory / split, max_count)


def build_web28(source: Path, output_directory: Path) -> None:
    """Read only the training split, if `source` has one."""
    with suppress(FoodtailError):
        source = find_dataset_root(source, "train") / "train"
    write_images(list_class_files(source, WEB28_CLASSES), output_directory, 30)


SOURCES = {  # each option's help, and the builders of its data sets
    "food101": ("ETH Food-101", {"food-101": build_food101, "food101-lt-64px": build_food101_lt}),
    "grocery": ("a clone of marcusklasson/GroceryStoreDataset", {"grocery": build_grocery}),
    "indian": ("a clone of Swayam1231/indian-food-ml", {"indian40": build_indian40}),
    "web": ("class directories of web images, such as UPMC Food-101", {"web28": build_web28}),
}


@contextmanager
def open_source(source: Path, root: Path) -> Iterator[Path]:
    """Yield `source` as a directory. An archive is extracted under `root`, and deleted after."""
    if source.is_dir():
        yield source
        return
    with TemporaryDirectory(prefix=".extracted-", dir=root) as directory:
        extract_archive(source, Path(directory))
        yield Path(directory)


def build_datasets(
    source: Path, root: Path, builders: Mapping[str, Callable[[Path, Path], None]]
) -> None:
    """Never replace an existing directory, which may be the user's copy of a source."""
    missing_names = [name for name in builders if not (root / name).exists()]
    for name in sorted(builders.keys() - missing_names):
        log_message(f"Skipping {root / name}, which exists. Move it away to build it again.")
    if not missing_names:
        return
    root.mkdir(parents=True, exist_ok=True)
    with open_source(source, root) as source_directory:
        for name in missing_names:
            with replace_directory(root / name) as output_directory:
                builders[name](source_directory, output_directory)
            log_message(f"Wrote {root / name}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", metavar="PHOTOS", type=Path, help="the output directory")
    for option, (description, _) in SOURCES.items():
        parser.add_argument(f"--{option}", type=Path, metavar="PATH", help=description)
    arguments = parser.parse_args()
    sources = {option: path for option in SOURCES if (path := getattr(arguments, option))}
    if not sources:
        parser.error(f"expected at least one of --{', --'.join(SOURCES)}")
    for option, path in sources.items():
        if not path.exists():
            parser.error(f"--{option}: {path} does not exist")
    try:
        for option, path in sources.items():
            build_datasets(path, arguments.root, SOURCES[option][1])
    except (FoodtailError, OSError) as error:
        raise SystemExit(f"--{option}: {error}") from error


if __name__ == "__main__":
    main()
