"""The commands that use a saved model."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from foodtail import load
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths

if TYPE_CHECKING:
    from foodtail.inference.prediction import Prediction

ModelOption = Annotated[Path, typer.Option(help="The directory of a saved model.")]
CaptionsOption = Annotated[Path | None, typer.Option(help="A Parquet file of your own captions.")]
PriorOption = Annotated[
    str | None,
    typer.Option(help="The class prior: balanced, training, or a CSV of frequencies."),
]
AcceptFractionOption = Annotated[
    float | None,
    typer.Option(
        help='The fraction of images of known classes to accept, such as 0.99. The rest are "not '
        'sure".'
    ),
]


def run_predict(
    photos: Annotated[list[Path], typer.Argument(help="Image files or directories.")],
    model: ModelOption = paths.FINAL,
    output_format: Annotated[
        Literal["table", "csv", "json"], typer.Option("--format", help="The output format.")
    ] = "table",
    top: Annotated[int, typer.Option(min=1, help="The number of classes per image.")] = 1,
    prior: PriorOption = None,
    accept_fraction: AcceptFractionOption = None,
    captions: CaptionsOption = None,
) -> None:
    """Classify each image. An unreadable file is reported, and the exit status is 1."""
    from foodtail.inference import output
    from foodtail.inference.inputs import iterate_sources

    predictor = load(model, captions)
    predictions = predictor.iterate_predictions(photos, top, prior, accept_fraction=accept_fraction)
    if next(iterate_sources(photos), None) is None:
        raise FoodtailError("Those directories contain no images.")
    image_count = error_count = 0

    def report_errors() -> Iterator[Prediction]:
        nonlocal image_count, error_count
        for prediction in predictions:
            image_count += 1
            if prediction.error:
                error_count += 1
                log_message(f"{prediction.path}: {prediction.error}.")
            yield prediction

    if output_format == "json":
        chunks = output.format_json_chunks(report_errors(), predictor.provenance.id)
    elif output_format == "csv":
        chunks = output.format_csv_chunks(report_errors())
    else:
        chunks = output.format_table_chunks(report_errors())
    for chunk in chunks:
        print(chunk, end="", flush=True)
    if error_count:
        raise FoodtailError(f"{error_count} of {image_count} images could not be read.")
