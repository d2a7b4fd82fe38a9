"""The `compare` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from foodtail.cli.project_commands import print_summaries
from foodtail.core.errors import FoodtailError


def run_compare(
    table: Annotated[
        str | None, typer.Argument(help="A paper's table, or a YAML file of rows.")
    ] = None,
    recipe: Annotated[
        list[str] | None, typer.Option("--recipe", "-r", help="A recipe to try.")
    ] = None,
    setting: Annotated[
        list[str] | None, typer.Option("--set", "-S", help="Values to try: phase2.k=0,1,3")
    ] = None,
    row: Annotated[list[str] | None, typer.Option(help="Run only this row of the table.")] = None,
    seeds: Annotated[str, typer.Option(help="The seeds, separated by commas.")] = "0,1,2",
    baseline: Annotated[
        str | None,
        typer.Option(help="The row that the others are compared with. The default is the first."),
    ] = None,
    shorten: Annotated[float, typer.Option(min=1, help="Divide all epoch counts by this.")] = 1,
    name: Annotated[
        str | None, typer.Option(help="The file name under reports/comparisons.")
    ] = None,
) -> None:
    """Run a grid of settings over seeds as DVC experiments. Finished runs are not repeated."""
    from foodtail.cli.compare.grid import Grid
    from foodtail.cli.compare.scheduler import run_experiments
    from foodtail.cli.compare.summary import check_baseline, validate_name, write_summary
    from foodtail.cli.upgrade import upgrade_project
    from foodtail.config import recipes

    if not (table or recipe or setting):
        print_summaries(recipes.TABLES.get_summaries())
        return
    name = validate_name(name or Path(table or "comparison").stem)
    upgrade_project()
    grid = Grid.parse(table, recipe or [], setting or [], row or [], seeds, shorten)
    runs = grid.build_runs()
    check_baseline(baseline, runs, name)
    results = run_experiments(runs)
    sys.stdout.write(write_summary(results, name, baseline))
    if failed := [result for result in results if result.error]:
        raise FoodtailError("\n".join(f"{r.run.title} failed: {r.error}" for r in failed))
