"""Assemble the final model from the trained classifier, its pretrained models and its provenance.

DVC deletes a stage's outputs before it runs, unless they persist, which disables the run cache.
So phase II's outputs are cached, and only this cheap stage's output persists. It computes the test
metrics itself, so that the model and its record are published in one atomic swap.
"""

from pathlib import Path
from typing import Any

import polars as pl

from foodtail.config.params_file import flatten_settings
from foodtail.config.recipes import RECIPES
from foodtail.config.recipes.matching import find_nearest_recipe
from foodtail.config.schema import Params
from foodtail.core.console import log_message
from foodtail.core.digests import compute_file_digests
from foodtail.data.splits.class_groups import assign_groups
from foodtail.evaluation.scoring import compute_data_digest, score_classifier
from foodtail.models import bundle, provenance
from foodtail.models.classifier import Classifier
from foodtail.stages import feature_files, paths

PRETRAINED_MODEL_KEYS = ("caption.model", "model.encoder", "model.caption_encoder")


def run_stage(params: Params) -> None:
    classifier = Classifier.load(paths.INTERPOLATED)
    test_set = feature_files.read_dataset("test", classifier.config)
    groups = assign_groups(classifier.config.train_counts, params.evaluate.groups)
    images = pl.read_parquet(paths.FEATURES, columns=["digest", "label", "split", "domain"])
    test_metrics = score_classifier(classifier, test_set).compute_metrics(groups)

    def write_record(new_directory: Path) -> None:
        provenance.write_provenance(
            new_directory,
            **_describe_params(params),
            data_digest=compute_data_digest(images.filter(pl.col("split") != "test")),
            test_digest=compute_data_digest(test_set.table),
            test_metrics=test_metrics,
            checksums=_compute_checksums(new_directory),
        )

    bundle.assemble_bundle(paths.INTERPOLATED, paths.ENCODER, paths.FINAL, before_swap=write_record)
    log_message(f"The model in {paths.FINAL} has id {provenance.read_provenance(paths.FINAL).id}.")


def _compute_checksums(model_directory: Path) -> dict[str, str]:
    """Hash the originals of the bundled pretrained files, whose digests stay cached across runs."""
    files = (model_directory / bundle.PRETRAINED_DIRECTORY).rglob("*.*")
    names = sorted(file.relative_to(model_directory).as_posix() for file in files)
    digests = compute_file_digests([str((paths.ENCODER / name).absolute()) for name in names])
    return dict(zip(names, digests, strict=True))


def _describe_params(params: Params) -> dict[str, Any]:
    """Return the provenance fields `recipe`, `recipe_overrides` and `params`."""
    sections = {name: getattr(params, name).model_dump(mode="json") for name in RECIPES.sections}
    settings = flatten_settings({"seed": params.seed, **sections})
    recipe, overridden_keys = find_nearest_recipe(settings)
    for key in PRETRAINED_MODEL_KEYS:
        settings[key] = settings[key] and provenance.strip_directories(settings[key])
    overrides = {key: settings[key] for key in overridden_keys}
    return {"recipe": recipe, "recipe_overrides": overrides, "params": settings}
