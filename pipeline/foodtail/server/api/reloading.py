"""Hot reloading: the served model follows its directory, unless the new content is damaged."""

import gc
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.core.files import create_parent_directory
from foodtail.inference.prediction import Postprocessor
from foodtail.inference.predictor import Predictor
from foodtail.inference.prior import Prior, load_prior
from foodtail.models.bundle import PRETRAINED_DIRECTORY
from foodtail.models.provenance import Provenance, verify_provenance
from foodtail.server.api.metrics import ServerMetrics
from foodtail.server.api.settings import ServerSettings

MODEL_FILE_PATTERNS = ("*.json", "*.safetensors", f"{PRETRAINED_DIRECTORY}/**/*")

type Signature = dict[Path, tuple[int, int, int, int]]  # by path in the model's directory


class LoadedModel(NamedTuple):
    predictor: Predictor
    provenance: Provenance


class ModelReloader:
    """Holds the current model. A request keeps the one that it started with."""

    def __init__(self, settings: ServerSettings, metrics: ServerMetrics) -> None:
        self._settings, self._metrics = settings, metrics
        self.default_prior: Prior = load_prior(settings.prior)
        self.reload_error: str | None = None
        self._checked_signature = self._previous_signature = self._read_signature()
        self._set_model(self._load_model(self._checked_signature))

    @contextmanager
    def watch_directory(self) -> Iterator[None]:
        def poll_until_stopped() -> None:
            while not stop_event.wait(self._settings.poll_interval):
                self.poll_directory()

        stop_event = threading.Event()
        thread = threading.Thread(target=poll_until_stopped, name="reloading")
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    def poll_directory(self) -> None:
        """Reload if the files have changed, and are the same as at the previous poll."""
        signature = self._read_signature()
        is_stable, self._previous_signature = signature == self._previous_signature, signature
        if not is_stable or signature == self._checked_signature:
            return
        self._checked_signature = signature
        try:
            if verify_provenance(self._settings.model_directory) != self.model.provenance:
                gc.collect()  # an earlier model's reference cycles
                self._set_model(self._load_model(signature))
                self._metrics.reloads.labels("success").inc()
                log_message(f"Switched to model {self.model.provenance.id}.")
            self.reload_error = None
        except Exception as error:  # damaged files raise almost any type
            self.reload_error = str(error) or type(error).__name__
            self._metrics.reloads.labels("failure").inc()
            log_message(f"Keeping model {self.model.provenance.id}. {self.reload_error}")

    def _set_model(self, model: LoadedModel) -> None:
        self.model = model
        self._metrics.model.info({"id": model.provenance.id})

    def _load_model(self, signature: Signature) -> LoadedModel:
        """Load a private copy: weights are memory-mapped, so overwriting them would corrupt it."""
        settings, directory = self._settings, self._settings.model_directory
        with TemporaryDirectory(prefix="foodtail-", ignore_cleanup_errors=True) as copy_name:
            for path in signature:
                shutil.copyfile(directory / path, create_parent_directory(copy_name / path))
            if self._read_signature() != signature:
                raise FoodtailError(f"The model in {directory} changed while it was being read.")
            try:
                provenance = verify_provenance(Path(copy_name))
                predictor = Predictor(Path(copy_name), settings.caption_file)
                predictor.network.warm_up()
            except FoodtailError as error:
                raise FoodtailError(str(error).replace(copy_name, str(directory))) from error
        # This raises if the default options do not suit the model.
        Postprocessor(predictor.classifier.config, 1, self.default_prior, settings.accept_fraction)
        return LoadedModel(predictor, provenance)

    def _read_signature(self) -> Signature:
        directory, signature = self._settings.model_directory, {}
        for pattern in MODEL_FILE_PATTERNS:
            for file in filter(Path.is_file, directory.glob(pattern, recurse_symlinks=True)):
                with suppress(OSError):  # deleted since it was listed
                    status = file.stat()
                    # The ctime detects an edit that preserves both the size and the mtime.
                    key = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
                    signature[file.relative_to(directory)] = key
        return signature
