"""Carry out runs, record each as it ends, stop in time, and say what happened."""

import contextlib
import datetime
import math
import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from jumpboard.lab import provenance
from jumpboard.lab.checkpoints import Diverged
from jumpboard.lab.downloads import DataError
from jumpboard.lab.locks import claimed
from jumpboard.lab.plans import Run
from jumpboard.lab.seeding import seeded
from jumpboard.lab.soundness import check_tuned_path
from jumpboard.lab.spec import Spec, as_json
from jumpboard.lab.store import Record, is_recorded, record_path, write_record
from jumpboard.lab.tables import as_measurements
from jumpboard.lab.workspace import OutOfTime, Workspace

GRACE_SECONDS = 2  # in which a loop that checks the time can save its state
MAX_FAILURES = 3  # of one experiment in a row, after which its other runs are not tried


@dataclass(frozen=True)
class Task:
    """A run of a plan, the function that measures it, and the folder that holds or awaits its record."""

    measure: Callable[..., Any]
    run: Run
    spec: Spec
    folder: Path
    scale: str
    size: str
    record: Record | None = None

    @property
    def seconds(self) -> float:
        """As recorded at this scale, or else as the plan estimates."""
        return (
            self.record.seconds if self.record and self.record.scale == self.scale else self.run.gpu_seconds
        )


@dataclass
class Ending:
    """Why a series of runs ended: for `time`, by an `interrupt`, or with nothing left to try."""

    cause: str = ""
    failures: list[str] = field(default_factory=list)
    finished: int = 0
    in_flight: str = ""  # whether the run that was cut short is "saved" or "lost"

    def sentence(self, tasks: list[Task], again: str) -> str:
        """Why it ended, what is kept of `tasks` as they now stand, and what to do: `again` goes on."""
        done = sum(task.record is not None for task in tasks)
        kept = f"{done} of {len(tasks)} runs are kept in {tasks[0].folder.parent}"
        if done == len(tasks):
            return f"Done: {kept}."
        if self.failures:
            count = f"{len(self.failures)} runs" if len(self.failures) > 1 else "A run"
            return f"{count} failed: {self.failures[0].rstrip('.')}; {kept}, so mend that and {again}."
        if not self.cause:
            return f"Other processes are working on the rest: {kept}, so wait for them and {again}."
        why = "Time ran out" if self.cause == "time" else "Interrupted"
        if self.in_flight == "saved":
            return f"{why}: {kept}, and the training in progress is saved, so {again} to go on."
        if self.cause == "time" and self.in_flight and not self.finished:
            return f"{why} in a run that cannot be saved halfway: {kept}, so allow more minutes and {again}."
        return f"{why}: {kept}, so {again} to go on with the next."


def deadline_after(minutes: float | None) -> float:
    if minutes is None:
        return math.inf
    if not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be a positive number; got {minutes}.")
    return time.time() + 60 * minutes


def carry_out(tasks: list[Task], workspace: Workspace) -> Ending:
    """Run those that have no record, in turn. Many processes may share a store.

    A run that fails is named in the result, and the rest go on.
    """
    in_turn = sorted((task for task in tasks if task.record is None), key=lambda task: task.run.turn)
    missing = {record_path(task.folder, task.spec): task for task in in_turn}
    ending, commit, streaks = Ending(), provenance.commit(), dict.fromkeys((t.measure for t in tasks), 0)
    try:
        with workspace.bar("runs", len(tasks) - len(missing), len(tasks)) as bar:
            if missing:
                check_tuned_path(workspace.device)
            while True:
                # Each search starts from the first run, and so finds those that a dead process left undone.
                with claimed(missing, is_recorded) as path:
                    if path is None:
                        return ending
                    workspace.check_time()
                    task, ending.in_flight = missing.pop(path), "lost"
                    workspace.saves.clear()
                    try:
                        record = _measure(task, path.stem, workspace, commit)
                    except Exception as error:  # whatever it is, the other runs may still succeed
                        ending.failures.append(_explain(error, task))
                        streaks[task.measure] += 1
                        missing = _still_hopeful(missing, task, error, streaks[task.measure])
                    else:
                        write_record(task.folder, record)
                        ending.finished, streaks[task.measure] = ending.finished + 1, 0
                    ending.in_flight = ""
                bar.update()
    except (OutOfTime, KeyboardInterrupt) as stop:
        ending.cause = "time" if isinstance(stop, OutOfTime) else "interrupt"
        ending.in_flight = "saved" if ending.in_flight and workspace.saves else ending.in_flight
        return ending


def _still_hopeful(
    missing: dict[Path, Task], failed: Task, error: Exception, streak: int
) -> dict[Path, Task]:
    """A download that has just failed is not tried again, and nor is a function that keeps failing."""

    def source(task: Task) -> Any:
        return getattr(task.spec.data, "name", task.spec.data)

    def is_doomed(task: Task) -> bool:
        lacks_data = isinstance(error, DataError) and source(task) == source(failed)
        return task.measure is failed.measure and (lacks_data or streak >= MAX_FAILURES)

    return {path: task for path, task in missing.items() if not is_doomed(task)}


def _explain(error: Exception, task: Task) -> str:
    if isinstance(error, DataError):
        return str(error)
    if isinstance(error, torch.OutOfMemoryError):
        return "the GPU's memory is too small for it (stop other jobs, or use a smaller model or batch)"
    log = task.folder / ".logs" / f"{task.spec.key}.txt"
    log.parent.mkdir(exist_ok=True)
    log.write_text("".join([f"{task.spec}\n", *traceback.format_exception(error)]), encoding="utf-8")
    cause = " ".join("".join(traceback.format_exception_only(error)).split()).rstrip(".")
    return f"{cause} (the traceback is in {log})"


def _measure(task: Task, key: str, workspace: Workspace, commit: str) -> Record:
    spec, wall, busy = task.spec, time.perf_counter(), time.process_time()
    with _stopping_in_time(workspace), workspace.activated(), seeded(spec.seed, workspace.device):
        try:
            measurements = as_measurements(task.measure(spec.model, spec.data, spec.recipe, spec.seed))
        except Diverged:
            measurements = {"diverged": True}
    seconds = time.perf_counter() - wall
    if workspace.device.type == "cpu":  # time spent waiting for a core says nothing about the run
        seconds = min(seconds, time.process_time() - busy)
    return Record(
        key=key,
        spec=as_json(spec),
        size=task.size,
        measurements=measurements,
        device=provenance.device_name(workspace.device),
        versions=provenance.library_versions(),
        commit=commit,
        date=datetime.date.today().isoformat(),
        seconds=round(seconds, 2),
        scale=task.scale,
    )


@contextlib.contextmanager
def _stopping_in_time(workspace: Workspace) -> Iterator[None]:
    """Interrupt even code that never checks the time, such as a download. Windows has no signal for that."""
    left = workspace.deadline - time.time()
    is_main = threading.current_thread() is threading.main_thread()
    if left > 1e8 or not hasattr(signal, "SIGALRM") or not is_main:
        yield
        return
    previous = signal.signal(signal.SIGALRM, lambda *_: workspace.check_time())
    signal.setitimer(signal.ITIMER_REAL, max(left, 0) + GRACE_SECONDS, GRACE_SECONDS)  # C code may drop one
    try:
        yield
    except Exception:
        workspace.check_time()  # or wrap it in an error of its own
        raise
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
