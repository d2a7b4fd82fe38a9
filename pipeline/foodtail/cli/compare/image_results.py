"""Which test images a run classified correctly, and the file that keeps this for a saved table.

An image's id is a hash of its content and label, followed by `:` and a hash of its group's key if
it has one. So the file reveals no name, and can be committed.
"""

import base64
import hashlib
import math
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, model_validator

from foodtail.cli.compare.fingerprint import hash_value
from foodtail.core.files import write_text
from foodtail.evaluation.intervals import Estimate
from foodtail.evaluation.seed_interval import estimate_gain_over_seeds

type TestSet = tuple[str, ...]  # each class's image ids, separated by spaces; all sorted


class ImageResults(BaseModel, frozen=True):
    test_set: TestSet
    is_correct: str  # a bit mask in the order of `test_set`, in base64

    @classmethod
    def create(
        cls,
        predictions: Iterable[tuple[str, str, str]],
        group_by_digest: Mapping[str, str] | None = None,
    ) -> ImageResults:
        """Create from (digest, label, predicted label) of each test image, in any order."""
        images_by_label = defaultdict(list)
        for digest, label, predicted_label in predictions:
            image_id = _hash_text(f"{digest}/{label}")
            if group_by_digest and digest in group_by_digest:
                image_id += f":{_hash_text(group_by_digest[digest])}"
            images_by_label[label].append((image_id, predicted_label == label))
        classes = sorted(map(sorted, images_by_label.values()))
        # Interning keeps one copy of a test set in memory, however many runs share it.
        test_set = tuple(sys.intern(" ".join(key for key, _ in images)) for images in classes)
        mask = np.packbits([is_correct for images in classes for _, is_correct in images])
        return cls(test_set=test_set, is_correct=base64.b64encode(mask.tobytes()).decode())

    @property
    def class_sizes(self) -> list[int]:
        return [image_ids.count(" ") + 1 for image_ids in self.test_set]

    def unpack_mask(self) -> np.ndarray:
        """Return 1 for each correctly classified image, and 0 for the others [N]."""
        packed_mask = np.frombuffer(base64.b64decode(self.is_correct), np.uint8)
        return np.unpackbits(packed_mask, count=sum(self.class_sizes)).astype(float)

    @model_validator(mode="after")
    def _check_mask_length(self) -> Self:
        byte_count = math.ceil(sum(self.class_sizes) / 8)
        if not 0 < byte_count == len(base64.b64decode(self.is_correct)):
            raise ValueError("is_correct should have one bit for each image of test_set")
        return self


class _SavedRun(BaseModel):
    test_set: str  # a key of `test_sets`
    is_correct: str


class _SavedFile(BaseModel):
    format: Literal[1]
    runs: dict[str, _SavedRun]
    test_sets: dict[str, TestSet]


def estimate_balanced_gain(pairs: Sequence[tuple[ImageResults, ImageResults]]) -> Estimate:
    """Estimate the gain in mean per-class top-1 from each seed's (row, baseline) results.

    The two of a pair have equal test sets. Those of different seeds are matched by image id.
    """
    ids_by_seed = [" ".join(results.test_set).split(" ") for results, _ in pairs]
    all_ids = np.unique(np.concatenate(ids_by_seed))
    differences, weights = np.zeros((2, len(pairs), len(all_ids)))
    for seed_index, (results, baseline_results) in enumerate(pairs):
        indices, class_sizes = all_ids.searchsorted(ids_by_seed[seed_index]), results.class_sizes
        differences[seed_index, indices] = results.unpack_mask() - baseline_results.unpack_mask()
        # Copies of an image are one observation, with the sum of their weights.
        np.add.at(weights[seed_index], indices, 1 / np.repeat(class_sizes, class_sizes))
    cluster_ids = [image_id.rpartition(":")[2] for image_id in all_ids.tolist()]
    _, cluster_indices = np.unique(cluster_ids, return_inverse=True)
    return estimate_gain_over_seeds(differences, weights, cluster_indices)


def read_image_results(file: Path) -> dict[str, ImageResults]:
    """Return the results by run, or {} without a file. Raise ValueError if it is invalid."""
    if not file.exists():
        return {}
    saved = _SavedFile.model_validate_json(file.read_text("utf-8-sig"))
    return {
        key: ImageResults(test_set=saved.test_sets.get(run.test_set, ()), is_correct=run.is_correct)
        for key, run in saved.runs.items()
    }


def write_image_results(results_by_run: Mapping[str, ImageResults], file: Path) -> None:
    test_sets = dict.fromkeys(results.test_set for results in results_by_run.values())
    hashes = {test_set: hash_value(test_set) for test_set in test_sets}
    saved = _SavedFile(
        format=1,
        runs={
            key: _SavedRun(test_set=hashes[results.test_set], is_correct=results.is_correct)
            for key, results in results_by_run.items()
        },
        test_sets={digest: test_set for test_set, digest in hashes.items()},
    )
    write_text(file, saved.model_dump_json(indent=1) + "\n")


def _hash_text(text: str) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(text.encode()).digest()[:6]).decode()
