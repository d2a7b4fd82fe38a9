"""SigLIP's attention pooling in two steps, so that images can be mixed without the encoder.

The pooled feature is an MLP of a softmax-weighted mean over patches, per attention head. That mean
can be merged exactly from partial means: each cell of a coarse grid stores its weighted mean and
the log of its total weight. Swapping cells between images and merging them is CutMix on the last
patch grid, at a twelfth of that grid's size.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

type WeightReader = Callable[[str], Tensor]  # takes a parameter name in the image tower


class CellSummary(nn.Module):
    """Map patch features [B, P, D] to cells [B, D + heads, grid, grid]: means, then log weights."""

    def __init__(self, read_weight: WeightReader, head_count: int, grid_size: int) -> None:
        super().__init__()
        to_query, to_key, to_value = read_weight("head.attention.in_proj_weight").chunk(3)
        # The key bias cancels in the softmax.
        query_bias, _, value_bias = read_weight("head.attention.in_proj_bias").chunk(3)
        query = F.linear(read_weight("head.probe").flatten(), to_query, query_bias)
        query = query.view(head_count, -1)
        probe = torch.einsum("he,hed->hd", query, to_key.unflatten(0, (head_count, -1)))
        self.probe, self.grid_size = nn.Buffer(probe / query.shape[1] ** 0.5), grid_size
        self.to_value, self.value_bias = nn.Buffer(to_value), nn.Buffer(value_bias)

    def forward(self, patches: Tensor) -> Tensor:
        grid_size, device = self.grid_size, patches.device
        patches_per_axis = round(patches.shape[1] ** 0.5)
        logits = F.linear(patches, self.probe)  # [B, P, heads]
        values = F.linear(patches, self.to_value, self.value_bias)
        values = values.unflatten(2, (len(self.probe), -1))  # [B, P, heads, E]
        centers = torch.arange(patches_per_axis, device=device) + 0.5
        cell_rows = (centers * grid_size / patches_per_axis).long()
        cell_indices = (cell_rows[:, None] * grid_size + cell_rows).flatten()  # [P]
        is_outside = cell_indices != torch.arange(grid_size**2, device=device)[:, None]
        # [B, cells, P, heads]
        logits = logits[:, None].masked_fill(is_outside[..., None], -torch.inf)
        means = torch.einsum("bcph,bphe->bche", logits.softmax(2), values).flatten(2)
        return torch.cat([means, logits.logsumexp(2)], 2).mT.unflatten(2, (grid_size, grid_size))


class CellPool(nn.Module):
    """Finish the pooling: map cells [B, D + heads, grid, grid] to unit features [B, D]."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        for name, weight in weights.items():
            self.register_buffer(name, weight)
        self.eps = weights["norm_eps"].item()

    @staticmethod
    def read_weights(read_weight: WeightReader, eps: float) -> dict[str, Tensor]:
        layers = {
            "out": "attention.out_proj",
            "norm": "layernorm",
            "up": "mlp.fc1",
            "down": "mlp.fc2",
        }
        return {
            f"{name}_{suffix}": read_weight(f"head.{layer}.{suffix}")
            for name, layer in layers.items()
            for suffix in ("weight", "bias")
        } | {"norm_eps": torch.tensor(eps)}

    def forward(self, cells: Tensor) -> Tensor:
        params = dict(self.named_buffers())
        width = params["out_bias"].shape[0]
        cells = cells.flatten(2).to(params["out_bias"])
        attention = cells[:, width:].softmax(2)  # [B, heads, cells]
        means = cells[:, :width].unflatten(1, (attention.shape[1], -1))  # [B, heads, E, cells]
        pooled = (means @ attention[..., None]).flatten(1)
        pooled = F.linear(pooled, params["out_weight"], params["out_bias"])
        hidden = F.layer_norm(pooled, [width], params["norm_weight"], params["norm_bias"], self.eps)
        hidden = F.linear(hidden, params["up_weight"], params["up_bias"])
        hidden = F.gelu(hidden, approximate="tanh")
        hidden = F.linear(hidden, params["down_weight"], params["down_bias"])
        return F.normalize(pooled + hidden, dim=1)
