"""Training checkpoints after each epoch, kept in the cache because DVC clears stage outputs.

The file name is a hash of the run's settings and inputs, so no other run can resume from it. The
content is a CRC-32 and then safetensors. A file with a wrong checksum is treated as missing.
"""

import hashlib
import json
import zlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from torch.optim import Optimizer

from foodtail.core import distributed
from foodtail.core.digests import hash_file
from foodtail.core.files import write_atomically
from foodtail.core.locations import get_checkpoint_directory
from foodtail.training.curve import Curve
from foodtail.training.gradient_sync import broadcast_parameters
from foodtail.training.method import Method


@dataclass(frozen=True)
class TrainingState:
    method: Method
    optimizer: Optimizer
    scaler: torch.amp.GradScaler
    curve: Curve

    @classmethod
    def create(cls, method: Method) -> TrainingState:
        broadcast_parameters(method.trainable_modules.to(method.device))
        backbone = method.classifier.backbone
        can_underflow = backbone is not None and backbone.runtime.dtype == torch.float16
        scaler = torch.amp.GradScaler(method.device.type, enabled=can_underflow)
        return cls(method, method.create_optimizer(), scaler, [])

    def get_generators(self) -> dict[str, torch.Generator]:
        """Return the method's generator and the global ones that dropout uses."""
        generators = {"method": self.method.generator, "cpu": torch.default_generator}
        if self.method.device.type == "cuda":
            generators["cuda"] = torch.cuda.default_generators[torch.cuda.current_device()]
        return generators


class CheckpointFile:
    def __init__(self, settings: Sequence[object], input_files: Sequence[Path]) -> None:
        self._settings, self._input_files = settings, input_files
        self._is_used = False

    @cached_property
    def file(self) -> Path:
        self._is_used = True
        key_components = [
            repr(self._settings),
            *(hash_file(file).hex() for file in self._input_files),
        ]
        name = hashlib.sha256("".join(key_components).encode()).hexdigest()[:24]
        return get_checkpoint_directory() / name

    def save(self, state: TrainingState) -> None:
        if not distributed.is_main_process():
            return
        metadata = json.dumps({"curve": state.curve, "scaler": state.scaler.state_dict()})
        tensors = {
            "metadata/json": torch.tensor(list(metadata.encode()), dtype=torch.uint8),
            "metadata/label_mass": state.method.label_mass,
            **{
                f"weights/{name}": value
                for name, value in state.method.trainable_modules.state_dict().items()
            },
            **{
                f"random/{name}": generator.get_state()
                for name, generator in state.get_generators().items()
            },
            **{
                f"optimizer/{index} {name}": value
                for index, parameter_state in state.optimizer.state_dict()["state"].items()
                for name, value in parameter_state.items()
                if value is not None
            },
        }
        content = safetensors.torch.save(
            {name: tensor.contiguous().cpu() for name, tensor in tensors.items()}
        )
        # The same run in another project may finish first, and delete this temporary file.
        with (
            suppress(FileNotFoundError),
            write_atomically(self.file) as temporary_file,
            temporary_file.open("wb") as file,
        ):
            file.writelines([zlib.crc32(content).to_bytes(4), content])

    def restore(self, state: TrainingState) -> None:
        """Load the checkpoint into a newly created `state`, if a valid one exists."""
        local_content = self._read_content() if distributed.is_main_process() else b""
        if not (content := distributed.all_gather_bytes(local_content)[0]):
            return
        saved: dict[str, dict[str, Tensor]] = {"optimizer": {}}
        for key, value in safetensors.torch.load(content).items():
            section, _, name = key.partition("/")
            saved.setdefault(section, {})[name] = value
        state.method.trainable_modules.load_state_dict(saved["weights"])
        for name, generator in state.get_generators().items():
            generator.set_state(saved["random"].get(name, generator.get_state()))
        optimizer_state = state.optimizer.state_dict()
        for key, value in saved["optimizer"].items():
            index, name = key.split()
            optimizer_state["state"].setdefault(int(index), {})[name] = value
        state.optimizer.load_state_dict(optimizer_state)
        state.method.label_mass = saved["metadata"]["label_mass"]
        metadata = json.loads(saved["metadata"]["json"].numpy().tobytes())
        if metadata["scaler"]:
            state.scaler.load_state_dict(metadata["scaler"])
        state.curve.extend(metadata["curve"])

    def _read_content(self) -> bytes:
        """Return the safetensors content, or no bytes if the file is missing or corrupt."""
        with suppress(FileNotFoundError), self.file.open("rb") as file:
            checksum, content = file.read(4), file.read()
            if checksum == zlib.crc32(content).to_bytes(4):
                return content
        return b""

    def delete(self) -> None:
        """Delete the checkpoint and any temporary file that a killed process left."""
        if self._is_used:
            for file in self.file.parent.glob(f"{self.file.name}*"):
                file.unlink(missing_ok=True)
