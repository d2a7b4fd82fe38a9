"""How many runs execute side by side, and the environment variables of each worker."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from foodtail.cli.compare.experiments import list_modified_files
from foodtail.cli.compare.grid import Run
from foodtail.config.params_file import load_params
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.stages import paths

type Environment = dict[str, str]


def list_worker_environments(runs: Sequence[Run]) -> list[Environment]:
    """Return one environment for each of `compute.processes`, or if that is 1, for each GPU."""
    if len(runs) == 1 or any(run.params.compute.world_size > 1 for run in runs):
        return [{}]
    process_count, gpu_ids = load_params(paths.PARAMS).compute.processes, list_gpu_ids()
    if 0 < len(gpu_ids) < process_count:
        raise FoodtailError(
            f"compute.processes is {process_count}, but this machine has {len(gpu_ids)} GPUs."
        )
    worker_count = process_count if process_count > 1 else len(gpu_ids)
    if worker_count < 2:
        return [{}]
    if modified_file := _find_modified_import():
        log_message(
            f"Running one at a time, because {modified_file} is on Python's import path and has "
            "uncommitted changes, which DVC stashes whenever it starts a run. Commit it."
        )
        return [{}]
    # A run keeps its thread count, which affects rounding. So idle threads must not busy-wait.
    shared = {"OMP_WAIT_POLICY": "PASSIVE"}
    gpu_environments = [shared | {"CUDA_VISIBLE_DEVICES": gpu_id} for gpu_id in gpu_ids]
    return gpu_environments[:worker_count] or [shared] * worker_count


def list_gpu_ids() -> list[str]:
    """Return the value of CUDA_VISIBLE_DEVICES that selects each usable GPU."""
    import torch

    from foodtail.core.device import is_cpu_forced

    gpu_count = 0 if is_cpu_forced() else torch.cuda.device_count()
    if visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return [gpu_id.strip() for gpu_id in visible_devices.split(",")][:gpu_count]
    return [str(index) for index in range(gpu_count)]


def _find_modified_import() -> Path | None:
    """Return a modified file that a run would import from the workspace, and not from its copy."""
    import_paths = {Path(entry).resolve() for entry in sys.path}
    return next((file for file in list_modified_files() if import_paths & set(file.parents)), None)
