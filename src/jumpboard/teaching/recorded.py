"""The runs that a chapter draws: the book's, and at `gpu` scale the reader's own beside them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from jumpboard import studies
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.inventory import inventory
from jumpboard.runs.runner import deadline_after, run_study, warn_without_gpu
from jumpboard.runs.store import Record, book_store, own_store
from jumpboard.teaching.outputs import literal, publish

_SIZE_LABELS = {"full": "", "short": ", shortened study", "toy": ", toy size on made-up data"}


@dataclass(frozen=True, eq=False)
class Runs:
    """The records of one study at one size, from the `book`'s store or `yours`."""

    origin: str
    size: str
    records: list[Record]
    planned: int
    table: pd.DataFrame

    @property
    def label(self) -> str:
        return ("Recorded" if self.origin == "book" else "Your runs") + _SIZE_LABELS[self.size]

    @property
    def provenance(self) -> str:
        devices = " and ".join(sorted({record.device for record in self.records}))
        dates = sorted({record.date for record in self.records})
        when = dates[0] if len(dates) == 1 else f"{dates[0]} to {dates[-1]}"
        return f"{len(self.records)} of {self.planned} runs, measured on {devices}, {when}."

    def beside(self, other: "Runs") -> "Runs":
        """These runs and another study's, for the caption of a figure that draws both."""
        return replace(self, records=self.records + other.records, planned=self.planned + other.planned)


@dataclass(frozen=True)
class StudyRuns:
    """Iterate to draw whatever exists. Claims rest on `full` and `short`, which are the book's."""

    full: Runs | None
    short: Runs | None
    yours: Runs | None

    def __iter__(self) -> Iterator[Runs]:
        return (runs for runs in (self.full, self.short, self.yours) if runs)


def study_runs(name: str, scale: str, minutes: float, size: str) -> StudyRuns:
    """Read a study's records and say what is missing. At `gpu` scale, first train for up to `minutes`."""
    if scale not in ("laptop", "gpu"):
        raise ValueError(f'scale is "laptop" or "gpu"; got {scale!r}.')
    yours = None
    if scale == "gpu":
        workspace = Workspace(deadline=deadline_after(minutes), progress=True)
        warn_without_gpu(name, size, workspace)
        run_study(name, size, own_store(), workspace)
        yours = _read(name, size, "yours", own_store())
    full, short = (_read(name, book_size, "book", book_store()) for book_size in ("full", "short"))
    notes = [_coverage(name, full, short)]
    if scale == "gpu" and yours is None:
        notes.append(
            f"None of your runs ended within {minutes} minutes. Allow more: they go on where they stopped."
        )
    publish(":::{note}\n" + "\n\n".join(notes) + "\n:::", f"<Study {name}>", study=name)
    return StudyRuns(full, short, yours)


def _read(name: str, size: str, origin: str, store: Path) -> Runs | None:
    held = inventory(name, size, store)
    if not held.recorded:
        return None
    return Runs(origin, size, held.recorded, held.planned, studies.load(name).table(held.recorded))


def _coverage(name: str, full: Runs | None, short: Runs | None) -> str:
    needs = (
        "a CPU is enough" if getattr(studies.load(name), "ON_A_CPU", False) else "at full size it needs a GPU"
    )
    command = f"`jumpboard study {name}` runs it; {needs}."
    if full:
        extent = "recorded" if len(full.records) == full.planned else "partly recorded"
        return f"The study `{name}` is {extent}: {literal(full.provenance)} {command}"
    missing = f"The study `{name}` has no recorded run at full size."
    if short:
        missing += " What follows is a smaller version, run on a CPU."
    return f"{missing} {command}"
