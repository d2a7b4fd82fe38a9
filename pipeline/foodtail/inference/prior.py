"""Logit adjustment to a class prior that differs from the learned one."""

import math
import os
from collections.abc import Mapping

import torch
from torch import Tensor

from foodtail.core.errors import FoodtailError
from foodtail.data.class_names import look_up_by_class
from foodtail.data.readers.frequencies import read_frequencies
from foodtail.models.model_config import ModelConfig

type Prior = str | os.PathLike[str] | Mapping[str, float] | None

NAMED_PRIORS = ("balanced", "training")
EMPTY_CLASS_PSEUDOCOUNT = 0.5  # so that a class without training images has a nonzero prior


def load_prior(prior: Prior) -> str | Mapping[str, float] | None:
    """Return the frequencies in `prior` if it is a CSV file, and otherwise `prior` itself."""
    if isinstance(prior, os.PathLike) or (isinstance(prior, str) and prior not in NAMED_PRIORS):
        return read_frequencies(os.fspath(prior))
    return prior


def compute_logit_shift(config: ModelConfig, prior: Prior) -> Tensor:
    """Return log(target prior / learned prior) [C], to be added to the logits.

    `prior` is `balanced`, `training`, a CSV file, a mapping, or None for no adjustment.
    """
    classes = config.inputs.classes
    if prior is None:
        return torch.zeros(len(classes))
    if config.format < 3 and config.head.kind == "learned":
        raise FoodtailError(
            f"Cannot apply a prior: a model of format {config.format} does not record its learned "
            "prior. Retrain the model."
        )
    target_prior: list[float]
    if prior == "balanced":
        target_prior = [1] * len(classes)
    elif prior == "training":
        target_prior = [count or EMPTY_CLASS_PSEUDOCOUNT for count in config.train_counts]
    else:
        frequencies = load_prior(prior)
        assert isinstance(frequencies, Mapping)
        target_prior = look_up_by_class(classes, frequencies, "The prior")
        for label, frequency in zip(classes, target_prior, strict=True):
            if not 0 < frequency < math.inf:
                raise FoodtailError(
                    f"The prior's frequency of {label} is {frequency}, "
                    "expected a finite number above 0."
                )
    learned_log_prior = torch.tensor(config.learned_log_prior)
    return (torch.tensor(target_prior, dtype=torch.float64).log() - learned_log_prior).float()
