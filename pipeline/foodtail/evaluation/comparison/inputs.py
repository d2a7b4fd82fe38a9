"""The inputs of a comparison: two saved models, and today's test set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from foodtail.data.readers.class_list import ClassList
from foodtail.models.classifier import Classifier
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.models.provenance import Provenance, read_provenance
from foodtail.models.training_record import TrainingRecord, read_training_record


@dataclass
class ComparedModel:
    name: str  # a revision or a directory, as the user gave it
    commit: str | None
    directory: Path
    classifier: Classifier
    provenance: Provenance
    training_record: TrainingRecord | None

    @classmethod
    def load(cls, name: str, directory: Path, commit: str | None = None) -> Self:
        classifier, provenance = Classifier.load(directory), read_provenance(directory)
        return cls(name, commit, directory, classifier, provenance, read_training_record(directory))


@dataclass(frozen=True)
class EncodedImages:
    """The features stage's outputs for the test images."""

    table: pl.DataFrame
    encoder_outputs: EncoderOutputs


@dataclass(frozen=True)
class EvaluationData:
    test_images: pl.DataFrame  # path, label, digest, group
    labels: set[str]  # every class of the project
    label_details: ClassList
    non_test_images: pl.DataFrame  # path, digest; those of the other splits
    all_images: pl.DataFrame  # path, digest, group; also those that are in no split
    known_duplicates: pl.DataFrame  # path, and copy_of: the test image that it duplicates
    encoded_images: EncodedImages | None
