"""MNIST-1D (Greydanus and Kobak, 2024): ten shapes, moved, stretched and buried in noise, as 40 numbers.

Its authors' package makes it offline. It standardises each draw by that draw's own statistics, so one large
draw is made once (in about two minutes), cached, and split.
"""

import functools
import random
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock

from jumpboard.lab.examples import Examples
from jumpboard.lab.files import written_atomically
from jumpboard.lab.workspace import Workspace, current_workspace
from jumpboard.limits import require_size

LENGTH = 40
MAX_DRAW = 10**6
SAMPLES = 5  # disjoint training sets
# The sizes of one training set, and of the validation, held-out and test sets.
COUNTS = {"mnist1d": (16_000, 10_000, 60_000, 100_000), "toy1d": (200, 200, 800, 400)}


class SignalSplits(NamedTuple):
    """Four disjoint parts: to train on, to make choices on, to probe and grow on, and to report on."""

    train: Examples
    validation: Examples
    held_out: Examples
    test: Examples


@dataclass(frozen=True)
class SignalData:
    """Training sample number `sample`, of `train` examples. The other three parts are always the same.

    Samples of one size are disjoint. The first five each begin a set of 16,000, and later ones take what
    those leave, so there are 80 samples of 1,000.
    "toy1d" is a small draw that is never written to disk, for testing experiments.
    """

    name: str
    train: int
    sample: int = 0

    def __post_init__(self) -> None:
        if self.name not in COUNTS:
            raise ValueError(f"There is no data set {self.name!r}; choose from {', '.join(COUNTS)}.")
        most = COUNTS[self.name][0]
        if not 1 <= self.train <= most:
            raise ValueError(f"{self} needs from 1 to {most:,} examples.")
        if not 0 <= self.sample < (count := SAMPLES * (most // self.train)):
            raise ValueError(f"{self} needs a sample below {count}: no more of that size are disjoint.")

    @property
    def classes(self) -> int:
        return 10

    def toy(self) -> "SignalData":
        return SignalData("toy1d", min(self.train, 200), self.sample % SAMPLES)

    def load(self, workspace: Workspace | None = None) -> SignalSplits:
        """Signals of shape (count, 40) on the workspace's device. They are shared: do not write to them."""
        workspace = workspace or current_workspace()
        most, *others = COUNTS[self.name]
        count = SAMPLES * most + sum(others)
        pool = (
            draw(count) if self.name == "toy1d" else _cached(count, workspace.cache / "data" / "mnist1d.npz")
        )
        *samples, validation, held_out, test, _ = pool.split(*[most] * SAMPLES, *others)
        turn, which = divmod(self.sample, SAMPLES)
        parts = samples[which][turn * self.train :][: self.train], validation, held_out, test
        return SignalSplits(*(part.to(workspace.device) for part in parts))


@functools.lru_cache(maxsize=1)
def draw(count: int) -> Examples:
    """`count` examples, a multiple of ten, with the package's default settings and seed."""
    if count < 10 or count % 10:
        raise ValueError(f"A draw holds equally many of ten classes, so ask for 10, 20, ..., not {count}.")
    require_size("The draw", count * LENGTH, MAX_DRAW * LENGTH)
    from mnist1d.data import get_dataset_args, make_dataset  # slow to import

    settings = get_dataset_args()
    settings.num_samples, settings.train_split = count, 1
    python_state, numpy_state = random.getstate(), np.random.get_state()
    try:  # the package seeds both global generators
        made = make_dataset(settings)
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
    return Examples(torch.from_numpy(made["x"]).float(), torch.from_numpy(made["y"]).long())


@functools.lru_cache(maxsize=1)
def _cached(count: int, path: Path) -> Examples:
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_suffix(".lock")):  # one worker draws while the others wait
        try:
            with path.open("rb") as file, np.load(file) as stored:
                if stored["x"].shape == (count, LENGTH):
                    return Examples(torch.from_numpy(stored["x"]), torch.from_numpy(stored["y"]))
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            pass  # missing or damaged, and the draw is the same every time
        examples = draw(count)
        with written_atomically(path) as draft:
            np.savez(draft, x=examples.x.numpy(), y=examples.y.numpy())
        return examples
