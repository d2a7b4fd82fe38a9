"""JPEG previews without metadata, for the report. They are cached, as decoding is slow."""

import io
from collections.abc import Iterable

from foodtail.core.cache import DiskCache
from foodtail.core.digests import compute_file_digests
from foodtail.core.locations import resolve_path
from foodtail.data import decode
from foodtail.data.partial_cache import iterate_results

PREVIEW_SIZE, JPEG_QUALITY = 480, 60  # large enough for the report's enlarged view


def load_previews(paths: Iterable[str]) -> dict[str, bytes]:
    """Return the previews by path, omitting images that are missing or unreadable."""
    files = {path: str(resolve_path(path)) for path in paths if resolve_path(path).is_file()}
    if not files:
        return {}
    digests = compute_file_digests(list(files.values()))
    path_by_digest = dict(zip(digests, files, strict=True))

    def create_preview(digest: str) -> bytes:
        image = decode.decode_image(
            decode.read_image_bytes(path_by_digest[digest], digest), PREVIEW_SIZE // 2
        )
        image.thumbnail((PREVIEW_SIZE, PREVIEW_SIZE))
        image.info = {}
        image.save(buffer := io.BytesIO(), "JPEG", quality=JPEG_QUALITY)
        return buffer.getvalue()

    cache = DiskCache("previews", side=PREVIEW_SIZE, quality=JPEG_QUALITY, decoder=decode.VERSION)
    previews = iterate_results(cache, digests, create_preview, "Creating previews")
    return {
        path: preview
        for path, preview in zip(files, previews, strict=True)
        if preview and isinstance(preview, bytes)
    }
