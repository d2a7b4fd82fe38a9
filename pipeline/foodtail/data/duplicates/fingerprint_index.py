"""Search many fingerprints for the original of an edited image.

The query is hashed in every orientation and in a grid of windows. Layout hashes give candidates
by multi-probe lookup. Each candidate's window is then refined, and its detail hash decides.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np

from foodtail.data.duplicates.fingerprints import (
    BITS_PER_TILE,
    GRAYSCALE_SIZE,
    LAYOUT_BYTES,
    MIN_TILE_DETAIL,
    TILES_PER_SIDE,
    compute_layouts,
    correlate_signs,
    create_dct_basis,
    describe_window,
    mirror_layouts,
    unpack_signs,
)

KEY_BITS = 22
PROBED_BITS = 4  # the least reliable bits of a key, which are tried with both values
MAX_BUCKET_SIZE = 64
MAX_HAMMING_DISTANCE = 17  # in the first 64 bits of the layout hash
MIN_LAYOUT_CORRELATION = 0.66
MAX_CANDIDATES = 4
MIN_TEXTURED_TILES = 3
MIN_MEDIAN_CORRELATION = 0.75
MIN_SIMILARITY = 0.86
# For each round of window refinement: its step, and the similarity required to continue.
REFINEMENT_SCHEDULE = ((0.02, 0.0), (0.01, 0.3), (0.005, 0.5), (0.0025, 0.0))


def _list_intervals() -> np.ndarray:
    """Return [I, 2]: the original's extent along one axis of the query. The first is (0, 1)."""
    crops = [(a, b) for a, b in product(range(6), repeat=2) if a + b <= 5]
    borders = [(-a, -b) for a, b in crops if 0 < a + b <= 4]
    centered = [(a, a) for a in (3, 3.5, 4, -2.5, -3.3, -4.2, -5, -6, -7, -7.8)]
    before, after = np.array(crops + borders + centered).T * 0.05
    return np.stack([-before, 1 - before], 1) / (1 - before - after)[:, None]


_INTERVALS = _list_intervals()
_WINDOWS = np.array(
    [[*vertical, *horizontal] for vertical in _INTERVALS for horizontal in _INTERVALS]
)
_BASIS = create_dct_basis(_INTERVALS, GRAYSCALE_SIZE)
_TILE_CENTERS = (np.arange(TILES_PER_SIDE) + 0.5) / TILES_PER_SIDE
_IS_CENTRAL = np.pad(np.ones((TILES_PER_SIDE - 2,) * 2, bool), 1).ravel()


