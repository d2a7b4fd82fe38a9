"""The device and precision in which pretrained models run."""

from dataclasses import dataclass
from typing import Any

import torch
from safetensors import SafetensorError

from foodtail.core.device import get_device
from foodtail.core.errors import FoodtailError
from foodtail.encoders import int8
from foodtail.encoders.checkpoint import Checkpoint


@dataclass(frozen=True)
class Runtime:
    device: torch.device
    precision: str

    @classmethod
    def select(cls, precision: str, *, supports_int8: bool = False) -> Runtime:
        """Resolve `precision`. Set `supports_int8` if its measured accuracy loss is negligible."""
        device = get_device()
        if precision == "fastest" and supports_int8 and int8.has_kernel(device):
            return cls(device, "int8")
        is_automatic = precision in ("fastest", "auto")
        return cls(device, select_float_precision(device) if is_automatic else precision)

    @property
    def float_runtime(self) -> Runtime:
        return Runtime(self.device, "float32") if self.precision == "int8" else self

    @property
    def dtype(self) -> torch.dtype:
        """The dtype of activations."""
        return getattr(torch, self.float_runtime.precision)

    @property
    def settings(self) -> dict[str, str]:
        """The cache key settings."""
        version = f" {int8.VERSION}" if self.precision == "int8" else ""
        return {"device": self.device.type, "precision": self.precision + version}

    def load_model(self, class_name: str, checkpoint: Checkpoint, **options: Any) -> Any:
        """Load a transformers model, frozen and on the device."""
        try:
            model, loading_info = getattr(import_transformers(), class_name).from_pretrained(
                checkpoint.directory,
                dtype=self.dtype,
                use_safetensors=True,
                output_loading_info=True,
                **options,
            )
        except (OSError, RuntimeError, SafetensorError) as error:
            reason = str(error).partition("\n")[0]
            raise FoodtailError(f"Cannot load the model {checkpoint.name}: {reason}") from error
        if loading_info["missing_keys"]:  # transformers would initialize them randomly
            raise FoodtailError(
                f"The model {checkpoint.name} lacks weights, such as "
                f"{min(loading_info['missing_keys'])}."
            )
        model.to(self.device).eval().requires_grad_(False)
        if self.precision == "int8":
            int8.quantize_linear_layers(model)
        return model


def select_float_precision(device: torch.device) -> str:
    """Return half precision only with hardware support: emulated, it is slower than float32."""
    if device.type == "cuda":
        has_bfloat16 = torch.cuda.is_bf16_supported(including_emulation=False)
        return "bfloat16" if has_bfloat16 else "float16"
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"):
            return "bfloat16"
    return "float32"


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    return import_transformers().AutoTokenizer.from_pretrained(checkpoint.directory)


def import_transformers() -> Any:
    """Import transformers lazily, as it is slow, and silence its warnings about unused towers."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers
