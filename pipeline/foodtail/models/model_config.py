"""model.json: a saved classifier's architecture and metadata."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal, Self

import numpy as np
import safetensors
from pydantic import BaseModel, ConfigDict, Field

from foodtail.core.errors import FoodtailError
from foodtail.encoders.spec import InputSpec
from foodtail.models.fine_grained.networks import FineGrainedSpec
from foodtail.models.heads import LearnedSpec, NameAnchoredSpec
from foodtail.models.negative_labels import NegativeLabelSpec

MODEL_FORMAT = 7  # each format only adds to the previous one

HeadSpec = NameAnchoredSpec | LearnedSpec | FineGrainedSpec


class ModelConfig(BaseModel):
    """Describes a saved classifier. The field names, or their aliases, are the stored keys."""

    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    format: Literal[1, 2, 3, 4, 5, 6, 7] = 7
    inputs: InputSpec
    head: HeadSpec = Field(discriminator="kind")
    train_counts: list[int]  # target-domain images per class, before rebalancing
    phase2_share: float
    learned_log_prior: list[float] = [0.0]  # contained in the logits; one value if uniform
    negative_labels: NegativeLabelSpec | None = None  # None: confidence is the maximum logit
    # An image whose confidence score is lower is out of distribution.
    confidence_threshold: float | None = Field(default=None, alias="sure_above")
    # Evenly spaced quantiles, from 0 to 1, of held-out in-distribution images' confidence scores.
    confidence_quantiles: list[float] = []

    @classmethod
    def read(cls, model_directory: Path) -> Self:
        with convert_load_errors(model_directory):
            content = json.loads((model_directory / "model.json").read_bytes())
            if content["format"] > MODEL_FORMAT:
                raise FoodtailError(
                    f"{model_directory} is from a newer foodtail: its format is "
                    f"{content['format']}, above {MODEL_FORMAT}. Upgrade foodtail to load it."
                )
            return cls.model_validate(content)

    def get_confidence_threshold(self, accept_fraction: float | None = None) -> float | None:
        """Return the confidence score that `accept_fraction` of in-distribution images reach.

        None selects the default threshold, which is itself None for an uncalibrated model.
        """
        if accept_fraction is None:
            return self.confidence_threshold
        if not 0 < accept_fraction < 1:
            raise FoodtailError(
                f"The fraction of images to accept is {accept_fraction}, expected a number above 0 "
                "and below 1, such as 0.95."
            )
        if not self.confidence_quantiles:
            raise FoodtailError(
                f"Cannot accept a fraction of {accept_fraction}: this model stores no held-out "
                "confidence scores. Train it again with phase1.method: name_anchored and "
                "phase1.tune: true."
            )
        levels = np.linspace(0, 1, len(self.confidence_quantiles))
        return float(np.interp(1 - accept_fraction, levels, self.confidence_quantiles))

    @property
    def predicts_with_captions(self) -> bool:
        if isinstance(self.head, NameAnchoredSpec):
            return self.inputs.captioner is not None
        return bool(self.head.captions and any(self.head.captions.fused))


@contextmanager
def convert_load_errors(model_directory: Path) -> Iterator[None]:
    try:
        yield
    except (FileNotFoundError, NotADirectoryError) as error:
        raise FoodtailError(
            f"{model_directory} holds no saved model. `dvc repro` makes one."
        ) from error
    except (ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        raise FoodtailError(f"The model in {model_directory} is damaged: {error}") from error
