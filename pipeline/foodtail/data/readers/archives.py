"""Safe extraction of zip and tar files."""

import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from compression import zstd
from pathlib import Path

from foodtail.core.console import show_progress
from foodtail.core.errors import FoodtailError
from foodtail.data.readers.listing import has_image_suffix
from foodtail.data.readers.workspace import Workspace

MAX_EXTRACTED_BYTES = 200 * 10**9
UTF8_FLAG = 0x800
CORRUPTION_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, lzma.LZMAError),
    *(zstd.ZstdError, EOFError),
    RuntimeError,  # an encrypted zip file
)


def open_archive(archive: Path, workspace: Workspace) -> Path:
    """Return the directory in `workspace` to which `archive` is extracted."""
    return workspace.derive_directory(
        archive,
        lambda output: extract_archive(archive, output, with_images=workspace.extracts_images),
    )


def extract_archive(archive: Path, output_directory: Path, *, with_images: bool = True) -> None:
    """Extract `archive`. Without `with_images`, each image becomes an empty file."""
    try:
        with show_progress(f"Extracting {archive.name}", None) as advance:
            extract = _extract_tar if tarfile.is_tarfile(archive) else _extract_zip
            extract(archive, output_directory, advance, with_images=with_images)
    except CORRUPTION_ERRORS as error:
        raise FoodtailError(f"Cannot unpack {archive} as a zip or tar file: {error}.") from error


def _extract_zip(
    archive: Path, output_directory: Path, advance: Callable[[int], None], *, with_images: bool
) -> None:
    with _open_zip(archive) as source:
        _check_size(archive, sum(member.file_size for member in source.infolist()))
        for member in source.infolist():
            if not with_images and has_image_suffix(member.filename):
                member.file_size = member.CRC = 0
            source.extract(member, output_directory)  # which drops ".." and a leading "/"
            advance(1)


def _open_zip(archive: Path) -> zipfile.ZipFile:
    """Read unflagged names as UTF-8, as macOS writes them, or else as CP437, the zip default."""
    try:
        return zipfile.ZipFile(archive, metadata_encoding="utf-8")
    except UnicodeDecodeError as error:
        source = zipfile.ZipFile(archive)
        names = (
            member.filename for member in source.infolist() if not member.flag_bits & UTF8_FLAG
        )
        # Another code page read as CP437 yields symbols instead of accented letters.
        if all(re.fullmatch(r"[\x00-\x7fÀ-ÖØ-öø-ÿ]*", name) for name in names):
            return source
        source.close()
        raise zipfile.BadZipFile("its file names are not UTF-8, so unpack it yourself") from error


def _extract_tar(
    archive: Path, output_directory: Path, advance: Callable[[int], None], *, with_images: bool
) -> None:
    byte_count = 0
    with tarfile.open(archive) as source:
        for member in source:
            byte_count += member.size
            _check_size(archive, byte_count)
            if not with_images and has_image_suffix(member.name):
                member.size = 0
            source.extract(member, output_directory, filter="data")
            advance(1)
        while source.fileobj and source.fileobj.read(2**20):
            pass  # a compressed stream's checksum is verified only at its end


def _check_size(archive: Path, byte_count: int) -> None:
    if byte_count > MAX_EXTRACTED_BYTES:
        raise FoodtailError(
            f"{archive} unpacks to more than {MAX_EXTRACTED_BYTES // 10**9} GB. "
            "Unpack it yourself and name the directory."
        )
