"""Recall, false matches and speed of the near-duplicate check of `foodtail evaluate --photos`."""

import io
import random
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean

import numpy as np
from common import (
    check_directories,
    configure_process,
    create_argument_parser,
    print_row,
    select_datasets,
)
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from foodtail.data import decode
from foodtail.data.duplicates.fingerprint_index import MIN_SIMILARITY, FingerprintIndex
from foodtail.data.duplicates.fingerprints import (
    FINGERPRINT_BYTES,
    compute_fingerprint,
    load_grayscale,
)

type Edit = Callable[[Image.Image, random.Random], Image.Image]


def encode_image(image: Image.Image, file_format: str = "JPEG", quality: int = 85) -> bytes:
    image.save(buffer := io.BytesIO(), file_format, quality=quality)
    return buffer.getvalue()


def crop_image(image: Image.Image, rng: random.Random, low: float, high: float) -> Image.Image:
    """Keep a fraction between `low` and `high` of the width and height, at a random offset."""
    width, height = (round(length * rng.uniform(low, high)) for length in image.size)
    left, top = rng.randint(0, image.width - width), rng.randint(0, image.height - height)
    return image.crop((left, top, left + width, top + height))


def crop_corner(image: Image.Image, rng: random.Random) -> Image.Image:
    left, top = (rng.choice([0, 0.2]) * length for length in image.size)
    return image.crop((left, top, left + 0.8 * image.width, top + 0.8 * image.height))


def add_caption(image: Image.Image, position: float, *, has_bar: bool) -> Image.Image:
    image, top = image.copy(), position * image.height
    draw = ImageDraw.Draw(image)
    if has_bar:
        draw.rectangle((0, top, image.width, top + 0.15 * image.height), "black")
    draw.text((0.1 * image.width, top), "example.com 2027", "white", font_size=image.height / 11)
    return image


def add_border(image: Image.Image, rng: random.Random) -> Image.Image:
    width = round(min(image.size) * rng.uniform(0.02, 0.1))
    return ImageOps.expand(image, width, rng.choice(["white", "black"]))


def shift_colors(image: Image.Image, rng: random.Random) -> Image.Image:
    image = ImageEnhance.Color(image).enhance(rng.uniform(0, 2))
    gains = [rng.uniform(0.8, 1.2) for _ in range(3)]
    return Image.fromarray((np.asarray(image) * gains).clip(0, 255).astype(np.uint8))


def combine_edits(image: Image.Image, rng: random.Random) -> Image.Image:
    image = ImageOps.scale(ImageOps.mirror(crop_image(image, rng, 0.8, 1)), 0.7)
    return ImageEnhance.Brightness(image).enhance(1.2)


EDITS: dict[str, Edit] = {
    "resize to 90%": lambda image, _: ImageOps.scale(image, 0.9),
    "resize to 64 x 64": lambda image, _: image.resize((64, 64)),
    "JPEG quality 20": lambda image, _: Image.open(io.BytesIO(encode_image(image, "JPEG", 20))),
    "WebP quality 50": lambda image, _: Image.open(io.BytesIO(encode_image(image, "WEBP", 50))),
    "brightness x 0.6 or 1.4": lambda image, rng: ImageEnhance.Brightness(image).enhance(
        rng.choice([0.6, 1.4])
    ),
    "saturation and white balance": shift_colors,
    "mirror or quarter turn": lambda image, rng: image.transpose(rng.choice([*Image.Transpose])),
    "crop to 80-100%": lambda image, rng: crop_image(image, rng, 0.8, 1),
    "crop to 80% at a corner": crop_corner,
    "central square": lambda image, _: ImageOps.fit(image, (min(image.size),) * 2),
    "border of 2-10%": add_border,
    "padding to a square": lambda image, _: ImageOps.pad(image, (max(image.size),) * 2),
    "caption bar at the bottom": lambda image, _: add_caption(image, 0.85, has_bar=True),
    "text at any height": lambda image, rng: add_caption(image, rng.random() * 0.9, has_bar=False),
    "crop, mirror, resize and brighten": combine_edits,
    "crop to 60-70%": lambda image, rng: crop_image(image, rng, 0.6, 0.7),
    "rotation by 5 degrees": lambda image, _: image.rotate(5, Image.Resampling.BICUBIC),
}


