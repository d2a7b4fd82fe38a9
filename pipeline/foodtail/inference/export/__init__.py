"""ONNX export: one graph from pixels to probabilities, verified against the PyTorch model."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from foodtail.core.errors import FoodtailError
from foodtail.core.files import write_atomically
from foodtail.inference.export.graph import trace_model, write_model
from foodtail.inference.export.images import ImageFiles, ImageSample, load_samples, stack_samples
from foodtail.inference.export.metadata import build_metadata
from foodtail.inference.export.quantization import quantize_model
from foodtail.inference.export.verification import (
    TOLERANCES,
    Agreement,
    measure_agreement,
    require_agreement,
)
from foodtail.inference.predictor import Predictor
from foodtail.inference.prior import Prior, compute_logit_shift
from foodtail.models.model_config import ModelConfig

type ExportPrecision = Literal["float32", "int8", "int4"]


def export_onnx(
    model_directory: Path,
    output_file: Path,
    prior: Prior,
    *,
    precision: ExportPrecision = "float32",
    image_files: ImageFiles | None = None,
) -> Agreement:
    """Export a saved model. `output_file` is replaced only if the agreement is within tolerance."""
    if output_file.suffix.lower() != ".onnx":
        raise FoodtailError(f"The output file is {output_file}, expected a name ending in .onnx.")
    if ModelConfig.read(model_directory).predicts_with_captions:
        raise FoodtailError(
            "This model reads captions, which an ONNX graph cannot generate. Train it with "
            "caption.model: null, or with phase1.fuse_title and phase1.fuse_ingredients false."
        )
    if find_spec("onnxruntime") is None:
        raise FoodtailError(
            "export requires onnxruntime, which is not installed. If this Python version has no "
            "build of it, install foodtail under Python 3.14."
        )
    predictor = Predictor(model_directory, precision="float32")
    calibration, verification = load_samples(
        image_files or ImageFiles(),
        predictor.preprocessing,
        verification_count=TOLERANCES[precision].image_count,
        needs_calibration=precision == "int4",
    )
    with write_atomically(output_file) as temporary_file:
        write_onnx(predictor, temporary_file, prior, precision=precision, calibration=calibration)
        agreement = measure_agreement(temporary_file, predictor, verification, prior)
        require_agreement(agreement, precision)
    return agreement


def write_onnx(
    predictor: Predictor,
    file: Path,
    prior: Prior,
    *,
    precision: ExportPrecision,
    calibration: Sequence[ImageSample],
) -> None:
    """Write the graph of a float32 `predictor`, without verification."""
    metadata = build_metadata(predictor, precision)
    model = trace_model(predictor, compute_logit_shift(predictor.classifier.config, prior))
    if precision != "float32":
        quantize_model(model, 4 if precision == "int4" else 8, stack_samples(calibration))
    write_model(model, metadata, file)
