"""Device selection and deterministic execution."""

import os
from collections.abc import Callable

import torch
from accelerate import PartialState
from accelerate.utils import parse_flag_from_env

from foodtail.core.console import log_message


def is_cpu_forced() -> bool:
    return parse_flag_from_env("ACCELERATE_USE_CPU")


def get_device() -> torch.device:
    """Return this process's device. `PartialState` itself does not read ACCELERATE_USE_CPU."""
    return torch.device("cpu") if is_cpu_forced() else PartialState().device


def run_deterministically(function: Callable[[], None]) -> None:
    """Call `function` with deterministic CUDA kernels, or without them if an operator has none."""
    if get_device().type != "cuda":
        return function()
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    torch.use_deterministic_algorithms(True)
    try:
        return function()
    except RuntimeError as error:
        operator, separator, _ = str(error).partition(" does not have a deterministic impl")
        if not separator:
            raise
    finally:
        torch.use_deterministic_algorithms(False)
    log_message(f"{operator} has no deterministic CUDA kernel, so results can differ between runs.")
    return function()
