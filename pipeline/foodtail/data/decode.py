"""Decode image bytes to sRGB pixels with the EXIF orientation applied, as a viewer would."""

import hashlib
import io
import os
import re
import stat
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from foodtail.core.errors import FoodtailError
from foodtail.core.locations import resolve_path
from foodtail.data.memory_limit import has_memory_limit, run_module
from foodtail.data.pillow_output import suppress_pillow_output

# Part of the cache key of every result that is computed from pixels. Increment it when they change.
VERSION = 1
MAX_PIXELS = 120_000_000
MAX_BYTES = 1_000_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "GIF", "BMP", "TIFF")
SIGNATURE_BYTES = 16  # the prefix from which Pillow identifies a format
TRANSPOSE_BY_ORIENTATION = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
JPEG_EXIF_SEGMENT = re.compile(rb"\xff\xe1(..)Exif\0\0", re.DOTALL)
CORRUPT_PREFIX = "it is damaged"  # existing caches contain reasons with this prefix
OUT_OF_MEMORY = "there is not enough memory to decode it"

pillow_heif.register_heif_opener()


class UnreadableImageError(FoodtailError):
    """An image cannot be read. The message is only the reason: the caller adds the path."""


class DecoderError(UnreadableImageError):
    """A failure that may not recur: native decoders report a failed allocation as corrupt data."""


class DecoderMemoryError(DecoderError):
    """A failure that is known to be a failed allocation."""


def read_image_bytes(path: str, digest: str) -> bytes:
    """Read a listed image and verify `digest`, so that no result is cached under a stale key."""
    file = resolve_path(path)
    try:
        data = file.read_bytes() if file.is_file() else b""
    except MemoryError as error:
        raise DecoderMemoryError(OUT_OF_MEMORY) from error
    if hashlib.sha256(data).hexdigest() != digest:
        raise FoodtailError(f"{path} was modified or deleted after it was listed. Run `dvc repro`.")
    return data


def read_file(path: str) -> bytes:
    try:
        if reason := get_unreadable_reason(path):
            raise UnreadableImageError(reason)
        return Path(path).read_bytes()
    except OSError as error:
        raise UnreadableImageError(f"it cannot be read: {error.strerror}") from error
    except MemoryError as error:
        raise DecoderMemoryError(OUT_OF_MEMORY) from error


def get_unreadable_reason(path: str) -> str | None:
    """Return why `path` is unreadable, if `stat` alone shows a reason."""
    try:
        status = os.stat(path)  # noqa: PTH116 (this runs for every image on every repro)
    except OSError as error:
        return f"it cannot be read: {error.strerror}"
    if not stat.S_ISREG(status.st_mode):
        return "it is not a file"
    return f"it is larger than {MAX_BYTES // 10**9} GB" if status.st_size > MAX_BYTES else None


def decode_image(source: bytes | Image.Image, image_size: int) -> Image.Image:
    """Return `source` in RGB, reduced to no less than twice `image_size` on each axis."""
    try:
        return _decode_in_process(source, image_size)
    except DecoderError as error:
        if not (isinstance(source, bytes) and has_memory_limit()):
            raise
        failure = type(error)(str(error))  # without the traceback, which holds the pixels
    # A model or another thread may occupy the memory that this image had when it was listed.
    if output := run_module(__name__, str(image_size), source):
        return Image.open(io.BytesIO(output), formats=["PPM"]).convert("RGB")
    raise failure


def has_signature(data: bytes | bytearray) -> bool:
    """Return whether the first `SIGNATURE_BYTES` of `data` are those of one of `FORMATS`."""
    Image.init()
    prefix = bytes(data[:SIGNATURE_BYTES])
    return any((accept := Image.OPEN[name][1]) is None or accept(prefix) for name in FORMATS)


def count_pixels(source: str | bytes) -> int:
    """Return the pixel count in the header of a file or of bytes, or 0 if that is unreadable."""
    suppress_pillow_output()
    try:
        with (
            _open_image(source)
            if isinstance(source, bytes)
            else Image.open(resolve_path(source), formats=FORMATS)
        ) as image:
            return image.width * image.height
    except Exception:
        return 0


