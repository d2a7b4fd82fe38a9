"""The `foodtail init` command."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from foodtail.core.console import log_message

LAYOUT_PANEL = "For an ambiguous layout"


def _create_layout_option(description: str) -> typer.models.OptionInfo:
    return typer.Option(help=description, rich_help_panel=LAYOUT_PANEL)


def run_init(
    directory: Annotated[Path, typer.Argument(help="The directory to create the project in.")],
    photos: Annotated[
        Path | None,
        typer.Option(
            help="The labeled images: a directory, an archive, an annotation file or "
            "hf://datasets/OWNER/NAME. Without it, the project uses the demo."
        ),
    ] = None,
    web: Annotated[
        Path | None,
        typer.Option(help="Labeled web images in the same forms, which are only trained on."),
    ] = None,
    unlabelled: Annotated[
        Path | None, typer.Option(help="A directory or archive of unlabeled images.")
    ] = None,
    classes: Annotated[
        Path | None,
        typer.Option(help="A CSV file of class details, or a file that names numeric labels."),
    ] = None,
    recipe: Annotated[
        str, typer.Option(help="The recipe to start from. `foodtail recipe` lists them.")
    ] = "fast",
    annotations: Annotated[
        list[str] | None,
        _create_layout_option(
            "An annotation file to read, as a glob pattern, or null for none. It can be repeated."
        ),
    ] = None,
    path_column: Annotated[
        str | None, _create_layout_option("The annotation column that identifies the image.")
    ] = None,
    label_column: Annotated[
        str | None, _create_layout_option("The annotation column that holds the class.")
    ] = None,
    split_column: Annotated[
        str | None,
        _create_layout_option("The annotation column that holds the split, or null for none."),
    ] = None,
    group: Annotated[
        str | None,
        _create_layout_option(
            "The annotation column whose images stay in one split together, or null for none."
        ),
    ] = None,
    class_level: Annotated[
        int | None,
        _create_layout_option(
            "The directory level that names the class: 1 is the outermost, -1 the innermost."
        ),
    ] = None,
    label_pattern: Annotated[
        str | None,
        _create_layout_option(
            "A regular expression whose first group extracts the class from each file name."
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        _create_layout_option(
            "A file or directory to leave out, as a glob pattern. It can be repeated."
        ),
    ] = None,
) -> None:
    """Create a project that is ready for `dvc repro`, and print how its images were read."""
    from foodtail.cli.init_project import create_project

    sources = {"photos": photos, "web": web, "unlabelled": unlabelled, "classes": classes}
    settings = {
        "annotations": annotations,
        "path_column": path_column,
        "label_column": label_column,
        "split_column": split_column,
        "group": group,
        "class_level": class_level,
        "label_pattern": label_pattern,
        "exclude": exclude,
    }
    create_project(
        directory,
        {key: path for key, path in sources.items() if path},
        recipe,
        {
            key: None if value in ("null", ["null"]) else value
            for key, value in settings.items()
            if value is not None
        },
    )
    if photos is None:
        log_message("Without --photos, it uses the demo. Set `data` in params.yaml to your images.")
    log_message(f"Next: cd {shlex.quote(str(directory))} && dvc repro")
