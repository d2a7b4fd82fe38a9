"""The entry point and the stage commands. Slow modules are imported inside each command."""

import atexit
import gc
import json
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from foodtail import load
from foodtail.cli import project_commands
from foodtail.cli.compare_command import run_compare
from foodtail.cli.diff_command import run_diff
from foodtail.cli.export_command import run_export
from foodtail.cli.inference_commands import (
    CaptionsOption,
    ModelOption,
    PriorOption,
    run_predict,
)
from foodtail.cli.init_command import run_init
from foodtail.cli.review_command import run_review
from foodtail.cli.serve_command import run_serve
from foodtail.cli.suggest_command import run_suggest
from foodtail.core.allocator import retain_freed_memory
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths

STAGES = {
    "download": "List the images, and fetch data and pretrained models.",
    "split": "Select the test set and the long-tailed training set.",
    "caption": "Write a title and an ingredient list for each image.",
    "features": "Run the pretrained models over images, class names and captions.",
    "audit": "Find label errors, off-topic images and duplicates.",
    "phase1": "Train on every image of the training set.",
    "phase2": "Train on the rebalanced set: herding, distillation and CutMix.",
    "package": "Assemble the final model, and replace the previous one atomically.",
    "evaluate": "Write the metrics and the report, or evaluate a saved model on new images.",
}

app = typer.Typer(
    help="Train a food classifier from long-tailed images. `dvc repro` runs the stages in order.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"foodtail {version('foodtail')}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def _run_stage(name: str) -> None:
    from foodtail.cli.upgrade import upgrade_before_repro
    from foodtail.stages.launcher import run_stage

    if name == "download":
        upgrade_before_repro()
    run_stage(name)


def _register_stage(name: str) -> None:
    app.command(name, help=STAGES[name], rich_help_panel="Stages")(lambda: _run_stage(name))


for _name in list(STAGES)[:-1]:
    _register_stage(_name)


@app.command("evaluate", help=STAGES["evaluate"], rich_help_panel="Stages")
def run_evaluate(
    photos: Annotated[Path | None, typer.Option(help="New labelled images to evaluate on.")] = None,
    model: ModelOption = paths.FINAL,
    prior: PriorOption = None,
    captions: CaptionsOption = None,
    include_training: Annotated[
        bool, typer.Option("--all", help="Include training images and their near duplicates.")
    ] = False,
) -> None:
    if photos is None:
        if model != paths.FINAL or prior or captions or include_training:
            raise FoodtailError("--model, --prior, --captions and --all require --photos.")
        _run_stage("evaluate")
        return
    from foodtail.evaluation.evaluate_model import evaluate_model

    metrics = evaluate_model(load(model, captions), photos.expanduser(), prior, include_training)
    print(json.dumps(metrics, indent=2))


app.command("init")(run_init)
app.command("upgrade")(project_commands.run_upgrade)
app.command("recipe")(project_commands.run_recipe)
app.command("dataset")(project_commands.run_dataset)
app.command("compare")(run_compare)
app.command("figures")(project_commands.run_figures)
app.command("store")(project_commands.run_store)
app.command("join")(project_commands.run_join)
app.command("predict", rich_help_panel="Using a model")(run_predict)
app.command("export", rich_help_panel="Using a model")(run_export)
app.command("serve", rich_help_panel="Using a model")(run_serve)
app.command("diff", rich_help_panel="Improving a model")(run_diff)
app.command("review", rich_help_panel="Improving a model")(run_review)
app.command("suggest", rich_help_panel="Improving a model")(run_suggest)


def main() -> None:
    # torch and transformers create millions of long-lived objects. Collecting them during import,
    # and again during interpreter finalization, would cost every command seconds. The exit handler
    # is registered before theirs, so it runs after them.
    gc.set_threshold(200_000)
    retain_freed_memory()
    exit_status = 1
    atexit.register(lambda: os._exit(exit_status))
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        try:
            app()
        finally:
            sys.stdout.flush()
    except SystemExit as request:
        exit_status = int(request.code or 0)
    except (FoodtailError, OSError) as error:
        log_message(f"Error: {error}")
    sys.stderr.flush()
    sys.exit(exit_status)
