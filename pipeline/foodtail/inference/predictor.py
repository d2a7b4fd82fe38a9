"""The Python API of a saved model: predictions and embeddings, streamed in batches."""

import sys
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import starmap
from pathlib import Path

import numpy as np
from PIL import Image
from torch import Tensor

from foodtail.config.section import Precision
from foodtail.core.console import show_progress
from foodtail.core.errors import FoodtailError
from foodtail.core.parallel import map_with_prefetch
from foodtail.data.decode import UnreadableImageError
from foodtail.data.readers.class_list import get_class_details
from foodtail.encoders.adaptive_batch import AdaptiveBatchRunner
from foodtail.inference.inputs import ImageInputs, ImageSource, count_images, iterate_sources
from foodtail.inference.network import ImageOutput, InferenceNetwork
from foodtail.inference.prediction import Postprocessor, Prediction
from foodtail.inference.prior import Prior
from foodtail.models.provenance import Provenance, read_provenance

BATCH_SIZE = 8
MIN_PROGRESS_COUNT = 20  # fewer images get no progress bar


class Predictor:
    def __init__(
        self,
        model_directory: Path,
        caption_file: Path | None = None,
        precision: Precision | None = None,
    ) -> None:
        self.network = network = InferenceNetwork(model_directory, caption_file, precision)
        self.model_directory, self.classifier = network.model_directory, network.classifier
        self.encoder, self.preprocessing = network.encoder, network.preprocessing
        inputs = self.classifier.config.inputs
        self.classes = inputs.classes
        self.details = {label: get_class_details(inputs.details, label) for label in self.classes}
        self.compute_outputs = AdaptiveBatchRunner(network.compute_outputs)
        self._compute_embeddings = AdaptiveBatchRunner(network.compute_embeddings)

    @cached_property
    def provenance(self) -> Provenance:
        """The model's id, and the record of its training and its test metrics."""
        return read_provenance(self.model_directory)

    def predict(
        self,
        photos: ImageInputs,
        top: int = 5,
        prior: Prior = None,
        *,
        accept_fraction: float | None = None,
        progress: bool = True,
    ) -> list[Prediction]:
        """Return one prediction per image, in order.

        `photos` is one or many of: a file, a directory, bytes, a binary file object, a PIL image
        or an array. `prior` is "balanced", "training", or class frequencies as a mapping or a CSV
        file. `accept_fraction` is the fraction of in-distribution images for which `sure` is true.
        `progress` shows a progress bar for many images, if stderr is a terminal.
        """
        return list(
            self.iterate_predictions(
                photos, top, prior, accept_fraction=accept_fraction, progress=progress
            )
        )

    def iterate_predictions(
        self,
        photos: ImageInputs,
        top: int = 5,
        prior: Prior = None,
        *,
        accept_fraction: float | None = None,
        progress: bool = True,
    ) -> Iterator[Prediction]:
        """Yield the results of `predict` as each batch finishes, in constant memory."""
        postprocessor = Postprocessor(self.classifier.config, top, prior, accept_fraction)
        predictions = starmap(postprocessor.create_prediction, self.iterate_outputs(photos))
        return _track_progress(predictions, photos, "Predicting") if progress else predictions

    def embed(self, photos: ImageInputs, *, progress: bool = True) -> np.ndarray:
        """Return unit embeddings, float32 [N, D]. An unreadable image raises FoodtailError."""
        results = _map_images(photos, self.preprocessing.load_pixels, self._compute_embeddings)
        rows: list[np.ndarray] = []
        for path, result in _track_progress(results, photos, "Embedding") if progress else results:
            if isinstance(result, str):
                name = path or f"the image at index {len(rows)}"
                raise FoodtailError(f"Cannot embed {name}: {result}.")
            rows.append(result.numpy())
        if not rows:  # only a forward pass gives D for every head
            return self.embed(Image.new("RGB", (1, 1)), progress=False)[:0]
        return np.stack(rows)

    def iterate_outputs(
        self, images: ImageInputs
    ) -> Iterator[tuple[str | None, ImageOutput | str]]:
        """Yield each image's path, with its logits, embedding and confidence, or an error."""
        return _map_images(images, self.network.preprocess_image, self.compute_outputs)

    def iterate_logits(self, images: ImageInputs) -> Iterator[tuple[str | None, Tensor | str]]:
        """Yield each image's path, with its logits [C] or an error message."""
        for path, output in self.iterate_outputs(images):
            yield path, output if isinstance(output, str) else output.logits


def _map_images[Input, Output](
    images: ImageInputs,
    preprocess: Callable[[bytes | Image.Image], Input],
    run_batch: Callable[[list[Input]], list[Output]],
) -> Iterator[tuple[str | None, Output | str]]:
    """Yield each image's path, with its output or an error message. Decoding runs on threads."""

    def preprocess_source(source: ImageSource) -> Input | str:
        try:
            return preprocess(source.read_content())
        except UnreadableImageError as error:
            return str(error)

    for batch in map_with_prefetch(preprocess_source, iterate_sources(images), BATCH_SIZE):
        outputs = iter(run_batch([result for _, result in batch if not isinstance(result, str)]))
        for source, result in batch:
            yield source.path, result if isinstance(result, str) else next(outputs)


def _track_progress[Result](
    results: Iterator[Result], images: ImageInputs, description: str
) -> Iterator[Result]:
    total = count_images(images) if sys.stderr and sys.stderr.isatty() else 0
    if total is not None and total < MIN_PROGRESS_COUNT:
        yield from results
        return
    with show_progress(description, total) as advance:
        for result in results:
            advance(1)
            yield result
