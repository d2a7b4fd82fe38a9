"""Runs side by side, with simulated DVC processes and GPUs."""

from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from helpers import commit_all, edit_params, make_dvc_project, write_params

from foodtail.cli.compare import experiments, scheduler, workers
from foodtail.cli.compare.fingerprint import hash_value
from foodtail.cli.compare.grid import Grid
from foodtail.cli.compare.results import RunResult
from foodtail.core.errors import FoodtailError

STAGE_SECTIONS = {  # the params that each stage adds to those of the previous ones
    "features": "seed",
    "phase1": "phase1",
    "phase2": "phase2",
    "evaluate": "evaluate",
}
STAGE_TICKS = {"features": 2, "phase1": 20, "phase2": 10, "evaluate": 1}


class FakeDvc:
    """Executes stages on a simulated clock, and skips those that are in its run cache."""

    def __init__(self):
        self.run_cache, self.finished, self.processes = set(), set(), []
        self.computed_stages, self.tick_count, self.max_process_count = [], 0, 0
        self.failing_stage = None

    def start_process(self, name, params, environment):
        process = SimpleNamespace(stages=[], status=None, environment=environment, is_awaited=False)
        process.steps = self._execute_stages(process, name, params)
        process.poll = lambda: process.status
        process.list_started_stages = lambda: process.stages
        process.wait = lambda: setattr(process, "is_awaited", True)
        self.processes.append(process)
        return process

    def advance_clock(self, _seconds):
        active = [process for process in self.processes if process.status is None]
        gpu_ids = [process.environment.get("CUDA_VISIBLE_DEVICES") for process in active]
        assert None in gpu_ids or len(set(gpu_ids)) == len(gpu_ids)
        assert sum("phase1" not in process.stages for process in active) <= 1
        self.tick_count += 1
        self.max_process_count = max(self.max_process_count, len(active))
        for process in active:
            process.status = next(process.steps)

    def read_experiment(self, name, run):
        if name not in self.finished:
            raise FoodtailError("The stage failed.")
        return RunResult(run, name)

    def _execute_stages(self, process, name, params):
        key = ""
        for stage, section in STAGE_SECTIONS.items():
            key += repr(getattr(params, section))
            process.stages.append(stage)
            if key not in self.run_cache:
                self.computed_stages.append(stage)
                yield from [None] * STAGE_TICKS[stage]
            if stage == self.failing_stage:
                self.failing_stage = None
                yield 1
            self.run_cache.add(key)
        self.finished.add(name)
        yield 0


@pytest.fixture
def fake_dvc(monkeypatch):
    fake = FakeDvc()
    write_params()
    for module, replacements in {
        experiments: {
            "ExperimentProcess": fake.start_process,
            "check_git_commit": lambda: None,
            "compute_experiment_name": lambda params, _: hash_value(params.model_dump()),
            "find_experiment_commit": fake.finished.__contains__,
            "read_experiment": fake.read_experiment,
        },
        scheduler: {
            "time": SimpleNamespace(sleep=fake.advance_clock),
            "scan_inputs": lambda _: None,
            "fingerprint_inputs": lambda *_: {},
        },
        workers: {"list_modified_files": list},
    }.items():
        for name, replacement in replacements.items():
            monkeypatch.setattr(module, name, replacement)
    return fake


def mock_gpus(monkeypatch, gpu_count, visible_devices=None):
    monkeypatch.setenv("ACCELERATE_USE_CPU", "false")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpu_count)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible_devices:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)


def build_runs(*settings, seeds="0,1", process_count=1):
    edit_params({"compute": {"processes": process_count}})
    return Grid.parse(None, [], list(settings), [], seeds, 1).build_runs()


