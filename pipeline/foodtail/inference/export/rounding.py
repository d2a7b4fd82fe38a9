"""Rounding a weight matrix to integers, with one scale and zero point for each block of inputs."""

from typing import NamedTuple

import numpy as np

# GPTQ shrinks the off-diagonal of the Gram matrix, as it is estimated from few images.
DAMPING = 0.05
UPDATE_ROW_COUNT = 128  # GPTQ propagates the errors of this many rows in one matrix product


class QuantizedMatrix(NamedTuple):
    """A matrix [K, N], equal to (codes − zero_points) · scales in each block of rows."""

    codes: np.ndarray  # uint8 [K, N]
    scales: np.ndarray  # float16 [blocks, N]
    zero_points: np.ndarray  # uint8 [blocks, N]


def quantize_matrix(
    weight: np.ndarray, *, bits: int, block_size: int, gram_matrix: np.ndarray | None = None
) -> QuantizedMatrix:
    """Quantize `weight` [K, N] to the nearest codes, or by GPTQ if given XᵀX [K, K] of inputs X."""
    max_code = 2**bits - 1
    blocks = split_blocks(weight, block_size)
    low, high = blocks.min(1, initial=0), blocks.max(1, initial=0)
    scales = _round_up_to_float16((high - low) / max_code)
    zero_points = np.rint(-low / scales)
    row_scales, row_zero_points = (
        values.astype(np.float32).repeat(block_size, 0)[: len(weight)]
        for values in (scales, zero_points)
    )
    if gram_matrix is None:
        codes = np.rint(weight / row_scales + row_zero_points).clip(0, max_code)
    else:
        codes = _round_with_gptq(weight, gram_matrix, row_scales, row_zero_points, max_code)
    return QuantizedMatrix(codes.astype(np.uint8), scales, zero_points.astype(np.uint8))


def split_blocks(matrix: np.ndarray, block_size: int) -> np.ndarray:
    """Reshape [K, N] to [blocks, block_size, N], padding the last block with zeros."""
    padded = np.pad(matrix, ((0, -len(matrix) % block_size), (0, 0)))
    return padded.reshape(-1, block_size, matrix.shape[1])


def _round_up_to_float16(values: np.ndarray) -> np.ndarray:
    """Return a strictly greater value, so that no scale is 0 or too small for its block's range."""
    rounded = values.astype(np.float16)
    return np.where(rounded > values, rounded, np.nextafter(rounded, np.float16(np.inf)))


def _round_with_gptq(
    weight: np.ndarray,
    gram_matrix: np.ndarray,
    scales: np.ndarray,
    zero_points: np.ndarray,
    max_code: int,
) -> np.ndarray:
    """Round one row at a time, and compensate its error in the rows that remain (GPTQ).

    With XᵀX = LLᵀ and rounding errors E, the output error is ‖LᵀE‖². Row k of LᵀE depends only on
    rows k and above of E, so rounding runs from the last row, sorted to have the largest inputs.
    """
    input_energies = gram_matrix.diagonal()
    order = input_energies.argsort(stable=True)
    damping = DAMPING * input_energies[order] + 1e-6 * (input_energies.mean() or 1)
    factor = np.linalg.cholesky(gram_matrix[np.ix_(order, order)] + np.diag(damping))
    feedback = np.ascontiguousarray((factor / factor.diagonal()).T)
    codes, errors = np.empty_like(weight), np.empty(weight.shape, np.float32)
    for end in range(len(weight), 0, -UPDATE_ROW_COUNT):
        start = max(0, end - UPDATE_ROW_COUNT)
        targets = weight[order[start:end]] + feedback[start:end, end:] @ errors[end:]
        for index in reversed(range(start, end)):
            row, rounded = order[index], slice(index + 1, end)
            target = targets[index - start] + feedback[index, rounded] @ errors[rounded]
            codes[row] = np.rint(target / scales[row] + zero_points[row]).clip(0, max_code)
            errors[index] = weight[row] - (codes[row] - zero_points[row]) * scales[row]
    return codes
