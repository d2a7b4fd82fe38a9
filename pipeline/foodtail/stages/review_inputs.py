"""Build the review page's app from a project's files."""

import json
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl
from fastapi import FastAPI

from foodtail.core.digests import hash_file
from foodtail.core.errors import FoodtailError, explain_missing_inputs
from foodtail.core.locations import get_project_root
from foodtail.data.readers.class_list import CLASS_LIST
from foodtail.server.review import queues
from foodtail.server.review.app import create_app
from foodtail.server.review.catalog import Catalog
from foodtail.server.review.store import CorrectionStore
from foodtail.stages import paths

LOCK_FILE = Path("data/corrections.lock")
AUDIT_QUEUES = ("wrong_labels", "off_topic", "two_labels")


def create_review_app(suggestion_count: int) -> FastAPI:
    """Return the app. `suggestion_count` is the length of the queue of unlabeled images."""
    with explain_missing_inputs():
        details = CLASS_LIST.validate_json(paths.CLASSES.read_bytes())
        catalog = Catalog(pl.read_parquet(paths.MANIFEST), pl.read_parquet(paths.SPLITS), details)
        audit = _read_audit()
    root = get_project_root()
    store = CorrectionStore(root / paths.CORRECTIONS, root / LOCK_FILE)
    store.read_corrections()  # raises if the file is malformed
    loaders = {
        name: partial(queues.list_audit_items, audit[name], catalog) for name in AUDIT_QUEUES
    }
    loaders["test_mistakes"] = partial(_load_mistakes, catalog)
    loaders["unlabelled"] = partial(_load_suggestions, catalog, suggestion_count)
    suspects = [*audit["wrong_labels"], *audit["off_topic"], *chain(*audit["two_labels"])]
    classes = catalog.describe_classes({record["path"] for record in suspects})
    return create_app(catalog, classes, loaders, store)


def _read_audit() -> dict[str, Any]:
    audit = json.loads(paths.AUDIT.read_bytes())
    is_current = audit.get("splits_sha256") == hash_file(paths.SPLITS).hex()
    if not is_current or not audit.keys() >= set(AUDIT_QUEUES):
        raise FoodtailError(f"{paths.AUDIT} is out of date. Run `dvc repro`.")
    return audit


def _load_mistakes(catalog: Catalog) -> list[queues.Item]:
    if not paths.TEST_PREDICTIONS.exists():
        raise FoodtailError(f"{paths.TEST_PREDICTIONS} does not exist. Run `dvc repro`.")
    predictions = pl.read_csv(paths.TEST_PREDICTIONS, infer_schema=False)
    return queues.list_mistake_items(predictions, catalog)


def _load_suggestions(catalog: Catalog, count: int) -> list[queues.Item]:
    if not catalog.splits["label"].has_nulls():
        return []
    from foodtail.stages.suggestions import suggest_images  # imports torch

    return queues.list_suggestion_items(suggest_images(directory=None, count=count), catalog)
