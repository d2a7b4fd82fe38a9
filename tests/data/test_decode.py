import contextlib
import random
import struct
import warnings

import numpy as np
import pytest
from helpers import create_texture, encode_image
from PIL import Image, ImageCms, ImageOps

from foodtail.data import decode
from foodtail.data.decode import UnreadableImageError, decode_image

IMAGE = create_texture(0)
GRAYSCALE = IMAGE.convert("L")


def measure_error(data, expected):
    image = decode_image(data, 224)
    assert (image.mode, image.size) == ("RGB", expected.size)
    return np.abs(np.asarray(image, float) - np.asarray(expected.convert("RGB"))).mean()


@pytest.mark.parametrize("image_format", decode.FORMATS)
def test_decode_image_reads_each_format(image_format):
    assert measure_error(encode_image(IMAGE, image_format, quality=95), IMAGE) < 7


@pytest.mark.parametrize("image_format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF", "TIFF"])
def test_decode_image_applies_exif_rotation_once(image_format):
    exif = Image.Exif()
    exif[0x0112] = 6
    rotated = IMAGE.transpose(Image.Transpose.ROTATE_90)
    assert (
        measure_error(encode_image(rotated, image_format, exif=exif.tobytes(), quality=95), IMAGE)
        < 7
    )


def test_decode_image_converts_cmyk_grayscale_and_16_bit():
    assert measure_error(encode_image(IMAGE.convert("CMYK"), "JPEG", quality=95), IMAGE) < 3
    assert measure_error(encode_image(GRAYSCALE, "PNG"), GRAYSCALE) == 0
    uint16_image = Image.fromarray(np.asarray(GRAYSCALE).astype(np.uint16) * 257)
    for image_format in ("PNG", "TIFF"):
        assert measure_error(encode_image(uint16_image, image_format), GRAYSCALE) == 0


@pytest.mark.parametrize(
    ("mode", "options"), [("RGBA", {}), ("LA", {}), ("P", {"transparency": 0})]
)
def test_decode_image_composites_transparency_over_white(mode, options):
    transparent = encode_image(Image.new(mode, (8, 8)), "PNG", **options)
    assert measure_error(transparent, Image.new("RGB", (8, 8), "white")) == 0


def test_decode_image_applies_valid_color_profile_and_ignores_invalid():
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    bgr_profile = srgb.replace(b"rXYZ", b"....").replace(b"bXYZ", b"rXYZ").replace(b"....", b"bXYZ")
    swapped = Image.merge("RGB", IMAGE.split()[::-1])
    assert measure_error(encode_image(swapped, "PNG", icc_profile=bgr_profile), IMAGE) < 1
    assert measure_error(encode_image(IMAGE, "PNG", icc_profile=b"nonsense"), IMAGE) == 0


def test_decode_image_reduces_large_image_and_enforces_pixel_limit(monkeypatch):
    large = encode_image(IMAGE.resize((4000, 3000)), "JPEG")
    assert decode_image(large, 224).size == (1000, 750)
    monkeypatch.setattr(decode, "MAX_PIXELS", 10**7)
    with pytest.raises(UnreadableImageError, match="more than 10 megapixels"):
        decode_image(large, 224)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "empty"),
        (b"<html>", "not an image"),
        (encode_image(IMAGE, "JPEG")[:3000], "truncated"),
    ],
    ids=["empty", "text", "truncated"],
)
def test_decode_image_error_gives_the_reason(data, reason):
    with pytest.raises(UnreadableImageError, match=reason):
        decode_image(data, 224)


@pytest.mark.parametrize("orientation", range(10))
def test_orientation_matches_pillow(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    image = IMAGE.copy()
    image.info["exif"] = exif.tobytes()
    data = encode_image(IMAGE, "PNG", exif=exif.tobytes())
    assert measure_error(data, ImageOps.exif_transpose(image)) == 0


@pytest.mark.parametrize("tag", [0x011A, 0x010F, 0x0128, 0x8769, 0x8825])
@pytest.mark.parametrize("tag_type", range(14))
def test_orientation_is_applied_despite_a_mistyped_tag(tag, tag_type):
    entries = struct.pack("<HHII", 0x0112, 3, 1, 6) + struct.pack("<HHI4s", tag, tag_type, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + entries + bytes(4)
    data = encode_image(IMAGE.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=95)
    assert measure_error(data, IMAGE) < 7


def test_decompression_bomb_warning_is_suppressed(monkeypatch):
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 30_000)
    with warnings.catch_warnings(action="error"):
        assert measure_error(encode_image(IMAGE, "PNG"), IMAGE) == 0


@pytest.mark.parametrize(
    ("image_format", "options"),
    [
        *((image_format, {}) for image_format in decode.FORMATS),
        ("JPEG", {"progressive": True}),
        ("TIFF", {"compression": "tiff_lzw"}),
    ],
)
def test_mutated_file_is_decoded_or_rejected_silently(image_format, options, capfd, recwarn):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x011A: 72.0, 0x010F: "camera"})
    original = encode_image(IMAGE.reduce(10), image_format, exif=exif.tobytes(), **options)
    rng = random.Random(0)
    for _ in range(100):
        data = bytearray(original)
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(rng.choice([min(300, len(data)), len(data)]))] = rng.randrange(256)
        if rng.random() < 0.1:
            del data[rng.randrange(len(data)) :]
        with contextlib.suppress(UnreadableImageError):
            assert decode_image(bytes(data), 16).mode == "RGB"
    assert (capfd.readouterr().err, recwarn.list) == ("", [])
