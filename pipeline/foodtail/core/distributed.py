"""Collective operations among a stage's processes. With one process, torch is not imported.

Processes exchange bytes and tensors through Accelerate, never pickles.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from foodtail.core.errors import FoodtailError, is_out_of_memory

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import Tensor

PROCESS_GROUP_TIMEOUT = timedelta(hours=24)  # rank 0 may be scanning a large cache

_accelerator_state: Any = None


class PeerFailureError(FoodtailError):
    """A collective operation failed because another process exited."""


def set_process_state(state: Any) -> None:
    """Register Accelerate's `state`, after the process group is initialized."""
    global _accelerator_state
    _accelerator_state = state


def get_world_size() -> int:
    return _accelerator_state.num_processes if _accelerator_state else 1


def get_rank() -> int:
    return _accelerator_state.process_index if _accelerator_state else 0


def is_main_process() -> bool:
    """Return whether this is rank 0, which logs and writes outputs and the cache."""
    return get_rank() == 0


def get_rank_slice() -> slice:
    """Return the strided slice of a sequence that this rank processes."""
    return slice(get_rank(), None, get_world_size())


def all_reduce_sum(tensor: Tensor) -> Tensor:
    """Return the sum of `tensor` over all ranks."""
    if get_world_size() == 1:
        return tensor
    from accelerate.utils import reduce

    with _convert_communication_errors():
        return reduce(tensor.to(_accelerator_state.device), "sum").to(tensor.device)


def all_gather_bytes(content: bytes) -> list[bytes]:
    """Return every rank's `content`, in rank order."""
    if get_world_size() == 1:
        return [content]
    import torch
    from accelerate.utils import gather

    device = _accelerator_state.device
    with _convert_communication_errors():
        lengths = gather(torch.tensor([len(content)], device=device)).tolist()
        padded = bytearray(content.ljust(1 + max(lengths)))
        rows = gather(torch.frombuffer(padded, dtype=torch.uint8)[None].to(device)).cpu().numpy()
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def all_gather_arrays(arrays: dict[str, ndarray]) -> dict[str, ndarray]:
    """Return the union of every rank's `arrays`."""
    if get_world_size() == 1:
        return arrays
    from safetensors.numpy import load, save

    return {
        name: array
        for content in all_gather_bytes(save(arrays))
        for name, array in load(content).items()
    }


@contextmanager
def _convert_communication_errors() -> Iterator[None]:
    """Convert communication errors to PeerFailureError. Gloo raises them as RuntimeError."""
    from torch.distributed import DistError

    try:
        yield
    except RuntimeError as error:
        is_communication_error = isinstance(error, DistError) or "gloo" in str(error).lower()
        if is_out_of_memory(error) or not is_communication_error:
            raise
        raise PeerFailureError(f"Another process has exited: {error}") from error
