from pathlib import Path

import numpy as np
import onnx_ir as ir
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from foodtail.inference.export.quantization import quantize_model
from foodtail.inference.export.rounding import quantize_matrix
from foodtail.inference.export.runtime import iterate_outputs

BLOCK_SIZE = 16
matrices = arrays(
    np.float32,
    array_shapes(min_dims=2, max_dims=2, max_side=40),
    elements=st.floats(-8, 8, width=32),
)


def expand_blocks(values, row_count):
    return values.astype(np.float32).repeat(BLOCK_SIZE, 0)[:row_count]


def round_weight(weight, bits=4, gram_matrix=None):
    """Return the dequantized weight, and the scale of each element."""
    matrix = quantize_matrix(weight, bits=bits, block_size=BLOCK_SIZE, gram_matrix=gram_matrix)
    assert max(matrix.codes.max(), matrix.zero_points.max()) < 2**bits
    scales, zero_points = (expand_blocks(values, len(weight)) for values in matrix[1:])
    return (matrix.codes - zero_points) * scales, scales


def build_linear_chain(weights):
    """Return a model that multiplies its input [B, P, K] by each of `weights` in turn."""
    value = inputs = ir.val("pixels", ir.DataType.FLOAT, ["B", "P", len(weights[0])])
    graph = ir.Graph([inputs], [], nodes=[], opset_imports={"": 18}, name="chain")
    for index, weight in enumerate(weights):
        constant = ir.val(f"weight_{index}", const_value=ir.tensor(weight))
        graph.register_initializer(constant)
        scopes = {"pkg.torch.onnx.name_scopes": "['', 'image_model']"}
        graph.append(node := ir.node("MatMul", [value, constant], metadata_props=scopes))
        (value,) = node.outputs
        value.dtype = ir.DataType.FLOAT
    graph.outputs.append(value)
    return ir.Model(graph, ir_version=10)


@given(matrices, st.sampled_from([4, 8]))
def test_rounding_error_is_at_most_half_a_step(weight, bits):
    actual, scales = round_weight(weight, bits)
    assert (np.abs(actual - weight) <= 0.501 * scales).all()


@given(matrices, st.sampled_from([0, 1, 1000]))
def test_gptq_rounds_to_nearest_if_inputs_are_uncorrelated(weight, energy):
    gram_matrix = energy * np.eye(len(weight), dtype=np.float32)
    assert np.array_equal(round_weight(weight, 4, gram_matrix)[0], round_weight(weight)[0])


def test_gptq_lowers_output_error_on_held_out_inputs():
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((300, 20), np.float32)
    inputs = rng.standard_normal((2000, 30), np.float32) @ rng.standard_normal(
        (30, 300), np.float32
    )
    calibration, held_out = np.split(inputs, 2)
    gptq_error, nearest_error = (
        np.linalg.norm(held_out @ (round_weight(weight, 4, gram_matrix)[0] - weight))
        for gram_matrix in (calibration.T @ calibration, None)
    )
    assert gptq_error < 0.4 * nearest_error


@pytest.mark.parametrize(("bits", "tolerance"), [(8, 0.02), (4, 0.15)])
@pytest.mark.parametrize("input_count", [20, 64, 70])  # whole, partial and odd counts of blocks
def test_onnx_runtime_decodes_packed_weights(bits, tolerance, input_count):
    pytest.importorskip("onnxruntime", reason="it has no build for this Python")
    rng = np.random.default_rng(0)
    weight = rng.standard_normal((input_count, 17), np.float32)
    weight[:32] += 1  # so that blocks differ in their zero points
    inputs = rng.standard_normal((4, 200, input_count), np.float32)
    quantize_model(model := build_linear_chain([weight]), bits, inputs)
    assert [node.attributes.get_int("bits") for node in model.graph if node.domain] == [bits]
    assert "weight_0" not in model.graph.initializers
    ir.save(model, file := Path("model.onnx"))
    actual = np.concatenate(
        [x for batch in iterate_outputs(file, inputs, "") for x in batch.values()]
    )
    expected = inputs @ weight
    assert np.linalg.norm(actual - expected) < tolerance * np.linalg.norm(expected)


def test_layer_with_massive_activations_keeps_8_bits():
    pytest.importorskip("onnxruntime", reason="it has no build for this Python")
    weights = [np.eye(16, dtype=np.float32) for _ in range(20)]
    weights[6][0, 0], weights[7][0, 0] = 100, 0.01
    inputs = np.random.default_rng(0).standard_normal((2, 50, 16), np.float32)
    quantize_model(model := build_linear_chain(weights), 4, inputs)
    actual = [node.attributes.get_int("bits") for node in model.graph if node.domain]
    assert actual == [4] * 7 + [8] + [4] * 12
