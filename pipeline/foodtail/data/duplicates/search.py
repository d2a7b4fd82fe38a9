"""Find exact and near duplicates among images."""

import hashlib
import json
from collections.abc import Mapping
from functools import lru_cache

from foodtail.data.duplicates.candidates import Signatures, find_duplicate_candidates
from foodtail.data.duplicates.signatures import (
    iterate_signatures,
    iterate_view_signatures,
    open_duplicate_cache,
    report_unchecked_image,
)
from foodtail.data.duplicates.verification import (
    VIEWS,
    ImageView,
    is_near_duplicate,
    load_comparison_image,
)
from foodtail.data.partial_cache import iterate_results


def find_duplicates_across(
    images: Mapping[str, str], originals: Mapping[str, str]
) -> dict[str, str]:
    """Map the digest of each of `images` that duplicates one of `originals` to that one's digest.

    Both arguments map digests to paths.
    """
    duplicates = {digest: digest for digest in images if digest in originals}
    remaining = {digest: path for digest, path in images.items() if digest not in duplicates}
    if not remaining or not originals:
        return duplicates
    indexed = Signatures(iterate_view_signatures(originals), len(VIEWS) * len(originals))
    queries = Signatures(iterate_signatures(remaining), len(remaining))
    original_digests, query_digests = list(originals), list(remaining)
    view_by_pair: dict[tuple[str, str], int] = {}
    for signature_index, query_index in find_duplicate_candidates(indexed, queries):
        original_index, view = divmod(signature_index, len(VIEWS))
        pair = query_digests[query_index], original_digests[original_index]
        view_by_pair.setdefault(pair, view)
    for query, original in _verify_pairs(view_by_pair, {**remaining, **originals}):
        duplicates.setdefault(query, original)
    return duplicates


def find_duplicates_within(images: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the digest pairs of near duplicates within `images`, except mirrored ones."""
    if len(images) < 2:
        return []
    digests = list(images)
    return _verify_pairs({(digests[a], digests[b]): 0 for a, b in _find_candidates(images)}, images)


def _find_candidates(images: Mapping[str, str]) -> list[tuple[int, int]]:
    """Return index pairs (later, earlier). They are cached under a hash of all the signatures."""
    signatures = Signatures(iterate_signatures(images), len(images))

    def search_index(_: str) -> bytes:
        pairs = sorted(
            (later, earlier) for earlier, later in find_duplicate_candidates(signatures, signatures)
        )
        return json.dumps(pairs).encode()

    key = hashlib.sha256(signatures.descriptors.data).hexdigest()
    return json.loads(
        next(open_duplicate_cache("candidates").iterate_values([key], search_index, None))
    )


def _verify_pairs(
    view_by_pair: Mapping[tuple[str, str], int], path_by_digest: Mapping[str, str]
) -> list[tuple[str, str]]:
    """Return the (query, original) digest pairs that pass geometric verification."""

    @lru_cache(maxsize=512)
    def load_view(digest: str, view: int) -> ImageView:
        return ImageView(load_comparison_image(path_by_digest[digest], digest), view)

    def compare_pair(key: str) -> bytes:
        query, original, view = key.split()
        return bytes([is_near_duplicate(load_view(original, int(view)), load_view(query, 0))])

    keys = [f"{query} {original} {view}" for (query, original), view in view_by_pair.items()]
    results = iterate_results(
        open_duplicate_cache("comparisons"), keys, compare_pair, "Verifying duplicates"
    )
    verified_pairs = []
    for pair, result in zip(view_by_pair, results, strict=True):
        if not isinstance(result, bytes):
            report_unchecked_image(
                f"the pair {path_by_digest[pair[0]]}, {path_by_digest[pair[1]]}", result
            )
        elif result[0]:
            verified_pairs.append(pair)
    return verified_pairs
