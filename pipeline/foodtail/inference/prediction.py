"""A prediction, and its construction from a model's output."""

from dataclasses import dataclass, field
from typing import NamedTuple

from foodtail.data.readers.class_list import get_class_details
from foodtail.inference.network import ImageOutput
from foodtail.inference.prior import Prior, compute_logit_shift
from foodtail.models.model_config import ModelConfig


class _LabelProbabilityPair(NamedTuple):
    label: str
    probability: float


class ClassProbability(_LabelProbabilityPair):
    """Unpacks as (label, probability). `details` holds the class's columns in classes.csv."""

    details: dict[str, str]


@dataclass(frozen=True)
class Prediction:
    """Holds one image's top-k classes, or an `error` and an empty `top` if it is unreadable."""

    path: str | None  # None for an image that is not from a file
    top: list[ClassProbability] = field(default_factory=list)
    error: str | None = None
    sure: bool | None = None  # False if out-of-distribution; None if the model has no threshold

    @property
    def label(self) -> str | None:
        return self.top[0].label if self.top else None

    @property
    def probability(self) -> float | None:
        return self.top[0].probability if self.top else None

    @property
    def details(self) -> dict[str, str]:
        return self.top[0].details if self.top else {}


class Postprocessor:
    """Applies the options of `Predictor.predict`, which the constructor validates."""

    def __init__(
        self, config: ModelConfig, top: int, prior: Prior, accept_fraction: float | None
    ) -> None:
        if top < 1:
            raise ValueError(f"top is {top}, expected at least 1")
        self._inputs, self._top = config.inputs, min(top, len(config.inputs.classes))
        self._logit_shift = compute_logit_shift(config, prior)
        self._threshold = config.get_confidence_threshold(accept_fraction)

    def create_prediction(self, path: str | None, output: ImageOutput | str) -> Prediction:
        """`output` is an error message if the image is unreadable."""
        if isinstance(output, str):
            return Prediction(path, error=output)
        probabilities, indices = (output.logits + self._logit_shift).softmax(0).topk(self._top)
        ranking = [
            ClassProbability(self._inputs.classes[index], probability)
            for probability, index in zip(probabilities.tolist(), indices.tolist(), strict=True)
        ]
        for entry in ranking:
            entry.details = get_class_details(self._inputs.details, entry.label)
        sure = None if self._threshold is None else output.confidence >= self._threshold
        return Prediction(path, ranking, sure=sure)
