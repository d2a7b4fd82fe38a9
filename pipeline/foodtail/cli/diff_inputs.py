"""Read the inputs of `foodtail diff` from the project: each model, and today's test set."""

import json
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import match_class_names
from foodtail.data.corrections import read_corrections
from foodtail.data.readers.class_list import CLASS_LIST
from foodtail.evaluation.comparison.inputs import ComparedModel, EncodedImages, EvaluationData
from foodtail.models.training_record import DIGEST_BYTES, TrainingRecord
from foodtail.stages import feature_files, paths

WORKSPACE = "workspace"


def read_evaluation_data() -> EvaluationData:
    for file in (paths.SPLITS, paths.SPLIT_SUMMARY, paths.MANIFEST, paths.CLASSES):
        if not file.is_file():
            raise FoodtailError(
                f"{file} does not exist. The test images are those of a project: run "
                "`foodtail diff` in its directory, after `dvc repro` or `dvc pull`."
            )
    splits = pl.read_parquet(paths.SPLITS)
    test_images = splits.filter(split="test").select("path", "label", "digest", "group")
    _check_corrections_applied(test_images)
    details = CLASS_LIST.validate_json(paths.CLASSES.read_bytes())
    duplicates = json.loads(paths.SPLIT_SUMMARY.read_bytes())["copies"]
    encoded_images = None
    if paths.FEATURES.is_file() and (paths.ENCODER / feature_files.INPUT_SPEC).is_file():
        table = feature_files.read_split_table("test")
        encoded_images = EncodedImages(table, feature_files.read_encoder_outputs())
    return EvaluationData(
        test_images=test_images,
        labels={*splits["label"].drop_nulls().unique(), *details},
        label_details=details,
        non_test_images=splits.filter(pl.col("split") != "test").select("path", "digest"),
        all_images=pl.read_parquet(paths.MANIFEST, columns=["path", "digest", "group"]),
        known_duplicates=pl.DataFrame(duplicates, {"path": pl.String, "copy_of": pl.String}),
        encoded_images=encoded_images,
    )


def _check_corrections_applied(test_images: pl.DataFrame) -> None:
    corrections = read_corrections(paths.CORRECTIONS)
    for path, label, digest in test_images.select("path", "label", "digest").iter_rows():
        action, corrected_label = corrections.get(digest, ("keep", None))
        is_relabeled = corrected_label and not match_class_names([corrected_label], [label])
        if is_relabeled or action == "exclude":
            raise FoodtailError(
                f"{paths.CORRECTIONS} changes the test image {path}, but {paths.SPLITS} predates "
                "that. Run `dvc repro`."
            )


@contextmanager
def open_model(name: str) -> Iterator[ComparedModel]:
    """Yield the model of the workspace, of a directory, or else of a git revision."""
    directory = paths.FINAL if name == WORKSPACE else Path(os.path.expanduser(name))  # noqa: PTH111
    if name == WORKSPACE or os.path.isfile(directory / "model.json"):  # noqa: PTH113
        yield ComparedModel.load(name, directory)
        return
    with TemporaryDirectory(prefix="foodtail-") as temporary_directory:
        yield _load_revision(name, Path(temporary_directory))


def _load_revision(name: str, parent_directory: Path) -> ComparedModel:
    # Imported lazily, so that comparing two directories does not import DVC.
    from foodtail.cli.dvc_revision import DvcRevision, MissingOutputError, UnknownRevisionError

    try:
        revision = DvcRevision(name)
    except UnknownRevisionError as error:
        raise FoodtailError(
            f"{name} is neither a git revision of this project nor a directory with a model.json."
        ) from error
    with closing(revision):
        revision.link_directory(paths.FINAL, directory := parent_directory / revision.commit)
        try:
            model = ComparedModel.load(name, directory, revision.commit)
        except FoodtailError as error:
            raise FoodtailError(f"Cannot load the model of {name}: {error}") from error
        if model.training_record is None:  # model formats 1 and 2
            with suppress(MissingOutputError):
                splits = pl.read_parquet(revision.fetch_file(paths.SPLITS), glob=False)
                digests = splits.filter(split="train")["digest"]
                prefixes = {bytes.fromhex(digest)[:DIGEST_BYTES] for digest in digests}
                model.training_record = TrainingRecord(prefixes, fingerprints=None)
    return model
