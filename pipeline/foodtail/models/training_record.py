"""The record of the images that a model may have learned from: trained_on.safetensors.

digests        uint8 [N, 8], the first bytes of each file's SHA-256, sorted
fingerprints   uint8 [N, 116], in the same order; absent before model format 6
"""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from foodtail.core.cache import DiskCache
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_bytes
from foodtail.data import decode
from foodtail.data.duplicates import fingerprints

FILE_NAME = "trained_on.safetensors"
DIGEST_BYTES = 8
METADATA = {"fingerprint_version": str(fingerprints.VERSION)}


class TrainingRecord(NamedTuple):
    digests: set[bytes]
    fingerprints: np.ndarray | None


def compute_fingerprints(path_by_digest: Mapping[str, str]) -> np.ndarray:
    """Return the images' cached fingerprints as uint8 [N, 116], in sorted digest order."""

    def compute_fingerprint(digest: str) -> bytes:
        return fingerprints.compute_fingerprint(
            decode.read_image_bytes(path_by_digest[digest], digest)
        )

    digests = sorted(path_by_digest)
    cache = DiskCache("fingerprints", decoder=decode.VERSION, version=fingerprints.VERSION)
    packed = b"".join(
        cache.iterate_values(digests, compute_fingerprint, "Fingerprinting training images")
    )
    return np.frombuffer(packed, np.uint8).reshape(-1, fingerprints.FINGERPRINT_BYTES)


def write_training_record(output_directory: Path, path_by_digest: Mapping[str, str]) -> None:
    prefixes = b"".join(bytes.fromhex(digest)[:DIGEST_BYTES] for digest in sorted(path_by_digest))
    tensors = {
        "digests": np.frombuffer(prefixes, np.uint8).reshape(-1, DIGEST_BYTES),
        "fingerprints": compute_fingerprints(path_by_digest),
    }
    write_bytes(output_directory / FILE_NAME, safetensors.numpy.save(tensors, METADATA))


def read_training_record(model_directory: Path) -> TrainingRecord | None:
    """Return None if the model has no record. Fingerprints of another version are ignored."""
    if not (file := model_directory / FILE_NAME).exists():
        return None
    try:
        with safetensors.safe_open(file, "numpy") as tensors:
            return TrainingRecord(
                {row.tobytes() for row in tensors.get_tensor("digests")},
                tensors.get_tensor("fingerprints") if tensors.metadata() == METADATA else None,
            )
    except (safetensors.SafetensorError, OSError) as error:
        raise FoodtailError(f"Cannot read {file}: {error}. Copy the model again.") from error