@pytest.mark.parametrize("gpu_count", [1, 2, 4])
def test_each_shared_stage_is_computed_once_on_any_number_of_gpus(gpu_count, fake_dvc, monkeypatch):
    mock_gpus(monkeypatch, gpu_count)
    runs = build_runs("phase1.epochs=1,2", "phase2.k=0,1", "evaluate.groups=mean,thirds")
    results = scheduler.run_experiments(runs)
    assert [(result.run, result.error) for result in results] == [(run, None) for run in runs]
    expected = {"features": 2, "phase1": 4, "phase2": 8, "evaluate": 16}
    assert Counter(fake_dvc.computed_stages) == expected
    assert fake_dvc.max_process_count == gpu_count
    sequential_ticks = sum(STAGE_TICKS[stage] + 1 for stage in fake_dvc.computed_stages)
    assert fake_dvc.tick_count < 1.3 * sequential_ticks / gpu_count


def test_waiting_run_computes_the_shared_stage_if_the_first_fails(fake_dvc):
    fake_dvc.failing_stage = "phase1"
    results = scheduler.run_experiments(build_runs("phase2.k=0,1,3", seeds="0", process_count=3))
    assert [result.error for result in results] == ["The stage failed.", None, None]
    assert fake_dvc.computed_stages.count("phase1") == 2


def test_interrupted_comparison_resumes_with_another_process_count(fake_dvc, monkeypatch):
    def interrupt_after_first_run(seconds):
        if fake_dvc.finished:
            raise KeyboardInterrupt
        fake_dvc.advance_clock(seconds)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(scheduler.time, "sleep", interrupt_after_first_run)
        scheduler.run_experiments(build_runs("phase2.k=0,1", process_count=2))
    assert all(process.is_awaited or process.status == 0 for process in fake_dvc.processes)
    finished_count = len(fake_dvc.finished)
    fake_dvc.processes.clear()
    assert not any(result.error for result in scheduler.run_experiments(build_runs("phase2.k=0,1")))
    assert 0 < len(fake_dvc.processes) == 4 - finished_count


@pytest.mark.usefixtures("fake_dvc")
@pytest.mark.parametrize(
    ("gpu_count", "visible_devices", "process_count", "setting", "expected"),
    [
        (0, None, 1, "phase2.k=0", [None]),
        (0, None, 3, "phase2.k=0", [None] * 3),
        (3, None, 1, "phase2.k=0", ["0", "1", "2"]),
        (3, None, 2, "phase2.k=0", ["0", "1"]),
        (2, "5, GPU-ab12", 1, "phase2.k=0", ["5", "GPU-ab12"]),
        (4, None, 4, "compute.processes=4", [None]),
    ],
)
def test_worker_environments(
    gpu_count, visible_devices, process_count, setting, expected, monkeypatch
):
    mock_gpus(monkeypatch, gpu_count, visible_devices)
    environments = workers.list_worker_environments(
        build_runs(setting, process_count=process_count)
    )
    assert [environment.get("CUDA_VISIBLE_DEVICES") for environment in environments] == expected
    assert not any("OMP_NUM_THREADS" in environment for environment in environments)


def test_more_processes_than_gpus_is_an_error(monkeypatch):
    write_params()
    mock_gpus(monkeypatch, 2)
    with pytest.raises(FoodtailError, match="processes is 3, but this machine has 2 GPUs"):
        workers.list_worker_environments(build_runs("phase2.k=0", process_count=3))


def test_runs_are_sequential_if_dvc_would_stash_imported_code(monkeypatch, capsys):
    make_dvc_project(Path(), {})
    Path("src").mkdir()
    Path("src/my_losses.py").write_text("epsilon = 1")
    commit_all(".")
    monkeypatch.syspath_prepend(Path("src").absolute())
    runs = build_runs("phase2.k=0", process_count=2)
    assert len(workers.list_worker_environments(runs)) == 2
    Path("src/my_losses.py").write_text("epsilon = 30")
    assert workers.list_worker_environments(runs) == [{}]
    assert "my_losses.py is on Python's import path" in capsys.readouterr().err
