"""The `diff` command."""

import sys
from typing import Annotated, Literal

import typer

from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError

GATE_FAILED_STATUS = 3  # 1 is an error, and 2 is a usage error
SOURCE_HELP = "a git revision, a model directory, or workspace."


def run_diff(
    old: Annotated[str, typer.Argument(help=f"The baseline: {SOURCE_HELP}")] = "HEAD",
    new: Annotated[str, typer.Argument(help=f"The candidate: {SOURCE_HELP}")] = "workspace",
    output_format: Annotated[
        Literal["table", "json", "markdown"], typer.Option("--format", help="The output format.")
    ] = "table",
    metric: Annotated[
        Literal["balanced", "top1"],
        typer.Option(help="The metric that decides the verdict. balanced is mean per-class top-1."),
    ] = "balanced",
    min_gain: Annotated[
        float | None,
        typer.Option(
            help="Exit with 3 unless the whole interval is above this many points: 0 requires a "
            "better model, and -1 rules out a loss of one point."
        ),
    ] = None,
    rows: Annotated[int, typer.Option(min=0, help="The rows of each list, except in JSON.")] = 10,
    allow_unchecked: Annotated[
        bool,
        typer.Option(
            "--allow-unchecked", help="Accept a model that has no record of its training images."
        ),
    ] = False,
) -> None:
    """Compare two models on the same test images. The exit status is 3 if the new one is worse."""
    if min_gain is not None and not -100 <= min_gain <= 100:  # also refuses NaN
        raise typer.BadParameter(
            f"{min_gain} is not between -100 and 100.", param_hint="--min-gain"
        )
    if not (old and new):  # as from an unset shell variable; git would resolve it to HEAD
        raise typer.BadParameter("OLD and NEW must not be empty.")
    from foodtail.cli.diff_inputs import open_model, read_evaluation_data
    from foodtail.evaluation.comparison.compare_models import compare_models
    from foodtail.evaluation.comparison.output import format_comparison, format_points

    data = read_evaluation_data()
    with open_model(old) as old_model, open_model(new) as new_model:
        for model in (old_model, new_model):
            if model.training_record is None and not allow_unchecked:
                raise FoodtailError(
                    f"{model.name} has no record of its training images, so they cannot be left "
                    "out. If none of them is in today's test set, pass --allow-unchecked."
                )
        comparison = compare_models(old_model, new_model, data, metric)
    sys.stdout.write(format_comparison(comparison, output_format, rows))

    if comparison.verdict == "identical" and (old, new) == ("HEAD", "workspace"):
        log_message("The workspace's model is committed. Try `foodtail diff HEAD~1`.")
    low = comparison.get_deciding_difference().low
    if min_gain is not None and low <= min_gain / 100:
        log_message(
            f"The interval starts at {format_points(low)} points, which is not above "
            f"--min-gain {min_gain:g}."
        )
        raise typer.Exit(GATE_FAILED_STATUS)
    if min_gain is None and comparison.verdict == "worse":
        raise typer.Exit(GATE_FAILED_STATUS)
