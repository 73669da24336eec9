"""A plan is the list of arguments with which an experiment's function is called."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from jumpboard.limits import require_size

MAX_RUNS = 100_000
TOY_SEEDS, TOY_CELLS = 2, 4


@dataclass(frozen=True)
class Run:
    model: Any
    data: Any
    recipe: Any
    seed: int
    gpu_seconds: float = 0.0
    dear: bool = False

    @property
    def turn(self) -> tuple[int, bool]:
        """Every cell's first seed comes before any cell's second, and its dear cells come last."""
        return self.seed, self.dear

    @property
    def is_first(self) -> bool:
        """Whether the first, coarse figure needs it."""
        return self.turn == (0, False)


def plan(
    model: Any,
    data: Any,
    recipe: Any = None,
    *,
    seeds: int | Iterable[int] = 1,
    own_samples: bool = False,
    gpu_seconds: float | Callable[[Any, Any, Any], float] = 0.0,
    dear: bool = False,
) -> list[Run]:
    """One run for each combination of the arguments, any of which may be a list. Join plans with `+`.

    An argument is a frozen dataclass, a dict or a plain value. With `own_samples`, each seed trains on the
    data's sample of that number. `gpu_seconds` estimates one run on an H100, as a number or as a function of
    the model, the data and the recipe. A first, coarse figure does without the `dear` runs.
    """
    numbers = range(seeds) if isinstance(seeds, int) else list(seeds)
    cells = list(itertools.product(*(x if isinstance(x, list) else [x] for x in (model, data, recipe))))
    require_size("The plan", len(numbers) * len(cells), MAX_RUNS)
    cost = gpu_seconds if callable(gpu_seconds) else lambda *_: gpu_seconds
    return [
        Run(m, replace(d, sample=seed) if own_samples else d, r, seed, cost(m, d, r), dear)
        for seed in numbers
        for m, d, r in cells
    ]


def toy_plan(runs: list[Run], overrides: Mapping[str, Any]) -> list[Run]:
    """The first cells of the first seeds, shrunk until they take seconds and need no download."""
    seeds = sorted({run.seed for run in runs})[:TOY_SEEDS]
    chosen = [run for seed in seeds for run in [each for each in runs if each.seed == seed][:TOY_CELLS]]
    return [replace(_shrunk(run, overrides), gpu_seconds=0.0) for run in chosen]


def _shrunk(value: Any, overrides: Mapping[str, Any]) -> Any:
    value = value.toy() if hasattr(value, "toy") else value
    is_record = dataclasses.is_dataclass(value)
    if not is_record and not isinstance(value, dict):
        return value
    fields = {
        name: overrides[name] if name in overrides else _shrunk(item, overrides)
        for name, item in (vars(value) if is_record else value).items()
    }
    return replace(value, **fields) if is_record else fields
