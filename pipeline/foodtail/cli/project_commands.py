"""The commands that configure, compare and maintain a project."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError, explain_missing_inputs
from foodtail.stages import paths


def print_summaries(summaries: dict[str, str]) -> None:
    for name, summary in summaries.items():
        print(f"{name:{max(map(len, summaries))}}  {summary}")


def run_upgrade() -> None:
    """Migrate params.yaml and dvc.yaml to the current formats, keeping your edits."""
    from foodtail.cli.upgrade import upgrade_project

    if not upgrade_project():
        log_message("params.yaml and dvc.yaml have the current formats.")


def run_recipe(
    name: Annotated[str | None, typer.Argument(help="The recipe to apply.")] = None,
) -> None:
    """Write a recipe's settings into params.yaml, or list the recipes."""
    from foodtail.config import recipes

    if name is None:
        print_summaries(recipes.RECIPES.get_summaries())
        return
    recipes.apply_recipe(name, paths.PARAMS)
    log_message(f"params.yaml now has the {name} recipe. `dvc params diff` shows what changed.")


def run_dataset(
    name: Annotated[str | None, typer.Argument(help="The benchmark to apply.")] = None,
    photos: Annotated[str | None, typer.Option(help="A local copy, instead of a download.")] = None,
    web: Annotated[str | None, typer.Option(help="The web images: UPMC's archive.")] = None,
) -> None:
    """Write a published benchmark and its split into params.yaml, or list the benchmarks."""
    from foodtail.config import recipes
    from foodtail.config.params_file import update_params_file

    if name is None:
        print_summaries(recipes.BENCHMARKS.get_summaries())
        return
    source_paths = {key: value for key, value in (("photos", photos), ("web", web)) if value}
    settings = recipes.BENCHMARKS.read(name)
    update_params_file(paths.PARAMS, settings | {"data": settings["data"] | source_paths})
    log_message(f"params.yaml now has {name}. `dvc params diff` shows what changed.")


def run_figures() -> None:
    """Draw the papers' figures for the current model: mixes, t-SNE and the group grid."""
    from foodtail.config.params_file import load_params
    from foodtail.evaluation.paper_figures.selection import draw_figures
    from foodtail.models.classifier import Classifier
    from foodtail.stages.feature_files import read_dataset

    with explain_missing_inputs():
        params = load_params(paths.PARAMS)
        model, teacher = Classifier.load(paths.FINAL), Classifier.load(paths.PHASE1)
        train, test = (read_dataset(split, model.config) for split in ("train", "test"))
        files = draw_figures(model, teacher, train, test, params, paths.REPORTS / "paper_figures")
    print(*files, sep="\n")


def run_store(
    projects: Annotated[
        list[Path] | None, typer.Argument(help="With --prune, the projects whose images are kept.")
    ] = None,
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete the entries of removed images.")
    ] = False,
    unused: Annotated[
        float | None, typer.Option(min=0, help="Delete cache files unused for this many days.")
    ] = None,
) -> None:
    """List or prune the per-image cache of captions, embeddings and other results."""
    from foodtail.core import cache_maintenance

    if projects and not prune:
        raise FoodtailError("The PROJECTS argument requires --prune.")
    initial_size = cache_maintenance.get_cache_size()
    if prune:
        cache_maintenance.prune_unlisted_images(projects or [], paths.MANIFEST)
    if unused is not None:
        cache_maintenance.delete_unused_files(unused)
    sys.stdout.write(cache_maintenance.format_cache_listing())
    if prune or unused is not None:
        log_message(f"Freed {(initial_size - cache_maintenance.get_cache_size()) / 1e6:.1f} MB.")


def run_join(machine: Annotated[int, typer.Argument(help="This machine's index, from 1.")]) -> None:
    """Join the distributed stages that machine 0 runs, until interrupted."""
    from foodtail.stages import launcher

    launcher.join_cluster(machine)
