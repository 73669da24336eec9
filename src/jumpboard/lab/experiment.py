"""An experiment: one function, which stands in a chapter, and two plans of arguments for it."""

import functools
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from jumpboard.lab.digests import code_digest
from jumpboard.lab.plans import Run, toy_plan
from jumpboard.lab.runner import Task, carry_out
from jumpboard.lab.spec import Spec, classes_in
from jumpboard.lab.store import Record, book_store, own_store, read_records
from jumpboard.lab.tables import tidy
from jumpboard.lab.workspace import Workspace

SCALES, SIZES = ("laptop", "gpu"), ("full", "toy")
GPU_MINUTES = 10


@dataclass(frozen=True, eq=False)
class Experiment:
    """`measure(model, data, recipe, seed)` returns a dict of results, or a list of them for several rows.

    `laptop` and `gpu` come from `plan`. Records go to the folder of the `study`, where `kind` tells its
    experiments apart. Raise `revision` when an edit changes what the book has recorded. At toy size, the
    package's data and recipes shrink by themselves, and `toy` gives other values to fields by their names.
    """

    study: str
    measure: Callable[[Any, Any, Any, int], Any]
    _: KW_ONLY
    laptop: list[Run]
    gpu: list[Run]
    kind: str = ""
    revision: int = 1
    toy: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"\w[\w-]*", self.study):
            raise ValueError(f"A study's name becomes a folder's, so use letters and digits: {self.study!r}.")
        if not (self.laptop and self.gpu):
            raise ValueError("A plan has no runs. Give it at least one seed, and one value of each argument.")
        object.__setattr__(self, "kind", self.kind or self.study)

    def runs(
        self, scale: str = "laptop", minutes: float | None = None, size: str = "full", *, share: float = 1.0
    ) -> pd.DataFrame:
        """The book's runs and yours, after carrying out those of the plan `scale` that your store lacks.

        The experiments of a notebook have `minutes` between them, and this one may take a `share` of what is
        left. `None` means none for `laptop`, and ten for `gpu` or at toy size. The column `whose` is "book"
        or "yours", followed by ", gpu" for that plan and by ", toy" for that size.
        """
        if minutes is None:
            minutes = 0 if (scale, size) == ("laptop", "full") else GPU_MINUTES
        if not (isinstance(minutes, Real) and minutes >= 0):
            raise ValueError(f"minutes must be None, or a number of at least 0; got {minutes!r}.")
        tasks = functools.partial(self.tasks, scale, size, own_store())
        if minutes:
            self._run(tasks, float(minutes), share)
        tables = [tidy(records, whose, planned) for whose, (records, planned) in self._the_books().items()]
        if own_store().resolve() != book_store().resolve():
            whose = "yours" + ", gpu" * (scale == "gpu") + ", toy" * (size == "toy")
            tables.append(tidy([task.record for task in tasks() if task.record], whose, len(tasks())))
        tables = [table for table in tables if len(table)] or [
            pd.DataFrame(columns=["whose", "seed", "diverged"])
        ]
        return pd.concat(tables, ignore_index=True)

    def tasks(self, scale: str, size: str, store: Path) -> list[Task]:
        """The runs of one plan in their turn, each with its record if `store` has one."""
        if scale not in SCALES or size not in SIZES:
            raise ValueError(
                f'scale is "laptop" or "gpu", and size is "full" or "toy"; got {scale!r} and {size!r}.'
            )
        runs = sorted(getattr(self, scale), key=lambda run: run.turn)
        is_book = store.resolve() == book_store().resolve()
        if size == "toy":
            if is_book:
                raise ValueError("Toy runs do not belong in the book. Choose another folder for them.")
            runs = toy_plan(runs, self.toy)
        code = functools.cache(lambda classes: "" if is_book else code_digest(self.measure, classes, size))
        by_seed, tasks = defaultdict(list), dict[str, Task]()
        for record in self.records(store):
            if record.size == size:
                by_seed[record.spec["seed"]].append(record)
        for run in runs:
            arguments = run.model, run.data, run.recipe
            spec = Spec(self.kind, self.revision, *arguments, run.seed, code(classes_in(arguments)))
            found = next((record for record in by_seed[run.seed] if spec.describes(record.spec)), None)
            tasks.setdefault(spec.key, Task(self.measure, run, spec, store / self.study, scale, size, found))
        return list(tasks.values())

    def records(self, store: Path) -> list[Record]:
        """All of this kind in `store`, whether or not a plan has them."""
        return [r for r in read_records(store / self.study).values() if r.spec["kind"] == self.kind]

    def _the_books(self) -> dict[str, tuple[list[Record], int]]:
        """A reader's edit of the `laptop` plan leaves the book's runs as they are."""
        planned = self.tasks("laptop", "full", book_store())
        order = {task.record.key: at for at, task in enumerate(planned) if task.record}
        current = [
            record for record in self.records(book_store()) if record.spec["revision"] == self.revision
        ]
        laptop = [record for record in current if record.scale == "laptop" or record.key in order]
        laptop.sort(key=lambda record: order.get(record.key, math.inf))
        gpu = self.tasks("gpu", "full", book_store()) if any(r.scale == "gpu" for r in current) else []
        return {
            "book": (laptop, len(planned)),
            "book, gpu": ([task.record for task in gpu if task.record], len(gpu)),
        }

    def _run(self, tasks: Callable[[], list[Task]], minutes: float, share: float) -> None:
        start, planned = time.time(), tasks()
        allowed = share * _CLOCK.seconds_left((self.study, self.kind), minutes)
        workspace = Workspace(deadline=start + allowed, progress=True)
        if warning := without_gpu(planned, workspace.device):
            print(warning)
        ending = carry_out(planned, workspace)
        _CLOCK.spent += math.inf if ending.cause == "interrupt" else time.time() - start
        print(ending.sentence(tasks(), "run this cell again"))


def without_gpu(tasks: list[Task], device: torch.device) -> str:
    """A warning, if a plan that was meant for a GPU is about to run on a CPU."""
    if device.type != "cpu" or not any((t.scale, t.size, t.record) == ("gpu", "full", None) for t in tasks):
        return ""
    return (
        f"PyTorch {torch.__version__} finds no GPU, and on a CPU the gpu plan can take days. Choose the "
        "scale laptop, or install a build for your GPU from https://pytorch.org/get-started/locally/."
    )


@dataclass
class _Clock:
    """The minutes that a notebook's experiments share. Running any of them a second time winds it up."""

    minutes: float = 0.0
    spent: float = 0.0
    served: set[tuple[str, str]] = field(default_factory=set)

    def seconds_left(self, experiment: tuple[str, str], minutes: float) -> float:
        if experiment in self.served or minutes != self.minutes:
            self.minutes, self.spent, self.served = minutes, 0.0, set()
        self.served.add(experiment)
        return 60 * minutes - self.spent if self.spent < 60 * minutes else 0.0


_CLOCK = _Clock()