def list_files(root: Path, dataset: str, split: str) -> list[Path]:
    """Return the files of one split. The thresholds were not tuned on these data sets."""
    if dataset == "grocery":
        return sorted((root / "grocery/store" / split).rglob("*.jpg"))
    names = (root / f"food-101/meta/{split}.txt").read_text().split()
    return [root / f"food-101/images/{name}.jpg" for name in names]


def fingerprint_images(images: Iterable[bytes]) -> np.ndarray:
    return np.array([np.frombuffer(compute_fingerprint(image), np.uint8) for image in images])


def measure_recall(index: FingerprintIndex, files: list[Path], edit: Edit) -> float:
    rng = random.Random(0)
    duplicates = (
        encode_image(edit(decode.decode_image(file.read_bytes(), 512), rng)) for file in files
    )
    return mean(index.contains_original(load_grayscale(image)) for image in duplicates)


def count_mutual_matches(images: list[bytes]) -> str:
    index = FingerprintIndex(fingerprint_images(images))
    searches = (index.iterate_similarities(load_grayscale(image)) for image in images)
    match_count = sum(
        any(row != query and similarity >= MIN_SIMILARITY for row, similarity in search)
        for query, search in enumerate(searches)
    )
    return f"{match_count} of {len(images)}"


def pad_fingerprints(fingerprints: np.ndarray, row_count: int) -> np.ndarray:
    """Add synthetic rows. Each byte is from a random real row, which keeps the bucket skew."""
    shape = (row_count - len(fingerprints), FINGERPRINT_BYTES)
    rows = np.random.default_rng(0).integers(len(fingerprints), size=shape, dtype=np.uint16)
    return np.concatenate([fingerprints, fingerprints[rows, np.arange(FINGERPRINT_BYTES)]])


def measure_dataset(
    train_files: list[Path], test_files: list[Path], *, edited_count: int, min_row_count: int
) -> dict[str, str]:
    """Print the test files that match a training image, and return one column of the table."""
    start = time.process_time()
    fingerprints = fingerprint_images(map(Path.read_bytes, train_files))
    hash_seconds = (time.process_time() - start) / len(train_files)
    row_count = max(min_row_count, len(fingerprints))
    index = FingerprintIndex(pad_fingerprints(fingerprints, row_count))
    originals = random.Random(0).sample(train_files, min(edited_count, len(train_files)))
    recalls = {
        name: f"{measure_recall(index, originals, edit):.0%}" for name, edit in EDITS.items()
    }
    start = time.process_time()
    matches = [
        file for file in test_files if index.contains_original(load_grayscale(file.read_bytes()))
    ]
    query_seconds = (time.process_time() - start) / len(test_files)
    print(*matches, sep="\n")
    return recalls | {
        "test images matched": f"{len(matches)} of {len(test_files)}",
        "rows in the index": str(row_count),
        "CPU ms per training image": f"{1000 * hash_seconds:.1f}",
        "CPU ms per test image": f"{1000 * query_seconds:.0f}",
    }


def main() -> None:
    parser = create_argument_parser(__doc__)
    parser.add_argument("--copies", type=int, default=60, help="edited images per set and edit")
    parser.add_argument("--rows", type=int, default=0, help="pad each index to this many rows")
    parser.add_argument("--queries", type=int, help="test images per set; default: all")
    arguments = parser.parse_args()
    configure_process()
    root, columns = arguments.root, {}
    for name in select_datasets(root, ("food-101", "grocery")):
        columns[name] = measure_dataset(
            list_files(root, name, "train"),
            list_files(root, name, "test")[: arguments.queries],
            edited_count=arguments.copies,
            min_row_count=arguments.rows,
        )
    if check_directories(root, ["grocery/web"], task="the catalog images"):
        catalog = [file.read_bytes() for file in sorted(root.glob("grocery/web/*/*"))]
        print(f"Catalog images that match another product's: {count_mutual_matches(catalog)}")
    print_row(["", *columns], is_header=True)
    for row in next(iter(columns.values())):
        print_row([row, *(column[row] for column in columns.values())])


if __name__ == "__main__":
    main()
