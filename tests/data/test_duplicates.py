from pathlib import Path

import pytest
from helpers import REAL_IMAGES, create_texture, needs_real_images, save_image
from PIL import Image, ImageEnhance, ImageOps

from foodtail.core.digests import compute_file_digests
from foodtail.data.duplicates.search import find_duplicates_across


def add_banner(image):
    image.paste("white", (0, image.height - 35, image.width, image.height))
    return image


EDITS = {
    "recompressed": lambda image: image,
    "enlarged": lambda image: image.resize((image.width * 5, image.height * 5)),
    "thumbnail": lambda image: image.resize((64, 64)),
    "cropped": lambda image: image.crop((30, 10, image.width - 15, image.height - 25)),
    "cropped and stretched": lambda image: image.crop((40, 0, 190, image.height)).resize(
        image.size
    ),
    "mirrored": ImageOps.mirror,
    "rotated": lambda image: image.rotate(90, expand=True),
    "brightened": lambda image: ImageEnhance.Brightness(image).enhance(1.2),
    "framed": lambda image: ImageOps.expand(image, 20, "white"),
    "captioned": add_banner,
}


def find_duplicate_files(images, originals):
    images, originals = (
        dict(zip(compute_file_digests(files), files, strict=True))
        for files in (list(map(str, images)), list(map(str, originals)))
    )
    duplicates = find_duplicates_across(images, originals)
    return {images[query]: originals[original] for query, original in duplicates.items()}


def write_textures(seeds):
    return [save_image(create_texture(seed), Path(f"{seed}.png")) for seed in seeds]


@pytest.mark.parametrize("edit", EDITS)
def test_search_finds_only_the_edited_duplicate(edit):
    duplicate = save_image(EDITS[edit](create_texture(2)), Path("edited.jpg"), quality=60)
    actual = find_duplicate_files(
        [duplicate, *write_textures(range(4, 8))], write_textures(range(4))
    )
    assert actual == {"edited.jpg": "2.png"}


def test_search_finds_duplicate_among_many_versions_of_original():
    versions = [
        save_image(create_texture(0), Path(f"q{quality}.jpg"), quality=quality)
        for quality in range(50, 95)
    ]
    assert list(find_duplicate_files(write_textures([0, 1]), versions)) == ["0.png"]


def test_different_dishes_under_fixed_camera_are_not_duplicates():
    files = []
    for seed in (1, 2):
        background = create_texture(0)
        background.paste(create_texture(seed, (80, 70)), (90, 50))
        files.append(save_image(background, Path(f"{seed}.png")))
    assert find_duplicate_files(files[:1], files[1:]) == {}


def test_blank_and_tiny_images_are_not_duplicates():
    sizes = {"red": (50, 50), "blue": (1, 1), "white": (3000, 2), "black": (50, 50)}
    blanks = [
        save_image(Image.new("RGB", size, name), Path(f"{name}.png"))
        for name, size in sizes.items()
    ]
    assert find_duplicate_files(blanks[:2], blanks[2:]) == {}


@needs_real_images
def test_other_captures_of_same_product_are_not_duplicates():
    train, test = (
        sorted(REAL_IMAGES.glob(f"grocery/store/{split}/Arla-S*/*")) for split in ("train", "test")
    )
    assert len(train) > 50
    assert find_duplicate_files(train, test) == {}


@needs_real_images
def test_search_finds_near_duplicates_in_web_dataset():
    train, test = (
        sorted(REAL_IMAGES.glob(f"indian40/{split}/*naan/*")) for split in ("train", "val")
    )
    duplicates = find_duplicate_files(train, test)
    assert any(
        Path(duplicate).read_bytes() != Path(original).read_bytes()
        for duplicate, original in duplicates.items()
    )
    assert len(duplicates) < len(test)
