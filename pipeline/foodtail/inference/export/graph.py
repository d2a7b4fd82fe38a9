"""Tracing a model as one ONNX graph, from pixels to probabilities."""

import copy
import json
import logging
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
import torch
from onnx_ir.passes.common import DeduplicateHashedInitializersPass
from onnxscript import optimizer
from torch import Tensor, nn

from foodtail.core.errors import FoodtailError
from foodtail.inference.predictor import Predictor

OPSET_VERSION = 18
MAX_PROTOBUF_BYTES = 2 * 10**9
MAX_FOLDED_ELEMENTS = 2**24  # enough for a weight's transpose, and a linear probe's whitening
# Submodules of PixelsToProbabilities.
ENCODER_MODULES = ("image_model", "classifier.backbone")
CONFIDENCE_MODULES = ("classifier.scorer",)


class PixelsToProbabilities(nn.Module):
    def __init__(self, predictor: Predictor, logit_shift: Tensor) -> None:
        super().__init__()
        self.image_model = predictor.encoder.image_model if predictor.encoder else None
        self.classifier, self.logit_shift = predictor.classifier, nn.Buffer(logit_shift)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 pixels [B, H, W, 3] to probabilities [B, C] and confidence scores [B]."""
        inputs = self.image_model(pixels)[0] if self.image_model else pixels.permute(0, 3, 1, 2)
        outputs = self.classifier(inputs, None)
        probabilities = (outputs.logits + self.logit_shift).softmax(1)
        return probabilities, self.classifier.compute_confidence(outputs)


def trace_model(predictor: Predictor, logit_shift: Tensor) -> ir.Model:
    module = PixelsToProbabilities(predictor, logit_shift).eval()
    byte_count = sum(weight.nbytes for weight in module.state_dict().values())
    if byte_count > MAX_PROTOBUF_BYTES:
        raise FoodtailError(
            f"The model's weights are {byte_count / 1e9:.1f} GB, above an ONNX file's 2 GB limit."
        )
    image_size = predictor.preprocessing.image_size
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), torch.no_grad():
            program = torch.onnx.export(
                copy.deepcopy(module).cpu(),  # `predictor` stays on its device
                (torch.zeros(2, image_size, image_size, 3, dtype=torch.uint8),),
                input_names=["pixels"],
                output_names=["probabilities", "best_score"],
                dynamic_shapes=({0: "photos"},),
                opset_version=OPSET_VERSION,
                optimize=False,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        reason = str(error.__cause__ or error).partition("\n")[0]
        raise FoodtailError(f"PyTorch cannot export this encoder: {reason}") from error
    assert program is not None
    model = optimizer.optimize(
        program.model, input_size_limit=MAX_FOLDED_ELEMENTS, output_size_limit=MAX_FOLDED_ELEMENTS
    )
    # Under test-time augmentation, folding copies each weight for the flipped image.
    return DeduplicateHashedInitializersPass()(model).model


def is_traced_from(node: ir.Node, module_names: Sequence[str]) -> bool:
    scopes = node.metadata_props.get("pkg.torch.onnx.name_scopes", "")
    return any(f"'{name}" in scopes for name in module_names)


def write_model(model: ir.Model, metadata: Mapping[str, object], file: Path) -> None:
    for node in model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, which contain local paths
    model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    ir.save(model, file, format="protobuf")
