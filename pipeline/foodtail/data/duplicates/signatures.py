"""Cached image signatures. Computing a signature also verifies that the image can be decoded."""

from collections.abc import Iterator, Mapping

from foodtail.core.cache import DiskCache
from foodtail.core.console import log_message
from foodtail.data import decode
from foodtail.data.duplicates.candidates import compute_signature
from foodtail.data.duplicates.verification import VERSION, VIEWS, ImageView, load_comparison_image
from foodtail.data.memory_limit import has_memory_limit
from foodtail.data.partial_cache import iterate_results

LARGE_PIXEL_COUNT = 30_000_000
_READABLE, _UNREADABLE = b"+", b"-"
_EMPTY_SIGNATURE = bytes(32)


def find_unreadable_images(path_by_digest: Mapping[str, str]) -> dict[str, str]:
    """Map the digest of each undecodable image to the reason. A DecoderError is never cached."""
    # Reasons have their own cache: every `dvc repro` reads them, and signatures are 100x larger.
    cache = open_duplicate_cache("faults")
    reasons = {digest: reason.decode() for digest, reason in cache.find(sorted(path_by_digest))}
    unchecked = {digest: path for digest, path in path_by_digest.items() if digest not in reasons}
    errors = {}
    records = _iterate_records(unchecked) if unchecked else ()
    for digest, record in zip(unchecked, records, strict=True):
        if isinstance(record, decode.UnreadableImageError):
            errors[digest] = str(record)
        else:
            reasons[digest] = record[1:].decode() if record[:1] == _UNREADABLE else ""
    cache.put({digest: reasons[digest].encode() for digest in unchecked if digest not in errors})

    # Earlier releases cached decoder errors, and a cached success may predate the memory limit.
    stale = {
        digest for digest, reason in reasons.items() if reason.startswith(decode.CORRUPT_PREFIX)
    }
    if has_memory_limit():
        stale |= _find_large_images(path_by_digest) - unchecked.keys()
    for digest in sorted(stale):
        try:
            open_duplicate_cache("signatures").put(
                {digest: _compute_record(path_by_digest[digest], digest)}
            )
            cache.put({digest: b""})
            reasons[digest] = ""
        except decode.UnreadableImageError as error:
            errors[digest] = str(error)
        except MemoryError:
            errors[digest] = decode.OUT_OF_MEMORY
    return {digest: reason for digest, reason in (reasons | errors).items() if reason}


def iterate_signatures(path_by_digest: Mapping[str, str]) -> Iterator[bytes]:
    """Yield each image's signature in order, or an empty signature if it is unreadable."""
    for path, record in zip(path_by_digest.values(), _iterate_records(path_by_digest), strict=True):
        if isinstance(record, decode.UnreadableImageError):
            report_unchecked_image(path, record)
            yield _EMPTY_SIGNATURE
        else:
            yield record[1:] if record[:1] == _READABLE else _EMPTY_SIGNATURE


def iterate_view_signatures(path_by_digest: Mapping[str, str]) -> Iterator[bytes]:
    """Yield the signature of each of VIEWS for each image, in order."""

    def compute_view_signatures(digest: str) -> bytes:
        image = load_comparison_image(path_by_digest[digest], digest)
        signatures = [
            compute_signature(ImageView(image, view).grayscale) for view in range(1, len(VIEWS))
        ]
        return b"".join(len(signature).to_bytes(2) + signature for signature in signatures)

    records = iterate_results(
        open_duplicate_cache("views"),
        list(path_by_digest),
        compute_view_signatures,
        "Indexing test images",
    )
    signatures = iterate_signatures(path_by_digest)
    for path, signature, record in zip(path_by_digest.values(), signatures, records, strict=True):
        yield signature
        if isinstance(record, decode.UnreadableImageError):
            report_unchecked_image(path, record)
            yield from [_EMPTY_SIGNATURE] * (len(VIEWS) - 1)
            continue
        while record:
            end = 2 + int.from_bytes(record[:2])
            yield record[2:end]
            record = record[end:]


def report_unchecked_image(description: str, error: decode.UnreadableImageError) -> None:
    log_message(f"The duplicate search skipped {description}: {error}.")


def _iterate_records(
    path_by_digest: Mapping[str, str],
) -> Iterator[bytes | decode.UnreadableImageError]:
    def inspect_image(digest: str) -> bytes:
        try:
            return _compute_record(path_by_digest[digest], digest)
        except decode.DecoderError:
            raise
        except decode.UnreadableImageError as reason:
            return _UNREADABLE + str(reason).encode()

    return iterate_results(
        open_duplicate_cache("signatures"), list(path_by_digest), inspect_image, "Checking images"
    )


def _compute_record(path: str, digest: str) -> bytes:
    return _READABLE + compute_signature(ImageView(load_comparison_image(path, digest)).grayscale)


def _find_large_images(path_by_digest: Mapping[str, str]) -> set[str]:
    counts = open_duplicate_cache("sizes").iterate_values(
        list(path_by_digest),
        lambda digest: decode.count_pixels(path_by_digest[digest]).to_bytes(8),
        None,
    )
    return {
        digest
        for digest, count in zip(path_by_digest, counts, strict=True)
        if int.from_bytes(count) > LARGE_PIXEL_COUNT
    }


def open_duplicate_cache(kind: str) -> DiskCache:
    return DiskCache(kind, decoder=decode.VERSION, version=VERSION)
