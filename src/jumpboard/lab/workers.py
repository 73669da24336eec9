"""Spreading a study over local GPUs or a Slurm cluster, through submitit.

Every worker is the ordinary runner on the same store. The store's locks share out the runs.
"""

import math
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from jumpboard.lab import chapters
from jumpboard.lab.runner import Task, carry_out, deadline_after
from jumpboard.lab.workspace import Workspace, best_device

SLURM_MINUTES = 60  # Slurm needs a time limit; a job that reaches it is queued again
SPARE_MINUTES = 5  # for starting Python and finishing the current step
LOCAL_MINUTES = 30 * 24 * 60  # submitit needs one for local jobs too


@dataclass(frozen=True)
class Worker:
    """One process's share of a study. Its `minutes` count from its own start, after any queue."""

    name: str | None  # None stands for every study
    scale: str
    size: str
    store: Path
    minutes: float | None = None
    device: str | None = None
    gpu: str | None = None  # the one local GPU that it may see
    threads: int | None = None

    def __call__(self) -> None:
        if self.gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpu
        if self.threads:
            torch.set_num_threads(self.threads)
        device = torch.device(self.device) if self.device else best_device()
        workspace = Workspace(device, deadline=deadline_after(self.minutes))
        if failed := carry_out(self.tasks(), workspace).failures:
            raise RuntimeError(f"{len(failed)} runs failed. {failed[0]}")

    def tasks(self) -> list[Task]:
        found = chapters.experiments(self.name)
        return [task for each in found for task in each.tasks(self.scale, self.size, self.store)]

    def checkpoint(self) -> Any:
        """What submitit queues after a pre-emption: the same worker, since the store is its state."""
        return _submitit().helpers.DelayedSubmission(self)


def start_local(worker: Worker, count: int | None = None) -> list[Any]:
    """Start one job a GPU, or `count` of them, which take the GPUs in turn or share the CPU's cores."""
    gpus = _visible_gpus() if worker.device in (None, "cuda") else []
    if not gpus and count is None:
        raise ValueError("There is no CUDA GPU to spread over. Pass --workers N for N processes without one.")
    count = count or len(gpus)
    executor = _submitit().LocalExecutor(_job_folder(worker))
    executor.update_parameters(timeout_min=LOCAL_MINUTES)
    worker = replace(worker, threads=max(1, torch.get_num_threads() // count))
    return [
        executor.submit(replace(worker, gpu=gpus[at % len(gpus)] if gpus else None)) for at in range(count)
    ]


def submit_to_slurm(worker: Worker, count: int) -> list[Any]:
    """Queue an array of jobs with one GPU each. sbatch finds the partition in the environment."""
    submitit = _submitit()
    try:
        executor = submitit.SlurmExecutor(_job_folder(worker))
        executor.update_parameters(
            job_name=f"jumpboard-{worker.name or 'all'}",
            time=math.ceil(worker.minutes or SLURM_MINUTES) + SPARE_MINUTES,
            cpus_per_task=2,
            mem="8G",
            gres=None if worker.device == "cpu" else "gpu:1",
        )
        return list(executor.submit_array([worker] * count))
    except RuntimeError as error:
        raise ValueError(
            f"Slurm did not take the jobs: {error}\nRun this on a node that has sbatch. Set SBATCH_PARTITION "
            "and SBATCH_ACCOUNT if the cluster needs them, and pass --device cpu if it has no GPUs."
        ) from error


def wait_for(jobs: Sequence[Any]) -> list[str]:
    """Wait for local jobs, and say which of them failed. An interruption stops them all."""
    try:
        while not all(job.done() for job in jobs):
            time.sleep(0.2)
    except KeyboardInterrupt:
        for job in jobs:
            job.cancel()
        raise
    failures = []
    for job in jobs:
        error = job.exception() if job.paths.result_pickle.exists() else "it was killed"
        if error:
            failures.append(
                f"Worker {job.job_id} failed: {_cause(str(error))}. Its log is {job.paths.stderr}"
            )
    return failures


def logs(worker: Worker) -> Path:
    return worker.store / (worker.name or "") / ".logs"


def _job_folder(worker: Worker) -> Path:
    try:
        logs(worker).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ValueError(
            f"Cannot write to {worker.store}: {error.strerror}. Choose another --results."
        ) from error
    return logs(worker) / "%j"


def _cause(report: str) -> str:
    """The last line of the traceback, which submitit sets between two rules."""
    parts = re.split(r"\n-{10,}\n", report)
    return parts[len(parts) > 1].strip().splitlines()[-1].rstrip(".")


def _visible_gpus() -> list[str]:
    count = torch.cuda.device_count()
    named = os.environ.get("CUDA_VISIBLE_DEVICES")
    return named.split(",")[:count] if named else [str(index) for index in range(count)]


def _submitit() -> Any:
    try:
        import submitit
    except ImportError as error:
        raise ValueError("Spreading a study needs submitit: pip install submitit") from error
    return submitit
