"""Find the test images that either of two models was trained on, in any form.

The split stage has searched today's training images for duplicates of test images. Only a model's
other training images are searched here, by their fingerprints.
"""

import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from foodtail.core.cache import DiskCache
from foodtail.data import decode
from foodtail.data.duplicates import fingerprint_index, fingerprints
from foodtail.data.table import map_digests_to_paths
from foodtail.encoders.cached.batch_runner import transform_image
from foodtail.evaluation.comparison.inputs import ComparedModel, EvaluationData
from foodtail.models.training_record import DIGEST_BYTES, TrainingRecord, compute_fingerprints

TRAINING_IMAGE = "a training image"
NEAR_DUPLICATE = "a near duplicate of a training image"
SAME_GROUP = "in a group with a training image"


def find_leaked_images(
    models: Sequence[ComparedModel], data: EvaluationData
) -> tuple[dict[str, str], list[str]]:
    """Return the reason for each path to leave out, and a warning for each incomplete check."""
    training_digests: set[bytes] = set()
    fingerprint_arrays = [np.empty((0, fingerprints.FINGERPRINT_BYTES), np.uint8)]
    warnings = []
    searched = data.non_test_images.join(data.known_duplicates, on="path", how="anti")
    searched_digests = {bytes.fromhex(digest)[:DIGEST_BYTES] for digest in searched["digest"]}
    for model in models:
        if (record := model.training_record) is None:
            warnings.append(
                f"{model.name} has no record of its training images. "
                "Any of them in the test set inflate its accuracy."
            )
            continue
        training_digests |= record.digests
        remaining_digests = record.digests - searched_digests
        fingerprint_arrays.append(_select_fingerprints(record, remaining_digests, data.all_images))
        if missing_count := len(remaining_digests) - len(fingerprint_arrays[-1]):
            warnings.append(
                f"{model.name} has no fingerprints, and the project lacks {missing_count} of its "
                f"{len(record.digests)} training images. Their near duplicates are not left out."
            )

    training_images = _select_by_digest(data.all_images, training_digests)
    known_duplicates = data.known_duplicates.join(training_images, on="path", how="semi")
    near_duplicates = _find_near_duplicates(
        map_digests_to_paths(data.test_images), np.concatenate(fingerprint_arrays)
    )
    images_by_reason = {  # a later reason replaces an earlier one
        SAME_GROUP: data.test_images.join(training_images, on="group", how="semi"),
        NEAR_DUPLICATE: data.test_images.filter(
            pl.col("digest").is_in(near_duplicates)
            | pl.col("path").is_in(known_duplicates["copy_of"].to_list())
        ),
        TRAINING_IMAGE: _select_by_digest(data.test_images, training_digests),
    }
    reasons = {path: reason for reason, rows in images_by_reason.items() for path in rows["path"]}
    return dict(sorted(reasons.items())), warnings


def _select_by_digest(images: pl.DataFrame, prefixes: set[bytes]) -> pl.DataFrame:
    prefix = pl.col("digest").str.head(2 * DIGEST_BYTES)
    return images.filter(prefix.is_in([value.hex() for value in prefixes]))


def _select_fingerprints(
    record: TrainingRecord, digests: set[bytes], all_images: pl.DataFrame
) -> np.ndarray:
    """Return the stored fingerprints of `digests`, or else compute those in `all_images`."""
    if record.fingerprints is not None:
        return record.fingerprints[[digest in digests for digest in sorted(record.digests)]]
    return compute_fingerprints(map_digests_to_paths(_select_by_digest(all_images, digests)))


def _find_near_duplicates(path_by_digest: Mapping[str, str], originals: np.ndarray) -> list[str]:
    """Return the digests of the images that match a fingerprint in `originals`."""
    if not len(originals):
        return []
    originals = np.unique(originals, axis=0)
    index = fingerprint_index.FingerprintIndex(originals)

    def check_image(key: str) -> bytes:
        digest = key.split()[0]
        grayscale = transform_image(path_by_digest[digest], digest, fingerprints.load_grayscale)
        return bytes([index.contains_original(grayscale)])

    cache = DiskCache(
        "overlap",
        decoder=decode.VERSION,
        version=fingerprints.VERSION,
        min_similarity=fingerprint_index.MIN_SIMILARITY,
    )
    index_key = hashlib.sha256(originals.tobytes()).hexdigest()[:16]
    keys = [f"{digest} {index_key}" for digest in path_by_digest]
    results = cache.iterate_values(keys, check_image, "Checking overlap")
    return [digest for digest, result in zip(path_by_digest, results, strict=True) if result[0]]
