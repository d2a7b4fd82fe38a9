"""Detect leakage: evaluation images that a saved model was trained on, or near duplicates."""

import hashlib
from pathlib import Path

from foodtail.core.console import show_progress
from foodtail.core.parallel import map_with_prefetch
from foodtail.data import decode
from foodtail.data.duplicates.fingerprint_index import FingerprintIndex
from foodtail.data.duplicates.fingerprints import load_grayscale
from foodtail.models.training_record import DIGEST_BYTES, TrainingRecord, read_training_record

IDENTICAL_REASON = "the model was trained on it; --all scores it anyway"
NEAR_DUPLICATE_REASON = "the model was trained on a near duplicate of it; --all scores it anyway"

FULLY_CHECKED = "checked for identical files and near duplicates"
DIGESTS_CHECKED = (
    "only identical files were checked: the model has no fingerprints of its training images, "
    "so near duplicates may inflate the metrics"
)
NO_RECORD = (
    "not checked: the model has no record of its training images, "
    "so duplicates of them may inflate the metrics"
)
CHECK_DISABLED = "not checked: --all scores every image, including training images"


def find_overlap(model_directory: Path, files: list[str]) -> tuple[str, dict[str, str]]:
    """Return which check the model's record allows, and the reason for each file to exclude."""
    if (record := read_training_record(model_directory)) is None:
        return NO_RECORD, {}
    index = None if record.fingerprints is None else FingerprintIndex(record.fingerprints)
    reasons: dict[str, str] = {}
    with show_progress("Checking overlap", len(files)) as advance:
        for batch in map_with_prefetch(lambda file: _check_file(file, record, index), files, 8):
            reasons |= {file: reason for file, reason in batch if reason}
            advance(len(batch))
    return DIGESTS_CHECKED if index is None else FULLY_CHECKED, reasons


def _check_file(file: str, record: TrainingRecord, index: FingerprintIndex | None) -> str | None:
    try:
        content = decode.read_file(file)
        if hashlib.sha256(content).digest()[:DIGEST_BYTES] in record.digests:
            return IDENTICAL_REASON
        if index and index.contains_original(load_grayscale(content)):
            return NEAR_DUPLICATE_REASON
    except decode.UnreadableImageError as error:
        return str(error)
    return None
