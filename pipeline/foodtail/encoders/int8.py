"""Dynamic int8 quantization of linear layers, which is about twice as fast as float32 on x86.

Each token is scaled by its own absolute maximum. So no calibration data is needed, and an image's
result does not depend on the rest of its batch. A transformer's outlier channels would leave the
others little resolution, so activations and weights are first rotated by the same Hadamard matrix,
which spreads the outliers and preserves the product.
"""

import math
from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils._pytree import tree_map_only

VERSION = 1  # part of the cache key
HADAMARD_BLOCK_SIZE = 16
MAX_ACTIVATION = 127
MAX_WEIGHT = 63  # without VNNI, a CPU sums two products in 16 bits, which 127 would overflow


@cache
def has_kernel(device: torch.device) -> bool:
    is_x86 = device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx2"))
    return is_x86 and "onednn" in torch.backends.quantized.supported_engines


class Int8Linear(nn.Module):
    """A quantized linear layer. Without an int8 kernel, it multiplies the integers as floats."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.out_features, self.in_features = weight.shape
        quantized, scales = _quantize_rows(weight, MAX_WEIGHT)
        self.scales, self.is_packed = scales.flatten(), has_kernel(weight.device)
        self.zero_points = torch.zeros(len(weight), dtype=torch.long)
        self.bias = weight.new_zeros(len(weight)) if bias is None else bias.clone()
        self.quantized_weight = (
            torch.ops.onednn.qlinear_prepack(quantized, None) if self.is_packed else quantized
        )

    @property
    def weight(self) -> Tensor:
        """A lazy weight for a parent module that inspects it, as T5 reads `wo.weight.dtype`."""
        return _LazyWeight(self)

    @cached_property
    def dequantized_weight(self) -> Tensor:
        """The weight [out, in], recovered by multiplying an identity: packed weights are opaque."""
        identity = torch.eye(self.in_features, dtype=torch.int8, device=self.scales.device)
        return _rotate_rows(self._multiply_weight(identity).T)

    def forward(self, tokens: Tensor) -> Tensor:
        quantized, scales = _quantize_rows(tokens.reshape(-1, tokens.shape[-1]), MAX_ACTIVATION)
        products = self._multiply_weight(quantized)
        return torch.addcmul(self.bias, products, scales, out=products).view(*tokens.shape[:-1], -1)

    def _multiply_weight(self, quantized: Tensor) -> Tensor:
        if not self.is_packed:
            return F.linear(quantized.float(), self.quantized_weight.float()).mul_(self.scales)
        # Each operand is (values, scale, zero point).
        tokens = quantized.view(torch.uint8).bitwise_xor_(128), 1.0, 128
        weights = self.quantized_weight, self.scales, self.zero_points
        output_options: tuple[object, ...] = 1.0, 0, torch.float32, "none", [], ""
        return torch.ops.onednn.qlinear_pointwise(*tokens, *weights, None, *output_options)


class _LazyWeight(Tensor):
    """A weight with a dtype, shape and device, which is dequantized only if its values are read."""

    layer: Int8Linear

    def __new__(cls, layer: Int8Linear) -> _LazyWeight:
        shape, scales = (layer.out_features, layer.in_features), layer.scales
        weight = cls._make_wrapper_subclass(cls, shape, dtype=scales.dtype, device=scales.device)
        weight.layer = layer
        return weight

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        args, kwargs = tree_map_only(
            cls, lambda weight: weight.layer.dequantized_weight, (args, kwargs or {})
        )
        return operator(*args, **kwargs)


def quantize_linear_layers(model: nn.Module) -> None:
    """Replace the linear layers of a frozen model that is on its device."""
    for parent in list(model.modules()):
        for name, layer in parent.named_children():
            if type(layer) is nn.Linear:
                setattr(parent, name, Int8Linear(layer.weight, layer.bias))


def _quantize_rows(rows: Tensor, max_value: int) -> tuple[Tensor, Tensor]:
    """Return the rotated `rows` as int8 [N, K], and their scales [N, 1]."""
    rotated = _rotate_rows(rows)
    max_magnitudes = torch.maximum(rotated.amax(1, keepdim=True), -rotated.amin(1, keepdim=True))
    scales = max_magnitudes.clamp_(min=1e-12) / max_value
    return rotated.mul_(1 / scales).round_().to(torch.int8), scales


def _rotate_rows(rows: Tensor) -> Tensor:
    """Apply the Hadamard transform to blocks of channels of [N, K]. It is its own inverse."""
    size = math.gcd(HADAMARD_BLOCK_SIZE, rows.shape[1])
    return (rows.reshape(-1, size) @ _create_hadamard_matrix(size, rows.device)).view(rows.shape)


@cache
def _create_hadamard_matrix(size: int, device: torch.device) -> Tensor:
    if size == 1:
        return torch.ones(1, 1, device=device)
    base_matrix = torch.tensor([[1, 1], [1, -1]], device=device) / math.sqrt(2)
    return torch.kron(base_matrix, _create_hadamard_matrix(size // 2, device))
