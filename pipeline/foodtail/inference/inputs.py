"""Conversion of everything that `predict` accepts to paths, encoded bytes and PIL images."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from PIL import Image

from foodtail.data import decode
from foodtail.data.readers.directories import walk_files

type ImageInput = (
    str
    | os.PathLike[str]
    | bytes
    | bytearray
    | memoryview
    | BinaryIO
    | Image.Image
    | np.ndarray
    | torch.Tensor
)
type ImageInputs = ImageInput | Iterable[ImageInput]

PATH_TYPES = (str, os.PathLike)
BYTES_TYPES = (bytes, bytearray, memoryview)
ARRAY_TYPES = (np.ndarray, torch.Tensor)
READ_CHUNK_BYTES = 2**22


class ImageSource(NamedTuple):
    path: str | None
    content: bytes | Image.Image | decode.UnreadableImageError | None  # None: in the file `path`

    def read_content(self) -> bytes | Image.Image:
        if isinstance(self.content, decode.UnreadableImageError):
            raise self.content
        return decode.read_file(self.path or "") if self.content is None else self.content


def iterate_sources(images: ImageInputs) -> Iterator[ImageSource]:
    """Yield each image, with each directory replaced by its files.

    File objects, buffers and arrays are copied here, in the caller's thread, because a generator
    may close or overwrite one as soon as the next is requested.
    """
    for image in _wrap_single_image(images):
        if isinstance(image, PATH_TYPES):
            yield from (ImageSource(path, None) for path in _expand_path(image))
            continue
        name = getattr(image, "name", None)
        content: bytes | Image.Image | decode.UnreadableImageError
        try:
            content = _load_content(image)
        except decode.UnreadableImageError as error:
            content = error
        yield ImageSource(name if isinstance(name, str) else None, content)


def count_images(images: ImageInputs) -> int | None:
    """Return how many sources `iterate_sources` yields, or None if `images` is an iterator."""
    if not isinstance(images := _wrap_single_image(images), Collection):
        return None
    return sum(
        sum(1 for _ in _expand_path(image)) if isinstance(image, PATH_TYPES) else 1
        for image in images
    )


def _wrap_single_image(images: Any) -> Iterable[Any]:
    if isinstance(images, ARRAY_TYPES):
        is_numeric = isinstance(images, torch.Tensor) or images.dtype.kind in "biuf"
        return [images] if is_numeric and images.ndim != 4 else images
    is_single = isinstance(images, (*PATH_TYPES, *BYTES_TYPES)) or hasattr(images, "read")
    return images if isinstance(images, Iterable) and not is_single else [images]


def _expand_path(name: str | os.PathLike[str]) -> Iterable[str]:
    path = os.path.expanduser(name)  # noqa: PTH111 (Path would normalize the user's spelling)
    return (file for file, _ in walk_files(path)) if os.path.isdir(path) else [path]  # noqa: PTH112


def _load_content(image: Any) -> bytes | Image.Image:
    if isinstance(image, Image.Image):
        with suppress(OSError):  # decoding reports the error
            image.load()  # Pillow's lazy loading is not thread-safe
        return image
    if isinstance(image, BYTES_TYPES):
        return bytes(image)
    if isinstance(image, ARRAY_TYPES):
        return _convert_array(image)
    if hasattr(image, "read"):
        return _read_file_object(image)
    raise TypeError(
        f"An image has type {type(image).__name__}, expected a path, bytes, a binary file object, "
        "a PIL image or an array."
    )


def _read_file_object(file: BinaryIO) -> bytes:
    """Read `file` from its start if it is seekable, as `PIL.Image.open` does."""
    with suppress(AttributeError, OSError):
        file.seek(0)
    if not isinstance(file.read(0), bytes):
        raise TypeError(
            f"{type(file).__name__}.read() does not return bytes. Open the file in mode 'rb', or "
            "pass an asynchronous upload's `file` attribute."
        )
    content = bytearray()
    try:
        while chunk := file.read(READ_CHUNK_BYTES):
            content += chunk
            if len(content) > decode.MAX_BYTES:
                raise decode.UnreadableImageError(
                    f"it is larger than {decode.MAX_BYTES // 10**9} GB"
                )
    except OSError as error:
        raise decode.UnreadableImageError(f"it cannot be read: {error}") from error
    return bytes(content)


def _convert_array(array: np.ndarray | torch.Tensor) -> Image.Image:
    """Copy a NumPy array [H, W, C] or a tensor [C, H, W], of uint8 or of floats from 0 to 1."""
    shape, layout = list(array.shape), "[H, W, C]"
    if isinstance(array, torch.Tensor):
        tensor = array.movedim(0, -1) if array.ndim == 3 else array
        tensor = tensor.float() if tensor.is_floating_point() else tensor  # NumPy has no bfloat16
        array, layout = tensor.numpy(force=True), "[C, H, W]"
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or array.size == 0:
        raise decode.UnreadableImageError(
            f"its shape is {shape}, expected [H, W] or {layout} with 1, 3 or 4 channels"
        )
    if array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        array = (array * 255).round().astype(np.uint8)
    if array.dtype != np.uint8:
        raise decode.UnreadableImageError(
            f"it has {array.dtype} values from {array.min():g} to {array.max():g}, "
            "expected uint8, or floats from 0 to 1"
        )
    return Image.fromarray(array.copy())
