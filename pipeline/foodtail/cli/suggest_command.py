"""The `suggest` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from foodtail.core.errors import FoodtailError

MAX_COUNT = 2000


def run_suggest(
    directory: Annotated[
        Path | None, typer.Argument(help="Unlabeled images to rank, instead of data.unlabelled.")
    ] = None,
    count: Annotated[
        int,
        typer.Option(
            min=1, max=MAX_COUNT, help="The number of suggestions. A cluster counts once."
        ),
    ] = 100,
) -> None:
    """Print the images that are most worth labeling next, as CSV."""
    import polars as pl

    from foodtail.core.csv_writer import format_csv
    from foodtail.data.corrections import DIGEST_PREFIX
    from foodtail.stages.suggestions import suggest_images

    suggestions = suggest_images(directory and directory.expanduser(), count)
    if suggestions.is_empty() and directory:
        raise FoodtailError(f"Every image in {directory} is already labeled or reviewed.")
    if suggestions.is_empty():
        raise FoodtailError(
            "The project has no unlabeled image left to review. Pass a directory, or set "
            "data.unlabelled in params.yaml and run `dvc repro`."
        )
    digest = (DIGEST_PREFIX + pl.col("digest")).alias("digest")  # as in corrections.csv
    sys.stdout.write(format_csv(suggestions.drop("top").with_columns(digest)))
