"""A trainable image encoder: any timm or transformers model, from pixels to a pooled feature."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from foodtail.core.errors import FoodtailError
from foodtail.encoders.checkpoint import Checkpoint
from foodtail.encoders.runtime import Runtime, import_transformers
from foodtail.encoders.spec import BackboneSpec, InputSpec


class Backbone(nn.Module):
    """An image encoder with float32 weights. In half precision, the forward pass is autocast."""

    mean: Tensor
    std: Tensor

    def __init__(self, spec: BackboneSpec, precision: str, checkpoint: Checkpoint | None) -> None:
        super().__init__()
        self.runtime = Runtime.select(precision)
        create_network = (
            _create_timm_model if "pretrained_cfg" in spec.config else _TransformersModel
        )
        self.network = create_network(spec, checkpoint)
        for name in ("mean", "std"):
            scaled = 255 * torch.tensor(getattr(spec, name)).view(-1, 1, 1)
            self.register_buffer(name, scaled, persistent=False)
        if self.runtime.device.type == "cuda":  # a CPU's kernels follow the input's layout
            self.to(memory_format=torch.channels_last)

    @classmethod
    def from_spec(cls, inputs: InputSpec, checkpoint: Checkpoint | None = None) -> Backbone | None:
        """Build the backbone of `inputs`, if any. Without `checkpoint`, its weights are random."""
        return (
            cls(inputs.backbone, inputs.encoder.precision, checkpoint) if inputs.backbone else None
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """Map uint8 [B, 3, H, W] to float32 [B, D]."""
        return self._run_network(self.network, pixels).float()

    def extract_feature_maps(self, pixels: Tensor) -> list[Tensor]:
        """Return a timm network's last three feature maps, each float32 [B, channels, h, w]."""
        forward_intermediates: Any = self.network.forward_intermediates
        maps = self._run_network(
            partial(forward_intermediates, indices=3, intermediates_only=True), pixels
        )
        return [stage.float() for stage in maps]

    def get_stage_widths(self) -> list[int]:
        if not hasattr(self.network, "forward_intermediates"):
            raise FoodtailError(
                "model.encoder has no intermediate feature maps. Use a timm ResNet."
            )
        network: Any = self.network
        return [stage["num_chs"] for stage in network.feature_info[-3:]]

    def _run_network(self, network: Callable[[Tensor], Any], pixels: Tensor) -> Any:
        batch = ((pixels - self.mean) / self.std).contiguous(memory_format=torch.channels_last)
        is_mixed_precision = self.runtime.dtype != torch.float32
        with torch.autocast(pixels.device.type, self.runtime.dtype, enabled=is_mixed_precision):
            return network(batch)


def _create_timm_model(spec: BackboneSpec, checkpoint: Checkpoint | None) -> nn.Module:
    import timm  # imported lazily, because frozen encoders do not need it

    name = spec.config["architecture"]
    options = spec.config.get("model_args", {}) | {"num_classes": 0}
    if spec.config["pretrained_cfg"].get("fixed_input_size"):
        options["img_size"] = spec.image_size
    if checkpoint:
        file = min(checkpoint.directory.glob("*.safetensors"))
        options["pretrained_cfg_overlay"] = {"file": str(file), "custom_load": False}
    try:
        return timm.create_model(name, pretrained=bool(checkpoint), **options)
    except Exception as error:  # timm, torch and safetensors share no exception base class
        reason = str(error).partition("\n")[0]
        raise FoodtailError(
            f"Cannot build {name} with image_size={spec.image_size}: {reason}"
        ) from error


class _TransformersModel(nn.Module):
    """An image model, or the image tower of an image-text model."""

    def __init__(self, spec: BackboneSpec, checkpoint: Checkpoint | None) -> None:
        super().__init__()
        transformers = import_transformers()
        config = transformers.AutoConfig.for_model(**spec.config)
        config = getattr(config, "vision_config", config)
        if type(config) not in transformers.MODEL_MAPPING:
            raise FoodtailError(f"transformers cannot use a {config.model_type} as an encoder.")
        model_class = transformers.MODEL_MAPPING[type(config)]
        # Most checkpoints lack ViT's dense pooler, so its class token is used instead.
        options = {"add_pooling_layer": False} if hasattr(config, "pooler_act") else {}
        self.model: Any = (
            Runtime(torch.device("cpu"), "float32").load_model(
                model_class.__name__, checkpoint, config=config, **options
            )
            if checkpoint
            else model_class(config, **options)
        )
        self.model.float().requires_grad_(True)
        can_interpolate = (
            "interpolate_pos_encoding" in inspect.signature(model_class.forward).parameters
        )
        self.options = {"interpolate_pos_encoding": True} if can_interpolate else {}

    def forward(self, batch: Tensor) -> Tensor:
        output = self.model(batch, **self.options)
        if output.get("pooler_output") is not None:
            return output.pooler_output.flatten(1)
        hidden = output.last_hidden_state
        if hidden.dim() == 4:
            return hidden.mean((2, 3))
        has_class_token = hasattr(getattr(self.model, "embeddings", None), "cls_token")
        return hidden[:, 0] if has_class_token else hidden.mean(1)
