"""Locate a pretrained model, on the Hugging Face Hub or in a directory, and its revision."""

import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foodtail.core.console import format_truncated_list
from foodtail.core.digests import compute_file_digests, hash_file
from foodtail.core.errors import FoodtailError
from foodtail.core.locations import resolve_path
from foodtail.encoders.hub import download_snapshot, find_cached_snapshot

# Weights are read from safetensors only, so loading a model never unpickles anything.
FILE_PATTERNS = ["*.json", "*.safetensors", "*.txt", "*.model", "*.jinja"]
SHARD_INDEX = "model.safetensors.index.json"


@dataclass(frozen=True)
class Checkpoint:
    name: str  # a Hub repository, or a directory's absolute path
    revision: str  # the Hub commit, or a hash of the directory's files
    directory: Path

    @property
    def identity(self) -> dict[str, Any]:
        return {"name": self.name, "revision": self.revision}

    @property
    def architecture(self) -> str:
        return (self.config.get("architectures") or [self.config.get("model_type", "")])[0]

    @property
    def config(self) -> dict[str, Any]:
        return self._read_json("config.json")

    @property
    def is_timm(self) -> bool:
        return "pretrained_cfg" in self.config

    @property
    def accepts_text(self) -> bool:
        return bool(self.config.keys() & {"vocab_size", "text_config"})

    @property
    def accepts_images(self) -> bool:
        return "vision_config" in self.config or not self.accepts_text

    @property
    def preprocessing(self) -> dict[str, Any]:
        """The image processor's config, or an empty one if there is none."""
        if self.has_file("preprocessor_config.json"):
            return self._read_json("preprocessor_config.json")
        if self.has_file("processor_config.json"):
            return self._read_json("processor_config.json").get("image_processor", {})
        return {}

    @property
    def pad_token(self) -> str:
        token = self._read_json("tokenizer_config.json")["pad_token"]
        return token["content"] if isinstance(token, dict) else token

    def has_file(self, *patterns: str) -> bool:
        """Return whether a file matches any of the glob `patterns`. A dangling link does not."""
        return any(file.is_file() for pattern in patterns for file in self.directory.glob(pattern))

    def find_missing_files(self) -> Iterator[str]:
        """Yield a name for each file that loading needs and the directory lacks."""
        if not self.has_file("config.json"):
            yield "config.json"
            return
        yield from self._find_missing_weights()
        if self.accepts_images and not self.is_timm and not self.preprocessing:
            yield "preprocessor_config.json"
        if self.accepts_text and not self.has_file("tokenizer.json", "vocab.*", "*.model"):
            yield "tokenizer"
        required = []
        if self.config.get("model_type") == "siglip":
            required += ["tokenizer.json", "tokenizer_config.json"]
        elif self.has_file("vocab.json") and not self.has_file("tokenizer.json", "*.model"):
            required.append("merges.txt")
        if self.has_file("modules.json"):  # sentence-transformers
            required += [
                f"{module['path']}/config.json"
                for module in self._read_json("modules.json")
                if module["type"].endswith(".Pooling")
            ]
        yield from (name for name in required if not (self.directory / name).is_file())

    def _find_missing_weights(self) -> Iterator[str]:
        if self.has_file("model.safetensors"):  # transformers prefers it to any shards
            return
        if self.has_file(SHARD_INDEX):
            shards = sorted(set(self._read_json(SHARD_INDEX).get("weight_map", {}).values()))
            yield from (shard for shard in shards if not (self.directory / shard).is_file())
        elif self.has_file("model-*-of-*.safetensors"):
            yield SHARD_INDEX
        elif not self.has_file("*.safetensors"):
            yield "safetensors weights"

    def require_file(self, name: str) -> Path:
        if not (self.directory / name).is_file():
            raise FoodtailError(f"The model {self.name} has no {name}.")
        return self.directory / name

    def _read_json(self, name: str) -> Any:
        try:
            return json.loads(self.require_file(name).read_bytes())
        except ValueError as error:
            raise FoodtailError(f"{self.directory / name} is not valid JSON: {error}.") from error


def fetch_checkpoint(name: str) -> Checkpoint:
    """Resolve `name`: a directory, `owner/model` or `owner/model@revision`.

    A model in the Hub cache is used without a request, so a result does not change when its
    publisher pushes an update.
    """
    directory = resolve_path(name)
    if directory.is_dir():
        return _open_directory(directory, compute_file_digests)
    repository, _, revision = name.partition("@")
    directory = _fetch_snapshot(repository, revision or None)
    return Checkpoint(repository, directory.name, directory)


def fetch_pinned_checkpoint(name: str, revision: str) -> Checkpoint:
    """Return the checkpoint at exactly `revision`, without using a project or its cache."""
    if not Path(name).is_absolute():
        return Checkpoint(name, revision, _fetch_snapshot(name, revision))
    checkpoint = _open_directory(
        Path(name), lambda files: [hash_file(file).hex() for file in files]
    )
    if checkpoint.revision != revision:
        raise FoodtailError(f"The model in {name} has changed since this classifier was trained.")
    return checkpoint


def fetch_file(key: str, name: str) -> Checkpoint:
    """Wrap a user's file as a checkpoint. `key` is the params.yaml key that names it."""
    file = resolve_path(name)
    if not file.is_file():
        raise FoodtailError(f"params.yaml: {key} names {file}, which does not exist.")
    return Checkpoint(str(file), compute_file_digests([str(file)])[0], file.parent)


def _open_directory(directory: Path, hash_files: Callable[[list[str]], list[str]]) -> Checkpoint:
    remedy = "Copy or download the whole model into that directory."
    _require_files(str(directory), directory, remedy)
    files = sorted(
        str(file) for pattern in FILE_PATTERNS for file in directory.glob(pattern) if file.is_file()
    )
    revision = hashlib.sha256("".join(hash_files(files)).encode()).hexdigest()
    return Checkpoint(str(directory), revision, directory)


def _fetch_snapshot(repository: str, revision: str | None) -> Path:
    """Return the snapshot's directory. A partial one is completed at its cached commit."""
    directory, is_partial = find_cached_snapshot(repository, revision, FILE_PATTERNS)
    is_loadable = False
    if directory:
        cached = Checkpoint(repository, directory.name, directory)
        revision, is_loadable = cached.revision, not any(cached.find_missing_files())
        if is_loadable and not is_partial and not _may_lack_optional_files(cached):
            return directory
    try:
        directory = download_snapshot(repository, revision, FILE_PATTERNS)
    except FoodtailError:
        if directory is None or is_partial or not is_loadable:
            raise
    remedy = "If its Hub repository has the missing files, check the connection and run again."
    _require_files(repository, directory, remedy)
    return directory


def _may_lack_optional_files(checkpoint: Checkpoint) -> bool:
    """Return whether tokenizer_config.json is absent. It is optional, but sets the pad token."""
    return checkpoint.accepts_text and not checkpoint.has_file("tokenizer_config.json")


def _require_files(name: str, directory: Path, remedy: str) -> None:
    if missing := list(Checkpoint(name, "", directory).find_missing_files()):
        raise FoodtailError(f"The model {name} has no {format_truncated_list(missing)}. {remedy}")
