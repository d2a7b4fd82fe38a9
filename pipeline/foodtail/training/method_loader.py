"""Importing and instantiating the method that `phase1.method` names."""

import importlib
import sys
from pathlib import Path

import polars as pl
import torch
from accelerate.utils import send_to_device

from foodtail.config.methods import find_method, list_built_in_methods
from foodtail.config.module_source import get_project_import_paths
from foodtail.config.training_params import Phase1Params
from foodtail.core.errors import FoodtailError
from foodtail.models.classifier import Classifier
from foodtail.models.dataset import SplitDataset
from foodtail.models.encoder_outputs import EncoderOutputs
from foodtail.training.method import Method


def import_method(name: str) -> type[Method]:
    record = find_method(name)
    sys.path += [path for path in get_project_import_paths() if path not in sys.path]
    method_class = getattr(importlib.import_module(record.module), record.class_name)
    if not issubclass(method_class, Method):
        raise FoodtailError(f"phase1.method {name} should subclass foodtail.extension.Method.")
    if method_class.spec != record.spec:
        raise FoodtailError(
            f"phase1.method {name} has another spec when imported than in its source. "
            "Assign `spec = MethodSpec(...)` in the body of that class."
        )
    return method_class


def create_method(
    train: pl.DataFrame, encoder_outputs: EncoderOutputs, params: Phase1Params, *, seed: int
) -> Method:
    """Return the phase I method, with an untrained classifier for the feature table `train`."""
    method_class = import_method(params.method)
    if method_class.spec.needs_two_domains and "source" not in train["domain"]:
        raise FoodtailError(f"{params.method} needs two domains, but no web image is usable.")
    torch.manual_seed(seed)
    classifier = method_class.create_classifier(train, encoder_outputs, params)
    dataset = SplitDataset(train, classifier.config, encoder_outputs)
    return method_class(classifier, dataset, params, seed)


@torch.no_grad()
def check_saved_model(method: Method, model_directory: Path) -> None:
    """Refuse an external method's classifier if it predicts differently without that code."""
    if method.params.method in list_built_in_methods():
        return
    message = (
        f"phase1.method {method.params.method} changed the classifier's layers, which a saved "
        "model cannot reproduce because it contains no code. Use get_head_overrides, and add "
        "modules that only training needs to trainable_modules."
    )
    try:
        loaded = Classifier.load(model_directory)
    except FoodtailError as error:
        raise FoodtailError(message) from error
    indices = torch.arange(min(4, len(method.dataset)))
    batch = method.dataset.load_inputs(indices), method.dataset.load_captions(indices)
    actual, expected = (
        classifier.to(method.device)(*send_to_device(batch, method.device)).logits
        for classifier in (loaded, method.classifier)
    )
    if not torch.allclose(actual, expected, rtol=1e-2, atol=1e-3):
        raise FoodtailError(message)