class FingerprintIndex:
    def __init__(self, fingerprints: np.ndarray) -> None:
        """Index `fingerprints`, uint8 [N, FINGERPRINT_BYTES], except those of flat images."""
        self._fingerprints = fingerprints
        prefixes = fingerprints[:, :8].copy().view(">u8").ravel().astype(np.uint64)
        rows = np.flatnonzero(fingerprints[:, LAYOUT_BYTES:].any(1))
        self._rows = rows[prefixes[rows].argsort(kind="stable")]
        self._prefixes = prefixes[self._rows]
        bucket_sizes = np.bincount(_get_keys(self._prefixes), minlength=2**KEY_BITS)
        self._bucket_starts = (bucket_sizes.cumsum() - bucket_sizes).astype(np.int32)
        self._bucket_sizes = bucket_sizes.clip(max=MAX_BUCKET_SIZE).astype(np.uint8)

    def contains_original(self, grayscale: np.ndarray) -> bool:
        """Return whether `grayscale`, from load_grayscale, is a near duplicate of a row."""
        return any(value >= MIN_SIMILARITY for _, value in self.iterate_similarities(grayscale))

    def iterate_similarities(self, grayscale: np.ndarray) -> Iterator[tuple[int, float]]:
        """Yield (row, similarity) for the best candidates, in order of layout correlation."""
        candidates = []
        for view in (grayscale, grayscale.T.copy()):
            layouts = compute_layouts(view, _BASIS)
            weakest_bits = np.abs(layouts[:, :KEY_BITS]).argsort(1)[:, :PROBED_BITS]
            for axes in ((), (0,), (1,), (0, 1)):
                is_upright = view is grayscale and not axes
                matches = self._find_candidates(
                    mirror_layouts(layouts, axes), weakest_bits, scan_all=is_upright
                )
                candidates += [
                    (correlation, row, np.flip(view, axes), _mirror_window(window, axes))
                    for correlation, row, window in matches
                ]
        candidates.sort(key=lambda candidate: -candidate[0])
        for _, row, view, window in candidates[:MAX_CANDIDATES]:
            yield row, _measure_aligned_similarity(view.copy(), window, self._fingerprints[row])

    def _find_candidates(
        self, layouts: np.ndarray, weakest_bits: np.ndarray, *, scan_all: bool
    ) -> list[tuple[float, int, np.ndarray]]:
        """Return (layout correlation, row, window) for the best rows, each with its best window.

        With `scan_all`, the full window is also compared with every row, whatever its bucket.
        """
        prefixes = np.packbits(layouts[:, :64] > 0).view(">u8").astype(np.uint64)
        windows, entries = self._probe_buckets(_get_keys(prefixes), weakest_bits)
        is_near = _is_within_distance(prefixes[windows], self._prefixes[entries])
        windows, entries = windows[is_near], entries[is_near]
        if scan_all:
            scanned = np.flatnonzero(_is_within_distance(prefixes[:1], self._prefixes))
            windows, entries = (
                np.append(windows, np.zeros_like(scanned)),
                np.append(entries, scanned),
            )
        rows = self._rows[entries]
        signs = unpack_signs(self._fingerprints[rows, :LAYOUT_BYTES])
        correlations = correlate_signs(layouts[windows], signs)
        order = np.argsort(-correlations, kind="stable")
        order = order[correlations[order] >= MIN_LAYOUT_CORRELATION]
        best = order[np.sort(np.unique(rows[order], return_index=True)[1])[:MAX_CANDIDATES]]
        # The window that found a row need not be its best.
        by_window = (correlate_signs(layouts, signs[index]) for index in best)
        return [
            (values.max(), int(row), _WINDOWS[values.argmax()])
            for row, values in zip(rows[best], by_window, strict=True)
        ]

    def _probe_buckets(
        self, keys: np.ndarray, weakest_bits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the (window index, entry index) pairs whose keys agree outside `weakest_bits`."""
        probes = keys[None]  # [probes per window, windows]
        for mask in 1 << (KEY_BITS - 1 - weakest_bits.T):
            probes = np.concatenate([probes, probes ^ mask])
        hits = np.flatnonzero(self._bucket_sizes[probes])
        buckets = probes.ravel()[hits]
        sizes = self._bucket_sizes[buckets].astype(int)
        offsets = (self._bucket_starts[buckets] - sizes.cumsum() + sizes).repeat(sizes)
        return (hits % len(keys)).repeat(sizes), offsets + np.arange(len(offsets))


def _mirror_window(window: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
    intervals = window.reshape(2, 2).copy()
    intervals[list(axes)] = 1 - intervals[list(axes), ::-1]
    return intervals.ravel()


def _get_keys(prefixes: np.ndarray) -> np.ndarray:
    return (prefixes >> (64 - KEY_BITS)).astype(int)


def _is_within_distance(prefixes: np.ndarray, other_prefixes: np.ndarray) -> np.ndarray:
    return np.asarray(np.bitwise_count(prefixes ^ other_prefixes) <= MAX_HAMMING_DISTANCE)


def _measure_aligned_similarity(
    grayscale: np.ndarray, window: np.ndarray, fingerprint: np.ndarray
) -> float:
    """Refine `window` by coordinate ascent, and return the similarity of the detail there."""
    layout_signs = unpack_signs(fingerprint[:LAYOUT_BYTES])
    tile_signs = unpack_signs(fingerprint[LAYOUT_BYTES:]).reshape(-1, BITS_PER_TILE)
    is_textured = (tile_signs > 0).any(1)

    def evaluate_window(window: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        descriptor = describe_window(grayscale, window)
        correlations = correlate_signs(descriptor.tiles, tile_signs) * is_textured
        objective = correlate_signs(descriptor.layout, layout_signs) + 2 * correlations.mean()
        return float(objective), correlations, descriptor.tile_detail

    best = evaluate_window(window)
    # A shift and a zoom of each axis are nearly independent, unlike its two edges.
    directions = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [-1, 1, 0, 0], [0, 0, -1, 1]])
    for step, min_similarity in REFINEMENT_SCHEDULE:
        for direction, sign in product(directions, (step, -step)):
            while (trial := evaluate_window(window + sign * direction))[0] > best[0]:
                best, window = trial, window + sign * direction
        _, correlations, tile_detail = best
        is_compared = _find_visible_tiles(window) & (
            is_textured | (tile_detail > 2 * MIN_TILE_DETAIL)
        )
        similarity = _aggregate_tiles(correlations, is_compared)
        if similarity < min_similarity:
            break
    return similarity


def _find_visible_tiles(window: np.ndarray) -> np.ndarray:
    """Return a mask [25] of the tiles that lie at least 85% inside the query along each axis."""
    starts, lengths = window[::2, None], (window[1::2] - window[::2])[:, None]
    distances = np.abs(starts + lengths * _TILE_CENTERS - 0.5)
    rows, columns = distances + 0.35 * lengths / TILES_PER_SIDE <= 0.5
    return np.outer(rows, columns).ravel()


def _aggregate_tiles(correlations: np.ndarray, is_compared: np.ndarray) -> float:
    """Return the mean correlation of the central tiles, or the median of all if that is too low.

    The median ignores a caption. The central tiles separate dishes under a fixed camera.
    """
    central = correlations[is_compared & _IS_CENTRAL]
    if len(central) < MIN_TEXTURED_TILES:
        return 0
    median = float(np.median(correlations[is_compared]))
    return median if median < MIN_MEDIAN_CORRELATION else float(central.mean())
