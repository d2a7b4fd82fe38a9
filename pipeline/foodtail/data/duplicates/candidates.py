"""Find candidate duplicate pairs through an inverted index, without comparing all pairs.

An image's signature is a set of 256-bit descriptors: ORB keypoints, which are robust to crops,
rotations and text overlays, and one layout hash, which is robust to a change of aspect ratio and
needs no texture. Each 3-byte slot of a descriptor is a visual word. Images that share several rare
words are candidates.
"""

from collections.abc import Iterable, Iterator

import cv2
import numpy as np
import polars as pl

MAX_KEYPOINTS = 80
WORDS_PER_DESCRIPTOR = 10
MAX_IMAGES_PER_WORD = 20  # bounds the cost of a frequent word
CANDIDATES_PER_QUERY = 10
MAX_HAMMING_DISTANCE = 44
MIN_MATCHING_KEYPOINTS = 5
LOOKUP_BATCH_SIZE = 2**17
LOCATION_MASK = 2**36 - 1  # the image index and the descriptor index of a posting


def compute_signature(grayscale: np.ndarray) -> bytes:
    resized = cv2.resize(grayscale, (17, 16), interpolation=cv2.INTER_AREA)
    gradients = (resized[:, 1:] > resized[:, :-1]).ravel()
    layout = np.packbits(gradients[np.arange(256) * 37 % 256])  # each word samples the whole image
    orb = cv2.ORB.create(MAX_KEYPOINTS, nlevels=6, edgeThreshold=19, fastThreshold=10)
    _, descriptors = orb.detectAndCompute(grayscale, None)
    return layout.tobytes() + (b"" if descriptors is None else descriptors.tobytes())


class Signatures:
    """The signatures of `count` images, as one zero-padded array."""

    def __init__(self, signatures: Iterable[bytes], count: int) -> None:
        self.descriptors = np.zeros((count, 1 + MAX_KEYPOINTS, 4), np.uint64)
        self.sizes = np.zeros(count, int)
        for image_index, signature in enumerate(signatures):
            descriptors = np.frombuffer(signature, np.uint64).reshape(-1, 4)[: 1 + MAX_KEYPOINTS]
            self.descriptors[image_index, : len(descriptors)] = descriptors
            self.sizes[image_index] = len(descriptors)

    def __getitem__(self, image_index: int) -> np.ndarray:
        return self.descriptors[image_index, : self.sizes[image_index]]

    def build_postings(self, slot: int) -> np.ndarray:
        """Return the sorted, unique postings of `slot`: word << 36 | image << 8 | keypoint."""
        count, max_size, _ = self.descriptors.shape
        postings = np.zeros((count, max_size), np.int64)
        for byte in range(3 * slot, 3 * slot + 3):
            postings <<= 8
            postings |= self.descriptors.view(np.uint8)[:, :, byte]
        postings <<= 36
        postings |= np.arange(count)[:, None] << 8
        postings |= np.arange(max_size)
        postings = postings[np.arange(max_size) < self.sizes[:, None]]
        postings.sort()
        return postings[np.append(True, (postings[1:] ^ postings[:-1]) > 255)]

    def get_descriptors(
        self, postings: np.ndarray, quarter: int | slice = slice(None)
    ) -> np.ndarray:
        return self.descriptors[_get_image_indices(postings), postings & 255, quarter]


def find_duplicate_candidates(
    indexed: Signatures, queries: Signatures
) -> Iterator[tuple[int, int]]:
    """Return index pairs into `indexed` and `queries`. Within one set, the lower is first."""
    votes: list[pl.DataFrame] = []
    for slot in range(WORDS_PER_DESCRIPTOR):
        index = indexed.build_postings(slot)
        query_postings = index if indexed is queries else queries.build_postings(slot)
        for start in range(0, len(query_postings), LOOKUP_BATCH_SIZE):
            words = query_postings[start : start + LOOKUP_BATCH_SIZE]
            votes.append(_look_up_words(indexed, index, queries, words, slot))
        votes = [_select_top_pairs(pl.concat(votes), 5 * CANDIDATES_PER_QUERY)]
    pairs = _select_top_pairs(votes[0], CANDIDATES_PER_QUERY).select("image", "query").iter_rows()
    return ((image, query) for image, query in pairs if _is_similar(indexed[image], queries[query]))


def _look_up_words(
    indexed: Signatures, index: np.ndarray, queries: Signatures, words: np.ndarray, slot: int
) -> pl.DataFrame:
    """Return a vote for each word shared by similar descriptors of a query and an indexed image."""
    starts = index.searchsorted(words & ~LOCATION_MASK)
    ends = index.searchsorted((words | LOCATION_MASK) + 1)
    limits = index.searchsorted(words) if indexed is queries else ends
    counts = np.minimum(limits - starts, MAX_IMAGES_PER_WORD)
    word_indices = np.arange(len(words)).repeat(counts)
    hits = index[np.arange(len(word_indices)) + (starts - counts.cumsum() + counts)[word_indices]]
    # In a large set most hits are chance collisions. A quarter that excludes the word rejects them.
    quarter = (3 * slot // 8 + 2) % 4
    distances = np.bitwise_count(
        indexed.get_descriptors(hits, quarter)
        ^ queries.get_descriptors(words, quarter)[word_indices]
    )
    is_near = distances <= MAX_HAMMING_DISTANCE // 2
    hits, word_indices = hits[is_near], word_indices[is_near]
    distances = np.bitwise_count(
        indexed.get_descriptors(hits) ^ queries.get_descriptors(words[word_indices])
    ).sum(1)
    is_near = distances <= MAX_HAMMING_DISTANCE
    hits, word_indices = hits[is_near], word_indices[is_near]
    return pl.DataFrame(
        {
            "image": _get_image_indices(hits),
            "query": _get_image_indices(words[word_indices]),
            "weight": 1 / (ends - starts)[word_indices],
        }
    )


def _get_image_indices(postings: np.ndarray) -> np.ndarray:
    return (postings & LOCATION_MASK) >> 8


def _select_top_pairs(votes: pl.DataFrame, max_per_query: int) -> pl.DataFrame:
    return (
        votes.group_by("image", "query")
        .agg(pl.col("weight").sum().round(4))
        .sort("query", -pl.col("weight"), "image")
        .filter(pl.int_range(pl.len()).over("query") < max_per_query)
    )


def _is_similar(first: np.ndarray, second: np.ndarray) -> bool:
    """Return whether the layout hashes match, or at least MIN_MATCHING_KEYPOINTS descriptors."""
    a, b = first.T.copy(), second.T.copy()
    is_near = np.bitwise_count(a[:, :, None] ^ b[:, None]).sum(0, np.uint16) <= MAX_HAMMING_DISTANCE
    return bool(
        is_near[0, 0] or min(is_near.any(0).sum(), is_near.any(1).sum()) >= MIN_MATCHING_KEYPOINTS
    )
