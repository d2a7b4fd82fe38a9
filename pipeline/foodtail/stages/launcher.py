"""Running a stage in this process, or on the processes that `compute` configures."""

import importlib
import os
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from foodtail.config.params_file import load_params
from foodtail.config.schema import ComputeParams, Params
from foodtail.core import distributed
from foodtail.core.allocator import retain_freed_memory
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError, explain_missing_inputs
from foodtail.stages import paths


def run_stage(stage: str) -> None:
    params = load_params(paths.PARAMS)
    compute = params.compute
    if compute.world_size == 1 or not _is_distributed(stage, params):
        _run_in_process(stage, params)
        return
    join_note = f", once `foodtail join` runs on {compute.machines - 1} more machines"
    log_message(
        f"Running on {compute.world_size} processes{join_note if compute.machines > 1 else ''}."
    )
    _start_processes(compute, 0, stage)


def join_cluster(machine: int) -> None:
    """Run this machine's workers for each distributed stage that machine 0 starts."""
    while True:
        compute = load_params(paths.PARAMS).compute
        if not 0 < machine < compute.machines:
            raise FoodtailError(
                f"compute.machines is {compute.machines}, so there is no machine {machine}. "
                "Machine 0 runs `dvc repro`, and the others join from index 1."
            )
        log_message(f"Waiting for a stage from {compute.address}.")
        with suppress(distributed.PeerFailureError):
            _start_processes(compute, machine, "")


def _is_distributed(stage: str, params: Params) -> bool:
    return {
        "caption": params.caption.uses_captioner,
        "features": True,
        "phase1": True,
        "phase2": params.phase2.enabled,
    }.get(stage, False)


def _run_in_process(stage: str, params: Params) -> None:
    with explain_missing_inputs():
        module = importlib.import_module(f"foodtail.stages.{stage}")
        if "torch" in sys.modules:
            from foodtail.core.device import run_deterministically

            run_deterministically(partial(module.run_stage, params))
        else:
            module.run_stage(params)


def _find_loopback_interface() -> str:
    """Return the name, which Gloo matches exactly and which differs between operating systems."""
    import psutil

    interfaces = psutil.net_if_addrs().items()
    return next(name for name, entries in interfaces if "127.0.0.1" in (e.address for e in entries))


def _start_processes(compute: ComputeParams, machine: int, stage: str) -> None:
    """Run this machine's workers. If one fails, torch terminates the others."""
    import torch
    from torch.multiprocessing.spawn import ProcessExitedException, start_processes

    from foodtail.core.device import is_cpu_forced

    gpu_count = 0 if is_cpu_forced() else torch.cuda.device_count()
    if 0 < gpu_count < compute.processes:
        raise FoodtailError(
            f"compute.processes is {compute.processes}, but this machine has {gpu_count} GPUs."
        )
    environment = {
        "WORLD_SIZE": str(compute.world_size),
        "LOCAL_WORLD_SIZE": str(compute.processes),
    }
    environment["OMP_NUM_THREADS"] = str(max(1, torch.get_num_threads() // compute.processes))
    if not gpu_count:
        environment["ACCELERATE_USE_CPU"] = "true"
    if compute.address:
        environment["MASTER_ADDR"] = compute.address.rpartition(":")[0]
    else:
        interface = _find_loopback_interface()
        environment |= dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), interface)
    with TemporaryDirectory() as temporary_directory:
        arguments = compute, machine, stage, environment, Path(temporary_directory)
        try:
            start_processes(_run_worker, arguments, compute.processes)
        except ProcessExitedException as error:
            messages = sorted(
                {file.read_text("utf-8") for file in Path(temporary_directory).glob("error-*")}
            )
            if messages:
                raise FoodtailError("\n".join(messages)) from error
            raise distributed.PeerFailureError(
                f"A worker was killed or disconnected: {error}."
            ) from error


def _run_worker(
    local_rank: int,
    compute: ComputeParams,
    machine: int,
    stage: str,
    environment: dict[str, str],
    temporary_directory: Path,
) -> None:
    rank = machine * compute.processes + local_rank
    os.environ.update(environment, RANK=str(rank), LOCAL_RANK=str(local_rank))
    if rank:  # SQLite cannot be shared safely over a network
        os.environ["FOODTAIL_STORE"] = str(temporary_directory / "store")
    import torch
    from accelerate import PartialState

    from foodtail.core.rendezvous import close_rendezvous, wait_for_new_rendezvous

    retain_freed_memory()
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    if compute.address and machine:
        wait_for_new_rendezvous(compute.address)
    rendezvous_file = temporary_directory / "rendezvous"
    state = PartialState(
        cpu="ACCELERATE_USE_CPU" in environment,
        init_method=f"tcp://{compute.address}" if compute.address else rendezvous_file.as_uri(),
        rank=rank,
        world_size=compute.world_size,
        timeout=distributed.PROCESS_GROUP_TIMEOUT,
    )
    assert state.num_processes == compute.world_size
    distributed.set_process_state(state)
    try:
        stage = distributed.all_gather_bytes(stage.encode())[0].decode()  # rank 0 names it
        if compute.address and not rank:
            close_rendezvous(compute.address)
        _run_in_process(stage, load_params(paths.PARAMS))
        distributed.all_gather_bytes(b"")  # a barrier, before any machine awaits the next stage
    except distributed.PeerFailureError:
        sys.exit(1)
    except (FoodtailError, OSError) as error:
        (temporary_directory / f"error-{rank}").write_text(str(error), "utf-8")
        sys.exit(1)
    state.destroy_process_group()
