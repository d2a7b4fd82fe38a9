"""Scheduling of runs on workers, so that no shared stage is computed twice.

One run at a time executes the stages before phase I, which fill the per-image cache and write
files in the project root. A run that shares a training stage with an active one waits until that
stage is in DVC's run cache.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from foodtail.cli.compare import experiments
from foodtail.cli.compare.fingerprint import (
    Fingerprint,
    are_comparable,
    fingerprint_inputs,
    hash_value,
)
from foodtail.cli.compare.grid import Run
from foodtail.cli.compare.results import RunResult
from foodtail.cli.compare.workers import Environment, list_worker_environments
from foodtail.config.schema import Params
from foodtail.core.console import log_message
from foodtail.core.errors import FoodtailError
from foodtail.stages.input_scan import scan_inputs

POLL_SECONDS = 0.1
UNUSED_SECTIONS = {"phase1": {"phase2", "evaluate", "compute"}, "phase2": {"evaluate", "compute"}}


@dataclass(eq=False)
class Job:
    run: Run
    title: str
    stage_keys: dict[str, str]  # equal for two runs that share the training stage
    experiment: str = ""
    error: str | None = None  # why it did not start
    input_fingerprint: Fingerprint = field(default_factory=dict)


def run_experiments(runs: Sequence[Run]) -> list[RunResult]:
    """Run or reuse each run's experiment. A failed run does not stop the others."""
    experiments.check_git_commit()
    jobs = [
        Job(run, f"[{number}/{len(runs)}] {run.title}", _compute_stage_keys(run.params))
        for number, run in enumerate(runs, 1)
    ]
    environments = list_worker_environments(runs)
    if len(environments) > 1:
        log_message(f"Running up to {len(environments)} runs side by side.")
    Scheduler(environments).run_jobs(jobs)
    # Not earlier: a DVC process that finishes may take over the experiment of one that starts.
    return [_collect_result(job) for job in jobs]


class Scheduler:
    def __init__(self, environments: Sequence[Environment]) -> None:
        self._idle_environments = list(environments)
        self._active: dict[Job, tuple[experiments.ExperimentProcess, Environment]] = {}
        self._started_experiments: set[str] = set()
        self._combined_fingerprint: Fingerprint = {}

    def run_jobs(self, jobs: Sequence[Job]) -> None:
        pending = list(jobs)
        try:
            while pending or self._active:
                self._release_finished_workers()
                if job := self._select_job(pending):
                    pending.remove(job)
                    self._start_job(job)
                elif self._active:
                    time.sleep(POLL_SECONDS)
        finally:  # after Ctrl-C, DVC restores the workspace and deletes its temporary directories
            for process, _ in self._active.values():
                process.wait()

    def _release_finished_workers(self) -> None:
        for job, (process, environment) in list(self._active.items()):
            if (exit_status := process.poll()) is None:
                continue
            del self._active[job]
            self._idle_environments.append(environment)
            if exit_status:
                log_message(f"{job.title}: failed.")

    def _select_job(self, pending: Sequence[Job]) -> Job | None:
        """Return the first of `pending` that can start now."""
        if not (pending and self._idle_environments):
            return None
        keys_in_training: set[str] = set()
        for job, (process, _) in self._active.items():
            stages = process.list_started_stages()
            if "phase1" not in stages:
                return None
            if key := job.stage_keys.get(stages[-1]):
                keys_in_training.add(key)
        return next(
            (job for job in pending if keys_in_training.isdisjoint(job.stage_keys.values())), None
        )

    def _start_job(self, job: Job) -> None:
        try:
            self._identify_experiment(job)
        except FoodtailError as error:
            job.error = str(error)
            log_message(f"{job.title}: failed.")
            return
        name = job.experiment
        if name in self._started_experiments:
            log_message(f"{job.title}: shares {name} with an earlier row.")
        elif experiments.find_experiment_commit(name):
            log_message(f"{job.title}: finished before, as {name}.")
        else:
            log_message(f"{job.title}: running, with its log in {experiments.get_log_file(name)}.")
            environment = self._idle_environments.pop(0)
            process = experiments.ExperimentProcess(name, job.run.params, environment)
            self._active[job] = process, environment
            self._started_experiments.add(name)

    def _identify_experiment(self, job: Job) -> None:
        params = job.run.params
        scan = scan_inputs(params)
        fingerprint = fingerprint_inputs(params, scan)
        if not are_comparable(fingerprint, self._combined_fingerprint):
            raise FoodtailError(
                "Its code, images or models changed after the comparison started, so it is "
                "not comparable with the earlier runs. Run the comparison again."
            )
        self._combined_fingerprint |= fingerprint
        job.input_fingerprint = fingerprint
        job.experiment = experiments.compute_experiment_name(params, scan)


def _compute_stage_keys(params: Params) -> dict[str, str]:
    return {
        stage: hash_value(params.model_dump(exclude=sections))
        for stage, sections in UNUSED_SECTIONS.items()
    }


def _collect_result(job: Job) -> RunResult:
    if job.error is not None:
        return RunResult(job.run, error=job.error)
    try:
        result = experiments.read_experiment(job.experiment, job.run)
    except FoodtailError as error:
        result = RunResult(job.run, error=str(error))
    return replace(result, input_fingerprint=job.input_fingerprint)
