"""The `export` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from foodtail.cli.inference_commands import ModelOption, PriorOption
from foodtail.core.console import log_message
from foodtail.stages import paths


def run_export(
    file: Annotated[Path, typer.Argument(help="The output file.")] = Path("model.onnx"),
    model: ModelOption = paths.FINAL,
    prior: PriorOption = None,
    precision: Annotated[
        Literal["float32", "int8", "int4"], typer.Option(help="The precision of the weights.")
    ] = "float32",
    images: Annotated[
        Path | None,
        typer.Option(
            help="A directory of images to calibrate and verify on, if not the project's."
        ),
    ] = None,
) -> None:
    """Write a model as one ONNX file, with its labels and preprocessing, and verify it."""
    from foodtail.inference.export import export_onnx
    from foodtail.inference.export.images import ImageFiles
    from foodtail.models.model_config import ModelConfig
    from foodtail.stages.export_images import list_project_images

    model_directory, output_file = model.expanduser(), file.expanduser()
    if images:
        image_files = ImageFiles.from_directory(images.expanduser())
    else:
        image_files = list_project_images(ModelConfig.read(model_directory).inputs.classes)
    agreement = export_onnx(
        model_directory, output_file, prior, precision=precision, image_files=image_files
    )
    log_message(f"Wrote {file}: {precision}, {output_file.stat().st_size / 1e6:.1f} MB.")
    log_message(agreement.format_summary())
    if agreement.is_synthetic and precision != "float32":
        log_message("To measure agreement on real images, pass a directory of them with --images.")
