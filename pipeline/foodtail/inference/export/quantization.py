"""Weight quantization of an ONNX graph.

The encoder's linear layers become ONNX Runtime's block-quantized MatMulNBits operator. Convolutions
have no such operator, so their kernels are stored in 8 bits and dequantized when the file is
loaded, as are the matrices of the confidence score. Other matrices, such as the head's, are stored
in float16.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnxscript import optimizer

from foodtail.core.console import show_progress
from foodtail.core.errors import FoodtailError
from foodtail.inference.export.graph import CONFIDENCE_MODULES, ENCODER_MODULES, is_traced_from
from foodtail.inference.export.rounding import quantize_matrix, split_blocks
from foodtail.inference.export.runtime import iterate_outputs

BLOCK_SIZES = {8: 64, 4: 32}  # by bit width: the smallest that fit SigLIP base in 100 and 60 MB
STORAGE_BLOCK_SIZE = 32  # of the weights that are dequantized at load time
MIN_OUTPUT_COUNT = 16  # a narrower layer, such as an attention probe, is not worth its error
INT8_ACCURACY_LEVEL = 4  # MatMulNBits may quantize each block of its input to int8
OUTLIER_FRACTION = 0.06  # of the token layers' parameters
CONTRIB_DOMAIN = "com.microsoft"


class LinearLayer(NamedTuple):
    node: ir.Node
    weight: ir.Value

    @property
    def inputs(self) -> ir.Value:
        """The activations [..., K]. The value changes when the preceding layer is replaced."""
        assert self.node.inputs[0] is not None
        return self.node.inputs[0]

    def read_weight(self) -> np.ndarray:
        """Return the weight as [K, N]."""
        weight = _read_constant(self.weight)
        return weight.T if self.node.attributes.get_int("transB") else weight


def quantize_model(model: ir.Model, bits: int, calibration_pixels: np.ndarray) -> None:
    """Quantize `model` in place. Only 4 bits use `calibration_pixels` [N, H, W, 3]."""
    layers = list(filter(None, map(_match_linear_layer, model.graph)))
    kernels = dict.fromkeys(filter(None, map(_match_kernel, model.graph)))
    gram_matrices = {}
    if bits == 4:
        # A layer after the pooling (Gemm) has one input row per image, which is too few for GPTQ,
        # and no later mean over tokens reduces its error. It keeps 8 bits.
        token_layers = [layer for layer in layers if layer.node.op_type == "MatMul"]
        _require_mostly_linear(token_layers, list(kernels))
        gram_matrices = _compute_gram_matrices(model, token_layers, calibration_pixels)
        for weight in _select_outlier_weights(gram_matrices):
            del gram_matrices[weight]
    # Test-time augmentation applies each weight twice, and it must be stored once.
    layers_by_weight: dict[ir.Value, list[LinearLayer]] = {}
    for layer in layers:
        layers_by_weight.setdefault(layer.weight, []).append(layer)
    with show_progress("Quantizing", len(layers_by_weight)) as advance:
        for weight, tied_layers in layers_by_weight.items():
            gram_matrix = gram_matrices.pop(weight, None)
            _quantize_layers(model.graph, tied_layers, 8 if gram_matrix is None else 4, gram_matrix)
            advance(1)
    for matrix in _list_float32_matrices(model.graph):
        uses = matrix.consumers()
        if matrix in kernels or all(is_traced_from(node, CONFIDENCE_MODULES) for node in uses):
            _store_in_8_bits(model.graph, matrix)
        else:
            _store_in_float16(model.graph, matrix)
    if layers:
        model.opset_imports[CONTRIB_DOMAIN] = 1
    optimizer.remove_unused_nodes(model)


def _match_linear_layer(node: ir.Node) -> LinearLayer | None:
    if node.op_type not in ("MatMul", "Gemm") or not is_traced_from(node, ENCODER_MODULES):
        return None
    if (weight := node.inputs[1]) is None or not weight.is_initializer():
        return None
    attributes = node.attributes
    if attributes.get_int("transA") or any(
        attributes.get_float(name, 1) != 1 for name in ("alpha", "beta")
    ):
        return None
    layer = LinearLayer(node, weight)
    shape = layer.read_weight().shape
    return layer if len(shape) == 2 and shape[1] >= MIN_OUTPUT_COUNT else None


def _match_kernel(node: ir.Node) -> ir.Value | None:
    """Return a convolution's kernel, unless it is grouped: those are small and sensitive."""
    if node.op_type != "Conv" or node.attributes.get_int("group", 1) != 1:
        return None
    kernel = node.inputs[1]
    return kernel if kernel is not None and kernel.is_initializer() else None


def _require_mostly_linear(layers: Sequence[LinearLayer], kernels: Sequence[ir.Value]) -> None:
    linear_count = sum(layer.read_weight().size for layer in layers)
    if linear_count <= sum(_read_constant(kernel).size for kernel in kernels):
        raise FoodtailError(
            "int4 applies only to an encoder's linear layers, and most of this model's weights "
            "are in convolutions. Use --precision int8."
        )


def _compute_gram_matrices(
    model: ir.Model, layers: Sequence[LinearLayer], pixels: np.ndarray
) -> dict[ir.Value, np.ndarray]:
    """Return XᵀX [K, K] by weight, where X holds all the input rows of the weight's layers."""
    outputs = list(model.graph.outputs)
    gram_matrices = {
        layer.weight: np.zeros((len(layer.read_weight()),) * 2, np.float32) for layer in layers
    }
    with TemporaryDirectory() as directory:
        model.graph.outputs.extend(dict.fromkeys(layer.inputs for layer in layers))
        ir.save(model, file := Path(directory, "calibration.onnx"))
        model.graph.outputs[:] = outputs
        for activations in iterate_outputs(file, pixels, "Calibrating"):
            for layer in layers:
                gram_matrix = gram_matrices[layer.weight]
                rows = activations[str(layer.inputs.name)].reshape(-1, len(gram_matrix))
                gram_matrix += rows.T @ rows
    return gram_matrices


