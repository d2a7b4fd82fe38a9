import numpy as np
import pytest
from helpers import create_texture, encode_image
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageEnhance, ImageOps

from foodtail.data.duplicates.fingerprint_index import FingerprintIndex
from foodtail.data.duplicates.fingerprints import (
    FINGERPRINT_BYTES,
    compute_fingerprint,
    load_grayscale,
)
from foodtail.data.readers.demo import DISHES, draw_image

IMAGE_COUNT = 20
SEEDS = st.integers(0, IMAGE_COUNT - 1)
FRACTIONS = st.floats(0, 1)


def create_index(images):
    packed = b"".join(map(compute_fingerprint, images))
    return FingerprintIndex(np.frombuffer(packed, np.uint8).reshape(-1, FINGERPRINT_BYTES))


def is_matched(index, image):
    return index.contains_original(load_grayscale(encode_image(image, "JPEG", quality=70)))


@pytest.fixture(scope="module")
def index():
    return create_index(map(create_texture, range(IMAGE_COUNT)))


@given(
    seed=SEEDS,
    size=st.tuples(st.floats(0.8, 1), st.floats(0.8, 1)),
    offset=st.tuples(FRACTIONS, FRACTIONS),
    orientation=st.sampled_from([None, *Image.Transpose]),
    scale=st.floats(0.5, 2),
    brightness=st.floats(0.6, 1.3),
)
def test_combined_edits_are_matched(index, seed, size, offset, orientation, scale, brightness):
    image = create_texture(seed)
    start = (1 - np.array(size)) * offset
    image = image.crop((*start * image.size, *(start + size) * image.size))
    image = ImageEnhance.Brightness(ImageOps.scale(image, scale)).enhance(brightness)
    assert is_matched(index, image if orientation is None else image.transpose(orientation))


@given(seed=SEEDS, width=st.integers(0, 16), color=st.sampled_from(["white", "black"]))
def test_borders_and_captions_are_matched(index, seed, width, color):
    image = create_texture(seed)
    ImageDraw.Draw(image).text((10, 155), "example.com", color, font_size=16)
    assert is_matched(index, ImageOps.expand(image, width, color))


@given(seed=st.integers(IMAGE_COUNT, 10**6))
def test_unrelated_images_are_not_matched(index, seed):
    assert not is_matched(index, create_texture(seed))


def test_other_drawings_of_the_same_dish_are_not_matched():
    index = create_index(draw_image(dish, "phone", n) for dish in DISHES for n in (0, 1))
    assert not any(is_matched(index, draw_image(dish, "phone", 2)) for dish in DISHES)


@pytest.mark.parametrize("background", [create_texture(99), Image.new("RGB", (240, 180), "white")])
def test_other_dishes_on_the_same_background_are_not_matched(background):
    images = [background.copy() for _ in range(8)]
    for seed, image in enumerate(images):
        image.paste(create_texture(seed, (80, 60)), (80, 60))
    index = create_index(images[:4])
    assert [is_matched(index, image) for image in images] == [True] * 4 + [False] * 4


def test_flat_images_and_empty_indexes_match_nothing():
    flat = [
        Image.new("RGB", size, color) for size in ((1, 1), (99, 64)) for color in ("red", "black")
    ]
    for index in (create_index(flat), create_index([])):
        assert not any(is_matched(index, image) for image in [*flat, create_texture(0)])


def test_fingerprint_is_stable_across_releases():
    """Saved models depend on these bits: a change requires a new fingerprints.VERSION."""
    y, x = np.indices((120, 160))
    image = Image.fromarray(
        (128 + 99 * np.sin(x**2 / 410 + y / 7) * np.cos(y**2 / 290 - x / 9)).astype(np.uint8)
    )
    expected = bytes.fromhex(
        "fffea040a83a71648ab8ac517315e747a9f46eba339dba81afdc15c48ea2a88e3129812461680d19"
        "f818ccc49048920de2c26ddb790dc605c9aabda8729e9547f1b57c69272d7ceba4f5eea3925568c7"
        "0263afbe3a09838589a10260ca1e45c5941c8dc4385be70a2a31070101a40a63a4974dad"
    )
    actual = compute_fingerprint(image)
    assert (int.from_bytes(actual) ^ int.from_bytes(expected)).bit_count() <= 8
