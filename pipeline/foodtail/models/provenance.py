"""provenance.json: a saved model's id, and the record of how it was trained and how it scored.

The id is computed from the model's files on every read, so it cannot go stale. The stored id only
ties the record to the files that it describes.
"""

import hashlib
import json
from pathlib import Path, PureWindowsPath
from typing import Any, Literal

from pydantic import BaseModel, JsonValue

from foodtail.core.console import log_message
from foodtail.core.digests import hash_file
from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_text
from foodtail.models.model_config import ModelConfig, convert_load_errors

FILE_NAME = "provenance.json"
PROVENANCE_FORMAT = 1
SHORT_DIGEST_LENGTH = 16  # hexadecimal digits
SAMPLE_BLOCK_COUNT, SAMPLE_BLOCK_BYTES = 256, 4096


class EncoderIdentity(BaseModel):
    name: str  # a Hub repository, or the last component of a local directory's path
    revision: str


class Provenance(BaseModel):
    """The field names are the stored keys. A field is None if the model has no record of it."""

    format: Literal[1] = 1
    id: str
    recipe: str | None = None  # the built-in recipe that is nearest to the training params
    recipe_overrides: dict[str, JsonValue] | None = None  # the params that differ, by dotted key
    params: dict[str, JsonValue] | None = None  # the seed and the recipe's sections, by dotted key
    encoder: EncoderIdentity
    data_digest: str | None = None  # of all but the test images, and their labels
    class_counts: dict[str, int]  # target-domain training images
    test_digest: str | None = None  # of the test images and their labels
    test_metrics: dict[str, float] | None = None
    checksums: dict[str, str] | None = None  # SHA-256 of each file under pretrained/, by path


def write_provenance(model_directory: Path, **recorded_fields: Any) -> None:
    """Write provenance.json into `model_directory`, whose other files must be complete."""
    record = Provenance.model_validate(dict(_derive_provenance(model_directory)) | recorded_fields)
    write_text(model_directory / FILE_NAME, record.model_dump_json(indent=2) + "\n")


def read_provenance(model_directory: Path) -> Provenance:
    """Return the model's id and record. A record of other weights is dropped with a warning."""
    derived, recorded = _read_derived_and_recorded(model_directory)
    if recorded.id != derived.id:
        log_message(
            f"The model in {model_directory} was modified after it was packaged: its id is "
            f"{derived.id}, not {recorded.id}. Its recorded recipe, data digest and test metrics "
            "are ignored."
        )
        return derived
    return recorded


def verify_provenance(model_directory: Path) -> Provenance:
    """Return the model's record, or raise FoodtailError if its files do not match it.

    Unlike `read_provenance`, this reads the bundled pretrained models whole.
    """
    derived, recorded = _read_derived_and_recorded(model_directory)
    prefix = f"The model in {model_directory} is damaged or was modified"
    if recorded.id != derived.id:
        raise FoodtailError(
            f"{prefix}: its id is {derived.id}, but {FILE_NAME} has {recorded.id}. "
            f"Copy the model again, or delete {FILE_NAME} if you edited the model."
        )
    for name, expected in (recorded.checksums or {}).items():
        if not (file := model_directory / name).is_file() or hash_file(file).hex() != expected:
            raise FoodtailError(
                f"{prefix}: {name} does not match its checksum in {FILE_NAME}. "
                "Copy the model again."
            )
    return recorded


def _read_derived_and_recorded(model_directory: Path) -> tuple[Provenance, Provenance]:
    """Return both from one version of the directory. They are equal if there is no record."""
    with convert_load_errors(model_directory):
        inode = model_directory.stat().st_ino
        derived, recorded = _derive_provenance(model_directory), _read_record(model_directory)
        if model_directory.stat().st_ino != inode:
            return _read_derived_and_recorded(model_directory)  # replaced between the reads
    return derived, recorded or derived


def _derive_provenance(model_directory: Path) -> Provenance:
    """Return the fields that follow from the model's files, without reading provenance.json."""
    config = ModelConfig.read(model_directory)
    encoder = config.inputs.encoder
    return Provenance(
        id=_compute_model_id(model_directory),
        encoder=EncoderIdentity(name=strip_directories(encoder.name), revision=encoder.revision),
        class_counts=dict(zip(config.inputs.classes, config.train_counts, strict=True)),
    )


def strip_directories(name: str) -> str:
    """Return the last component of a POSIX or Windows path, but a Hub name unchanged."""
    path = PureWindowsPath(name)
    return path.name if path.root or name.startswith(("~", "..")) else name


def compute_short_digest(content: object) -> str:
    """Return the truncated SHA-256 of `content` as JSON with sorted keys."""
    canonical_json = json.dumps(content, sort_keys=True).encode()
    return hashlib.sha256(canonical_json).hexdigest()[:SHORT_DIGEST_LENGTH]


def _compute_model_id(model_directory: Path) -> str:
    # The stored JSON, because ModelConfig's defaults change between releases.
    config = json.loads((model_directory / "model.json").read_bytes())
    for key in ("encoder", "captioner", "caption_encoder"):
        if pretrained_model := config["inputs"].get(key):
            del pretrained_model["name"]  # it may be a local path; the revision identifies it
    frozen_weights = {
        file.relative_to(model_directory).as_posix(): _hash_sampled_blocks(file)
        for file in model_directory.glob("pretrained/*/[!.]*.safetensors")
    }
    weights_digest = hash_file(model_directory / "weights.safetensors").hex()
    return compute_short_digest([config, weights_digest, frozen_weights])


def _hash_sampled_blocks(file: Path) -> str:
    """Hash the size of `file` and evenly spaced blocks of it.

    A frozen model's revision already identifies its weights. This detects a replaced copy
    without reading hundreds of megabytes on every load.
    """
    size = file.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with file.open("rb", buffering=0) as stream:
        for offset in range(0, size, max(SAMPLE_BLOCK_BYTES, size // SAMPLE_BLOCK_COUNT)):
            stream.seek(offset)
            digest.update(stream.read(SAMPLE_BLOCK_BYTES))
    return digest.hexdigest()


def _read_record(model_directory: Path) -> Provenance | None:
    if not (file := model_directory / FILE_NAME).exists():
        return None
    try:
        content = json.loads(file.read_bytes())
        if content["format"] > PROVENANCE_FORMAT:
            raise FoodtailError(
                f"{file} is from a newer foodtail: its format is {content['format']}, "
                f"above {PROVENANCE_FORMAT}. Upgrade foodtail to load it."
            )
        return Provenance.model_validate(content)
    except (ValueError, KeyError, TypeError) as error:
        raise FoodtailError(f"{file} is damaged: {error}. Copy the model again.") from error
