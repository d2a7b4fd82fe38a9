"""held_out.yaml: the split that each image was assigned to, by seed and test fraction.

The file is committed to git and is no DVC output, because DVC deletes those before a stage runs.
An image is a hash of its content and group name, so the file reveals no name, survives a move of
the images, and has no effect on another data set. The content is JSON, a subset of YAML that
parses quickly. The suffix is one that every project's .gitignore admits.
"""

import base64
import hashlib
from pathlib import Path
from typing import Literal

import polars as pl
from pydantic import BaseModel, ValidationError

from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_text
from foodtail.core.locations import get_project_root

HISTORY_PATH = Path("held_out.yaml")
METADATA_KEY = "foodtail.hold_out"  # of splits.parquet; its value is the history key
IS_ELIGIBLE = (pl.col("domain") == "target") & pl.col("label").is_not_null()


class RecordedSplit(BaseModel):
    test: list[str] = []
    train: list[str] = []


class SplitHistory(BaseModel):
    format: Literal[1]
    splits: dict[str, RecordedSplit]


def format_history_key(seed: int, fraction: float) -> str:
    return f"seed={seed} test_fraction={fraction}"


def read_previous_splits(images: pl.DataFrame, history_key: str) -> pl.Series:
    """Return each row's recorded split: test, train, or null for a new image."""
    recorded = _read_history().splits.get(history_key, RecordedSplit())
    split_by_id = dict.fromkeys(recorded.train, "train") | dict.fromkeys(recorded.test, "test")
    return pl.Series([split_by_id.get(key) for key in _compute_image_ids(images)], dtype=pl.String)


def record_split(images: pl.DataFrame, history_key: str) -> None:
    """Merge the `split` column into the history. An image in a group is never removed from test."""
    images = images.filter(IS_ELIGIBLE)
    test = set(_compute_image_ids(images.filter(split="test")))
    train = set(_compute_image_ids(images.filter(pl.col("group").is_null(), split="train")))
    history = _read_history()
    before = history.splits.get(history_key, RecordedSplit())
    after = RecordedSplit(
        test=sorted(set(before.test) - train | test), train=sorted({*before.train, *train} - test)
    )
    if after != before:
        history.splits[history_key] = after
        write_text(get_project_root() / HISTORY_PATH, history.model_dump_json(indent=0) + "\n")


def record_previous_split(splits_file: Path) -> None:
    """Record splits.parquet, which DVC may have restored from its cache without running `split`."""
    try:
        history_key = pl.read_parquet_metadata(splits_file).get(METADATA_KEY)
        images = pl.read_parquet(splits_file) if history_key else None
    except OSError, pl.exceptions.PolarsError:
        return
    if history_key and images is not None:
        record_split(images, history_key)


def _read_history() -> SplitHistory:
    file = get_project_root() / HISTORY_PATH
    try:
        return SplitHistory.model_validate_json(file.read_bytes())
    except FileNotFoundError:
        return SplitHistory(format=1, splits={})
    except ValidationError as error:
        raise FoodtailError(
            f"{file} is corrupt or was written by a newer foodtail. Upgrade foodtail, restore the "
            "file from git, or delete it to rebuild it from the current split."
        ) from error


def _compute_image_ids(images: pl.DataFrame) -> list[str]:
    keys = images.select(pl.concat_str("digest", "group", separator="/", ignore_nulls=True))
    return [
        base64.urlsafe_b64encode(hashlib.sha256(key.encode()).digest()[:6]).decode()
        for key in keys.to_series()
    ]
