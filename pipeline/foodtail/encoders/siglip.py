"""SigLIP's image and text towers for inference, built directly from a checkpoint's tensors.

They avoid importing transformers, which takes longer than the rest of a prediction. Tests compare
their outputs with those of transformers.
"""

import math
from contextlib import ExitStack
from typing import Any

import safetensors
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from foodtail.core.errors import FoodtailError
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.int8 import quantize_linear_layers
from foodtail.encoders.pooling import CellPool, CellSummary
from foodtail.encoders.preprocess import SquareResize
from foodtail.encoders.runtime import Runtime
from foodtail.encoders.spec import GRID_SIZE

# The values of keys that config.json omits.
DEFAULT_CONFIG = {"num_hidden_layers": 12, "num_attention_heads": 12, "layer_norm_eps": 1e-6}
ACTIVATION = "gelu_pytorch_tanh"


def read_weights(checkpoint: Checkpoint, prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix`, memory-mapped from their files."""
    try:
        with ExitStack() as files:
            return {
                name: reader.get_tensor(name)
                for file in checkpoint.directory.glob("*.safetensors")
                for reader in [files.enter_context(safetensors.safe_open(file, "pt"))]
                for name in reader.keys()  # noqa: SIM118
                if name.startswith(prefix)
            }
    except safetensors.SafetensorError as error:
        raise FoodtailError(f"Cannot load the model {checkpoint.name}: {error}") from error


class LayerBuilder:
    """Build layers on the runtime's device from one tower's weights."""

    def __init__(self, checkpoint: Checkpoint, tower: str, runtime: Runtime) -> None:
        self.checkpoint, self.runtime, self.prefix = checkpoint, runtime, f"{tower}_model."
        self.config: dict[str, Any] = DEFAULT_CONFIG | checkpoint.config.get(f"{tower}_config", {})
        self.weights = read_weights(checkpoint, self.prefix)
        if self.config.get("hidden_act", ACTIVATION) != ACTIVATION:
            raise FoodtailError(f"The model {checkpoint.name} should have {ACTIVATION} layers.")

    def read_tensor(self, name: str) -> Tensor:
        """Return the weight `name` in float32."""
        if (key := self.prefix + name) not in self.weights:
            raise FoodtailError(f"The model {self.checkpoint.name} lacks weights, such as {key}.")
        return self.weights[key].to(self.runtime.device, torch.float32)

    def build_parameter(self, *names: str) -> nn.Parameter:
        """Concatenate the weights `names` into a frozen parameter of the runtime's dtype."""
        tensors = [self.read_tensor(name).to(self.runtime.dtype) for name in names]
        return nn.Parameter(torch.cat(tensors) if names[1:] else tensors[0], requires_grad=False)

    def build_linear(self, *names: str) -> nn.Module:
        """Fuse the linear layers `names`, which have the same input."""
        return self._load_parameters(nn.Linear(1, 1, device="meta"), *names)

    def build_norm(self, name: str) -> nn.Module:
        width, eps = len(self.read_tensor(f"{name}.bias")), self.config["layer_norm_eps"]
        return self._load_parameters(nn.LayerNorm(width, eps, device="meta"), name)

    def build_blocks(self) -> nn.Sequential:
        layers = range(self.config["num_hidden_layers"])
        return nn.Sequential(*(Block(self, f"encoder.layers.{layer}") for layer in layers))

    def read_pool_weights(self) -> dict[str, Tensor]:
        return CellPool.read_weights(self.read_tensor, self.config["layer_norm_eps"])

    def _load_parameters(self, layer: nn.Module, *names: str) -> nn.Module:
        for suffix in ("weight", "bias"):
            setattr(layer, suffix, self.build_parameter(*(f"{name}.{suffix}" for name in names)))
        return layer


class Block(nn.Module):
    def __init__(self, builder: LayerBuilder, name: str) -> None:
        super().__init__()
        self.head_count = builder.config["num_attention_heads"]
        self.norm1, self.norm2 = (builder.build_norm(f"{name}.layer_norm{n}") for n in (1, 2))
        self.qkv = builder.build_linear(*(f"{name}.self_attn.{letter}_proj" for letter in "qkv"))
        self.out = builder.build_linear(f"{name}.self_attn.out_proj")
        self.up, self.down = (builder.build_linear(f"{name}.mlp.fc{n}") for n in (1, 2))
        self.gelu = nn.GELU("tanh")
        if builder.runtime.precision == "int8":
            quantize_linear_layers(self)
            self.gelu = nn.GELU()  # 4x faster, and differs by less than the quantization error

    def forward(self, tokens: Tensor) -> Tensor:
        qkv = (
            self.qkv(self.norm1(tokens))
            .unflatten(2, (3, self.head_count, -1))
            .permute(2, 0, 3, 1, 4)
        )
        attended = F.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2).flatten(2)
        tokens = self.out(attended).add_(tokens)
        return self.down(self.gelu(self.up(self.norm2(tokens)))).add_(tokens)


class ImageTower(nn.Module):
    def __init__(self, builder: LayerBuilder, preprocessing: SquareResize) -> None:
        super().__init__()
        self.preprocessing = preprocessing
        self.kernel = builder.build_parameter("embeddings.patch_embedding.weight")
        positions = builder.read_tensor("embeddings.position_embedding.weight")
        positions = _interpolate_positions(
            positions, preprocessing.image_size // self.kernel.shape[-1]
        )
        positions = positions + builder.read_tensor("embeddings.patch_embedding.bias")
        self.positions = nn.Buffer(positions.to(self.kernel.dtype))
        self.blocks, self.norm = builder.build_blocks(), builder.build_norm("post_layernorm")
        self.summary = CellSummary(
            builder.read_tensor, builder.config["num_attention_heads"], GRID_SIZE
        )
        self.pool = CellPool(builder.read_pool_weights())

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Map uint8 [B, H, W, 3] to unit features [B, D] and cells [B, D + heads, grid, grid]."""
        batch = self.preprocessing.normalize_tensor(pixels).to(self.kernel.dtype)
        patches = F.conv2d(batch, self.kernel, stride=self.kernel.shape[-1]).flatten(2).mT
        cells = self.summary(self.norm(self.blocks(patches.contiguous() + self.positions)).float())
        return self.pool(cells), cells


class TextTower(nn.Module):
    def __init__(self, builder: LayerBuilder) -> None:
        super().__init__()
        self.token_embeddings = builder.build_parameter("embeddings.token_embedding.weight")
        self.positions = builder.build_parameter("embeddings.position_embedding.weight")
        self.blocks, self.norm = builder.build_blocks(), builder.build_norm("final_layer_norm")
        self.head = builder.build_linear("head")

    def forward(self, tokens: Tensor) -> Tensor:
        """Map token IDs, padded to the maximum length, to unit embeddings [B, D]."""
        last = self.blocks(self.token_embeddings[tokens] + self.positions)[:, -1]
        return F.normalize(self.head(self.norm(last)).float())


def read_pool_weights(checkpoint: Checkpoint) -> dict[str, Tensor]:
    return LayerBuilder(
        checkpoint, "vision", Runtime(torch.device("cpu"), "float32")
    ).read_pool_weights()


def _interpolate_positions(positions: Tensor, grid_size: int) -> Tensor:
    """Resize position embeddings [P, D] to [grid_size², D]."""
    if len(positions) == grid_size**2:
        return positions
    grid = positions.T.unflatten(1, (math.isqrt(len(positions)), -1))[None]
    return F.interpolate(grid, (grid_size, grid_size), mode="bicubic")[0].flatten(1).T
