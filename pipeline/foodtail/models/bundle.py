"""Bundling the files that make the final model's directory portable.

    pretrained/<revision>/   a frozen model, or just its image tower, as a checkpoint directory
    trained_on.safetensors   fingerprints of the training images

A model that reads captions, or uses BLIP-2, needs gigabytes of frozen models. Those from the Hub
are downloaded again at the same revision, and only those from local directories are copied.
"""

import filecmp
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import safetensors.torch

from foodtail.core.atomic_directory import replace_directory
from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory, write_json
from foodtail.encoders.checkpoint import FILE_PATTERNS, Checkpoint, fetch_pinned_checkpoint
from foodtail.encoders.siglip import read_weights
from foodtail.encoders.spec import InputSpec, PretrainedSpec, is_siglip
from foodtail.models import training_record
from foodtail.models.model_config import ModelConfig

PRETRAINED_DIRECTORY = "pretrained"


def copy_pretrained_models(inputs: InputSpec, encoder: Checkpoint, output_directory: Path) -> None:
    """Copy the frozen models into the features stage's output, which later stages read."""
    if inputs.captioner:
        _copy_if_local(inputs.captioner, output_directory)
        _copy_if_local(inputs.caption_encoder, output_directory)
    if inputs.backbone:
        return
    if is_siglip(encoder) and not inputs.captioner:
        _copy_image_tower(encoder, output_directory)
    else:
        _copy_if_local(inputs.encoder, output_directory)


def _copy_image_tower(checkpoint: Checkpoint, output_directory: Path) -> None:
    checkpoint_directory = output_directory / PRETRAINED_DIRECTORY / checkpoint.revision
    write_json(checkpoint_directory / "config.json", checkpoint.config)
    write_json(checkpoint_directory / "preprocessor_config.json", checkpoint.preprocessing)
    weights = read_weights(checkpoint, "vision_model.")
    try:
        safetensors.torch.save_file(
            weights, checkpoint_directory / "model.safetensors", {"format": "pt"}
        )
    except safetensors.SafetensorError as error:
        raise FoodtailError(f"Cannot write to {checkpoint_directory}: {error}") from error
    shutil.copymode(
        checkpoint_directory / "config.json", checkpoint_directory / "model.safetensors"
    )  # created as 0600


def _copy_if_local(model: PretrainedSpec | None, output_directory: Path) -> None:
    if model and (source := Path(model.name)).is_absolute() and source.is_dir():
        for pattern in (*FILE_PATTERNS, "1_Pooling/*.json"):
            for file in source.glob(pattern):
                destination = (
                    output_directory
                    / PRETRAINED_DIRECTORY
                    / model.revision
                    / file.relative_to(source)
                )
                shutil.copyfile(file, create_parent_directory(destination))


def assemble_bundle(
    classifier_directory: Path,
    encoder_directory: Path,
    output_directory: Path,
    *,
    before_swap: Callable[[Path], None] = lambda _: None,
) -> None:
    """Atomically replace `output_directory` with the classifier and the files that it needs.

    `before_swap` receives the complete new directory, and may add files to it.
    """
    config = ModelConfig.read(classifier_directory)
    inputs = config.inputs
    required_models: list[PretrainedSpec | None] = [None if inputs.backbone else inputs.encoder]
    if config.predicts_with_captions:
        required_models += [inputs.captioner, inputs.caption_encoder]
    sources = {Path(file.name): file for file in classifier_directory.iterdir()}
    sources[Path(training_record.FILE_NAME)] = encoder_directory / training_record.FILE_NAME
    for model in filter(None, required_models):
        for file in (encoder_directory / PRETRAINED_DIRECTORY / model.revision).rglob("*.*"):
            sources[file.relative_to(encoder_directory)] = file
    with replace_directory(output_directory) as new_directory:
        for name, source in sources.items():
            _copy_file(
                source,
                create_parent_directory(new_directory / name),
                previous=output_directory / name,
            )
        before_swap(new_directory)


def _copy_file(source: Path, destination: Path, *, previous: Path) -> None:
    """Link to the `previous` copy if it is identical, so that DVC does not hash it again."""
    with suppress(OSError):
        filecmp.clear_cache()
        if filecmp.cmp(source, previous, shallow=False):
            destination.hardlink_to(previous.resolve())
            return
    shutil.copyfile(source, destination)


def open_pretrained_checkpoint(model_directory: Path, model: PretrainedSpec) -> Checkpoint:
    """Return the bundled copy of `model`, or else fetch it at its pinned revision."""
    if (bundled_directory := model_directory / PRETRAINED_DIRECTORY / model.revision).is_dir():
        return Checkpoint(str(bundled_directory), model.revision, bundled_directory)
    return fetch_pinned_checkpoint(model.name, model.revision)
