"""Run the chapters' GPU plans under papermill."""

import math
import time
from pathlib import Path

import torch

from jumpboard.lab import chapters
from jumpboard.lab.runner import Task
from jumpboard.lab.store import book_store, own_store
from tools import BUILD, notebooks

LEAST_MINUTES = 1.0  # with less, a visit would be spent on starting up


def run_chapter(name: str, minutes: float, size: str, store: Path | None = None) -> Path:
    (source,) = notebooks.notebook_paths([name])
    if name not in chapters.cells_by_chapter():
        raise ValueError(f"{name} has no experiment to train: all of it runs live.")
    target, parameters = BUILD / "gpu" / source.name, {"scale": "gpu", "minutes": minutes, "size": size}
    executed = notebooks.papermill(source, target, parameters, quiet=False, results=store)
    for cell in executed.cells:
        if ".runs(" in cell.source:
            print(*(o.text for o in cell.get("outputs", []) if o.get("name") == "stdout"), sep="", end="")
    return target


def run_book(minutes: float | None, size: str) -> str:
    """Visit the chapters in rounds: first for as long as a coarse figure should take, then twice as long."""
    if size == "full" and not torch.cuda.is_available():
        raise RuntimeError(
            f"PyTorch {torch.__version__} finds no GPU, and these plans would take days without one. "
            "If you have one, install a build for it from https://pytorch.org/get-started/locally/."
        )
    if minutes is not None and not 0 < minutes < math.inf:
        raise ValueError(f"minutes must be a positive number; got {minutes}.")
    store, end = own_store() if size == "toy" else book_store(), time.time() + 60 * (minutes or math.inf)
    visits = {name: _first_minutes(name, size, store) for name in chapters.cells_by_chapter()}
    while visits := {name: allowed for name, allowed in visits.items() if _missing(name, size, store)}:
        for at, (name, wanted) in enumerate(list(visits.items())):
            if (left := (end - time.time()) / 60) <= 0:
                return "Time ran out: the finished runs are kept, so run the same command again to go on."
            allowed = wanted * min(1, left / sum(list(visits.values())[at:]))
            before, start = len(_missing(name, size, store)), time.time()
            run_chapter(name, allowed, size, store)
            has_failed = time.time() - start < 30 * allowed and len(_missing(name, size, store)) == before
            visits[name] = 0 if has_failed else 2 * wanted
        visits = {name: allowed for name, allowed in visits.items() if allowed}
    failed = [name for name in chapters.cells_by_chapter() if _missing(name, size, store)]
    return (
        f"Runs failed in {', '.join(failed)}; the lines above say why."
        if failed
        else "Every run is recorded."
    )


def _missing(name: str, size: str, store: Path) -> list[Task]:
    experiments = chapters.defined_by(chapters.cells_by_chapter()[name], name)
    return [task for each in experiments for task in each.tasks("gpu", size, store) if task.record is None]


def _first_minutes(name: str, size: str, store: Path) -> float:
    return max(LEAST_MINUTES, sum(t.seconds for t in _missing(name, size, store) if t.run.is_first) / 60)