def _decode_in_process(source: bytes | Image.Image, image_size: int) -> Image.Image:
    if source == b"":
        raise UnreadableImageError("the file is empty")
    suppress_pillow_output()
    size_error_message = f"it has more than {MAX_PIXELS // 10**6} megapixels"
    try:
        image = _open_image(source) if isinstance(source, bytes) else source
        if image.width * image.height <= MAX_PIXELS:
            image.draft(None, (2 * image_size, 2 * image_size))
            image.load()
            return _convert_to_srgb(image, image_size)
    except Image.DecompressionBombError as error:
        raise UnreadableImageError(size_error_message) from error
    except UnidentifiedImageError as error:
        raise UnreadableImageError("it is not an image in a known format") from error
    except Exception as error:  # Pillow's parsers raise almost any type on malformed input
        message = " ".join(str(error).split()) or type(error).__name__
        if isinstance(error, MemoryError) or "memory" in message.lower():
            raise DecoderMemoryError(OUT_OF_MEMORY) from error
        raise DecoderError(f"{CORRUPT_PREFIX}: {message}") from error
    raise UnreadableImageError(size_error_message)


def _open_image(data: bytes) -> Image.Image:
    """Pillow rejects a JPEG whose EXIF resolution is malformed, so attach that EXIF afterwards."""
    try:
        return Image.open(io.BytesIO(data), formats=FORMATS)
    except UnidentifiedImageError:
        if not (segment := JPEG_EXIF_SEGMENT.search(data)):
            raise
    start, length = segment.end(1), int.from_bytes(segment[1]) - 2
    image = Image.open(io.BytesIO(data[:start] + b"\0" + data[start + 1 :]), formats=["JPEG"])
    image.info["exif"] = data[start : start + length]
    return image


def _apply_orientation(image: Image.Image) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, do not serialize EXIF, which fails on a mistyped tag."""
    try:
        method = TRANSPOSE_BY_ORIENTATION.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except MemoryError:
        raise
    except Exception:  # viewers ignore unparsable EXIF too
        return image
    if method is None:
        return image
    transposed = image.transpose(method)
    for key in ("exif", "Raw profile type exif", "xmp", "XML:com.adobe.xmp"):
        transposed.info.pop(key, None)  # so that the orientation is applied only once
    return transposed


def _convert_to_srgb(image: Image.Image, image_size: int) -> Image.Image:
    """Apply the EXIF orientation, bit depth, transparency (over white) and color profile."""
    profile = image.info.get("icc_profile")
    image = _apply_orientation(image)
    if image.mode.startswith(("I", "F")):
        image = _convert_to_uint8(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    image = image.reduce(max(1, min(image.size) // (2 * image_size)))
    if isinstance(profile, bytes) and (to_srgb := _build_srgb_transform(profile, image.mode)):
        return to_srgb.apply(image)
    return image.convert("RGB")


def resize_square(
    image: Image.Image, image_size: int, resample: int = Image.Resampling.BILINEAR
) -> np.ndarray:
    """Resize `image` without cropping, to uint8 [image_size, image_size, 3]."""
    return np.asarray(image.resize((image_size, image_size), resample))


def _convert_to_uint8(image: Image.Image) -> Image.Image:
    """Scale 16-bit or float grayscale to uint8. Pillow's conversion clips instead of scaling."""
    max_value = 1.0 if image.mode == "F" else 65535
    with np.errstate(all="ignore"):  # a float image may hold NaN or overflow
        pixels = (np.asarray(image) / max_value * 255).round().clip(0, 255).astype(np.uint8)
    return Image.fromarray(pixels)


@lru_cache(maxsize=32)
def _build_srgb_transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return None if `profile` is invalid or is for another mode. Viewers ignore those too."""
    try:
        return ImageCms.buildTransform(
            io.BytesIO(profile), ImageCms.createProfile("sRGB"), mode, "RGB"
        )
    except ImageCms.PyCMSError:
        return None


if __name__ == "__main__":
    _decode_in_process(sys.stdin.buffer.read(), int(sys.argv[1])).save(sys.stdout.buffer, "PPM")
