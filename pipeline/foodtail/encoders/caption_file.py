"""User-supplied captions: a Parquet file with `title`, `ingredients`, and `path` or `digest`."""

from collections.abc import Callable
from pathlib import Path

import polars as pl

from foodtail.core.errors import FoodtailError
from foodtail.core.locations import resolve_path
from foodtail.encoders.captions import Caption


def read_caption_file(
    file: Path, hash_files: Callable[[list[str]], list[str]]
) -> dict[str, Caption]:
    """Return captions by image digest. `hash_files` is used if the table has only paths."""
    try:
        table = pl.read_parquet(file, glob=False)
    except pl.exceptions.PolarsError as error:
        raise FoodtailError(f"{file} is not a Parquet file: {error}.") from error
    key = "digest" if "digest" in table.columns else "path"
    try:
        texts, ingredients = pl.col(key, "title").cast(pl.String), pl.col("ingredients")
        if table.schema.get("ingredients") == pl.List:
            ingredients = ingredients.cast(pl.List(pl.String)).list.drop_nulls()
        else:
            ingredients = ingredients.cast(pl.String)
        rows = table.select(texts.fill_null(""), ingredients).rows()
    except pl.exceptions.PolarsError as error:
        raise FoodtailError(
            f"{file} needs the columns title, ingredients (a list or text), and path or digest. "
            f"It has {', '.join(table.columns)}."
        ) from error
    names = [name for name, _, _ in rows]
    digest_by_name = (
        dict(zip(names, names, strict=True))
        if key == "digest"
        else _hash_listed_images(names, file, hash_files)
    )
    captions: dict[str, Caption] = {}
    caption_by_name: dict[str, Caption] = {}
    for name, title, items in rows:
        caption = Caption.normalize(title, items or [])
        if caption_by_name.setdefault(name, caption) != caption:
            raise FoodtailError(f"{file} has two different captions for {name}.")
        if name in digest_by_name:
            captions.setdefault(digest_by_name[name], caption)
    return captions


def _hash_listed_images(
    paths: list[str], table_file: Path, hash_files: Callable[[list[str]], list[str]]
) -> dict[str, str]:
    """Return digests by path. Paths are relative to the project, or else to `table_file`."""
    file_by_path = {}
    for path in paths:
        candidates = (resolve_path(path), table_file.parent / path)
        if file := next(filter(Path.is_file, candidates), None):
            file_by_path[path] = str(file)
    return dict(zip(file_by_path, hash_files(list(file_by_path.values())), strict=True))