def _select_outlier_weights(gram_matrices: Mapping[ir.Value, np.ndarray]) -> list[ir.Value]:
    """Return the weights whose largest input channel most exceeds the mean, which keep 8 bits.

    A few layers of a vision transformer have massive activations, which amplify rounding errors.
    """

    def compute_peak_ratio(weight: ir.Value) -> float:
        energies = gram_matrices[weight].diagonal()
        return energies.max() / (energies.mean() or 1)

    weights = sorted(gram_matrices, key=compute_peak_ratio, reverse=True)
    cumulative_sizes = np.cumsum([_read_constant(weight).size for weight in weights])
    return weights[: (cumulative_sizes <= OUTLIER_FRACTION * cumulative_sizes[-1]).sum()]


def _quantize_layers(
    graph: ir.Graph, tied_layers: Sequence[LinearLayer], bits: int, gram_matrix: np.ndarray | None
) -> None:
    """Replace each of `tied_layers`, which share one weight, with a MatMulNBits node."""
    weight, name = tied_layers[0].read_weight(), tied_layers[0].weight.name
    block_size = BLOCK_SIZES[bits]
    matrix = quantize_matrix(weight, bits=bits, block_size=block_size, gram_matrix=gram_matrix)
    codes = split_blocks(matrix.codes, block_size).transpose(2, 0, 1)  # [N, blocks, block_size]
    operands = [
        _add_constant(graph, f"{name}.codes", _pack_bits(codes, bits)),
        _add_float32_constant(graph, f"{name}.scales", matrix.scales.T),
        _add_constant(graph, f"{name}.zero_points", _pack_bits(matrix.zero_points.T, bits)),
    ]
    attributes = {
        "K": weight.shape[0],
        "N": weight.shape[1],
        "bits": bits,
        "block_size": block_size,
        "accuracy_level": INT8_ACCURACY_LEVEL,
    }
    for layer in tied_layers:
        inputs = [layer.inputs, *operands]
        nodes = [ir.node("MatMulNBits", inputs, attributes, domain=CONTRIB_DOMAIN)]
        if bias := layer.node.inputs[2:]:
            nodes.append(ir.node("Add", [*nodes[0].outputs, *bias]))
        ir.convenience.replace_nodes_and_values(
            graph, layer.node, [layer.node], nodes, layer.node.outputs, nodes[-1].outputs
        )


def _list_float32_matrices(graph: ir.Graph) -> list[ir.Value]:
    """Return the float32 constants with two or more axes that some node still uses."""
    return [
        value
        for value in graph.initializers.values()
        if value.uses() and value.dtype == ir.DataType.FLOAT and _read_constant(value).ndim >= 2
    ]


def _store_in_float16(graph: ir.Graph, constant: ir.Value) -> None:
    values = _read_constant(constant)
    if np.abs(values).max(initial=0) <= np.finfo(np.float16).max:  # false for an attention mask
        cast = _add_float32_constant(graph, f"{constant.name}.half", values.astype(np.float16))
        ir.convenience.replace_all_uses_with(constant, cast)


def _store_in_8_bits(graph: ir.Graph, constant: ir.Value) -> None:
    """Use blocks if they divide the second axis, and otherwise one block for each row.

    ONNX Runtime folds this arithmetic at load time. It would run DequantizeLinear on every call.
    """
    weight, name = _read_constant(constant), constant.name
    block_size = weight[0].size if weight.shape[1] % STORAGE_BLOCK_SIZE else STORAGE_BLOCK_SIZE
    matrix = quantize_matrix(weight.reshape(-1, block_size).T, bits=8, block_size=block_size)
    codes, scales, zero_points = (
        _add_float32_constant(graph, f"{name}.{field}", values.T)  # one row for each block
        for field, values in matrix._asdict().items()
    )
    shape = _add_constant(graph, f"{name}.shape", np.array(weight.shape, np.int64))
    centered = ir.node("Sub", [codes, zero_points])
    scaled = ir.node("Mul", [*centered.outputs, scales])
    reshaped = ir.node("Reshape", [*scaled.outputs, shape])
    first_use = next(node for node in graph if constant in node.inputs)
    graph.insert_before(first_use, [centered, scaled, reshaped])
    ir.convenience.replace_all_uses_with(constant, reshaped.outputs[0])


def _pack_bits(codes: np.ndarray, bits: int) -> np.ndarray:
    """Pack 4-bit codes in pairs along the last axis, with the first in the low half of a byte."""
    if bits == 8:
        return codes
    packed = codes[..., ::2].copy()
    packed[..., : codes.shape[-1] // 2] |= codes[..., 1::2] << 4
    return packed


def _read_constant(value: ir.Value) -> np.ndarray:
    assert value.const_value is not None
    return value.const_value.numpy()


def _add_constant(graph: ir.Graph, name: str, values: np.ndarray) -> ir.Value:
    constant = ir.val(name, const_value=ir.tensor(np.ascontiguousarray(values), name=name))
    graph.register_initializer(constant)
    return constant


def _add_float32_constant(graph: ir.Graph, name: str, values: np.ndarray) -> ir.Value:
    """Store `values` in their own dtype, and return their cast to float32."""
    cast = ir.node("Cast", [_add_constant(graph, name, values)], {"to": ir.DataType.FLOAT})
    graph.insert_before(graph[0], cast)
    return cast.outputs[0]
