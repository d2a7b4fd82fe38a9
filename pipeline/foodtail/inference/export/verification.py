"""Agreement between an exported file and the float32 PyTorch model."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from foodtail.core.errors import FoodtailError
from foodtail.inference.export.images import ImageSample, stack_samples
from foodtail.inference.export.runtime import iterate_outputs
from foodtail.inference.predictor import Predictor
from foodtail.inference.prior import Prior


class Tolerance(NamedTuple):
    image_count: int  # of real images to verify on
    changed_fraction: float  # of images with another top-1 class, or another "not sure" decision
    mean_error: float
    max_error: float = 1


TOLERANCES = {
    "float32": Tolerance(image_count=16, changed_fraction=0.01, mean_error=1e-3, max_error=1e-3),
    "int8": Tolerance(image_count=200, changed_fraction=0.05, mean_error=0.05),
    "int4": Tolerance(image_count=200, changed_fraction=0.1, mean_error=0.15),
}


class Agreement(NamedTuple):
    image_count: int
    is_synthetic: bool
    top1_change_count: int
    sure_change_count: int | None  # None if the model has no confidence threshold
    # Over images, of each image's largest absolute difference in a probability.
    mean_error: float
    max_error: float

    def is_within(self, tolerance: Tolerance) -> bool:
        change_count = max(self.top1_change_count, self.sure_change_count or 0)
        max_change_count = math.ceil(tolerance.changed_fraction * self.image_count)
        return (
            self.mean_error <= tolerance.mean_error
            and self.max_error <= tolerance.max_error
            # A synthetic image is in no class, so its top-1 class is often a tie.
            and (self.is_synthetic or change_count <= max_change_count)
        )

    def format_summary(self) -> str:
        errors = f"differ by {self.mean_error:.2g} on average, and at most {self.max_error:.2g}"
        if self.is_synthetic:
            return f"On {self.image_count} synthetic images, probabilities {errors}."
        change_counts = {"top-1": self.top1_change_count, '"not sure"': self.sure_change_count}
        rates = ", ".join(
            f"{name} {1 - count / self.image_count:.1%}"
            for name, count in change_counts.items()
            if count is not None
        )
        return (
            f"Agreement with the float32 model on {self.image_count} real images: {rates}. "
            f"Probabilities {errors}."
        )


def measure_agreement(
    file: Path, predictor: Predictor, samples: Sequence[ImageSample], prior: Prior
) -> Agreement:
    sources = [sample.source for sample in samples]
    with torch.backends.cudnn.flags(enabled=False):  # cuDNN rounds float32 to TF32
        predictions = predictor.predict(sources, len(predictor.classes), prior)
    batches = list(iterate_outputs(file, stack_samples(samples), "Verifying"))
    actual, scores = (
        np.concatenate([outputs[name] for outputs in batches])
        for name in ("probabilities", "best_score")
    )
    by_label = (dict(prediction.top) for prediction in predictions)
    expected = np.array([[row[label] for label in predictor.classes] for row in by_label])
    errors = np.abs(actual - expected).max(1)
    threshold = predictor.classifier.config.get_confidence_threshold()
    is_sure = [prediction.sure for prediction in predictions]
    return Agreement(
        image_count=len(samples),
        is_synthetic=not isinstance(sources[0], str),
        top1_change_count=int((actual.argmax(1) != expected.argmax(1)).sum()),
        sure_change_count=None
        if threshold is None
        else int(((scores >= threshold) != is_sure).sum()),
        mean_error=float(errors.mean()),
        max_error=float(errors.max()),
    )


def require_agreement(agreement: Agreement, precision: str) -> None:
    tolerance = TOLERANCES[precision]
    if agreement.is_within(tolerance):
        return
    requirement = (
        f"probabilities within {tolerance.max_error:g}."
        if precision == "float32"
        else f"{1 - tolerance.changed_fraction:.0%} agreement, and an average difference of at "
        f"most {tolerance.mean_error:g}. Use a higher --precision."
    )
    raise FoodtailError(
        f"The {precision} graph differs too much from the model, so no file was written.\n"
        f"{agreement.format_summary()}\n{precision} requires {requirement}"
    )
