"""What `trial` and `compare` share: the data and their checks, the scores of each run, and the leads."""

import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from torch import Tensor, nn

from jumpboard.growth.copies import refuse_overlap
from jumpboard.growth.dependence import MIN_GROUPS, SAY_SO, Reading, require_fixed_order, spread_of
from jumpboard.growth.plumbing.answers import answers_of
from jumpboard.growth.plumbing.batches import read_batches, tensors_in
from jumpboard.growth.plumbing.losses import LossFn, NonFiniteLossError, mean_loss, scores
from jumpboard.growth.plumbing.modes import evaluation, private_randomness
from jumpboard.growth.plumbing.sketches import sketch
from jumpboard.growth.plumbing.storing import Frozen, rereadable
from jumpboard.growth.temperature import Refit, fold_temperature, refit_temperature

MAX_SEEDS = 100
INSPECTED_EXAMPLES = 200_000  # of the training set, which may have no end


class Lead(NamedTuple):
    gain: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.gain:.2g} [{self.low:.2g}, {self.high:.2g}]"


def lead_interval(differences: np.ndarray, groups: np.ndarray | None = None, delta: float = 0.05) -> Lead:
    """The mean of a (seeds, examples) table, with an interval at 1 − `delta` that takes both as samples.

    Each source of error has Student's factor for its own count (Banerjee's interval). That errs on the safe
    side, where pooling the degrees of freedom would trust a spread that three seeds happened to understate.
    """
    gain = float(differences.mean())
    if len(differences) < 2:
        return Lead(gain, -math.inf, math.inf)
    spreads = spread_of(differences.mean(1)), spread_of(differences.mean(0), groups)
    half = math.hypot(*(special.stdtrit(each.freedom, 1 - delta / 2) * each.error for each in spreads))
    return Lead(gain, gain - half, gain + half)


def require_seeds(seeds: int) -> None:
    if not isinstance(seeds, Integral) or not 2 <= seeds <= MAX_SEEDS:
        raise ValueError(
            f"seeds counts the runs of each arm: 2 to {MAX_SEEDS}, as one shows no spread; got {seeds!r}."
        )


def inspect_training_set(model: nn.Module, train: Iterable[Any], loss_fn: LossFn | None) -> np.ndarray:
    """Sketch the examples. Score the first batch, and any that has a new extreme label or is not finite."""
    sketches, count, least, most = list[np.ndarray](), 0, math.inf, -math.inf
    for batch in read_batches(train, nn.Identity()):
        y, tensors = batch.targets, tensors_in((batch.args, batch.kwargs, batch.targets))
        ends = (int(y.min()), int(y.max())) if isinstance(y, Tensor) and not y.is_floating_point() else (0, 0)
        if ends[0] < least or ends[1] > most or not all(x.is_sparse or x.isfinite().all() for x in tensors):
            try:
                with evaluation(model):
                    list(scores(model, [batch], loss_fn))
            except ValueError as error:
                raise ValueError(f"In batch {len(sketches)} of train: {error}") from error
            least, most = min(least, ends[0]), max(most, ends[1])
        sketches.append(sketch(batch))
        if (count := count + batch.size) >= INSPECTED_EXAMPLES:
            break
    return np.concatenate(sketches)


@dataclass(frozen=True, eq=False)
class Run:
    """A row of the table of runs, and each test example's loss at the model's best temperature."""

    row: dict[str, Any]
    losses: np.ndarray


class Contest:
    """Models are entered one by one. Only each arm's best, by its loss on the held-out examples, is kept."""

    def __init__(
        self,
        model: nn.Module,
        train: Iterable[Any],
        held_out: Iterable[Any],
        test: Iterable[Any],
        groups: Any,
        loss_fn: LossFn | None,
    ) -> None:
        """Bad data are refused here, before any training."""
        if train is held_out or test is train or test is held_out:
            raise ValueError("train, held_out and test must be three different sets of examples.")
        for batches in held_out, test:
            require_fixed_order(batches, groups)
        self.loss_fn, self.runs, self.best = (
            loss_fn,
            dict[Any, list[Run]](),
            dict[Any, tuple[float, nn.Module]](),
        )
        with private_randomness([model]):
            self.train, self.held_out, self.test = rereadable(train), Frozen(held_out), Frozen(test)
            sets = {"held_out": self.held_out, "test": self.test}
            stated = _groups_of(groups, [sum(batch.size for batch in batches) for batches in sets.values()])
            self.readings = dict(zip(sets, map(Reading, stated), strict=True))
            self.starting_loss, _ = (self._read(name, model, batches) for name, batches in sets.items())
            sketches = {name: reading.sketches for name, reading in self.readings.items()}
            sketches["train"] = inspect_training_set(model, self.train, loss_fn)
        refuse_overlap(sketches, trust_repeats=groups is not None)

    def _read(self, name: str, model: nn.Module, batches: Frozen) -> float:
        reading = self.readings[name]
        try:
            losses = answers_of([model], batches, self.loss_fn, reading=reading).losses
            independent = int(reading.known_groups.max()) + 1
        except ValueError as error:
            raise ValueError(f"In {name}: {error}") from error
        if independent < MIN_GROUPS:
            raise ValueError(
                f"{name} needs at least {MIN_GROUPS} independent examples, and usually thousands; it has "
                f"{independent}."
                + f" The others are copies or share a group. {SAY_SO}"
                * (independent < losses.size)
            )
        return float(losses.mean())

    def enter(
        self, arm: Any, seed: int, model: nn.Module, start: float, *, refit: bool = True, **facts: Any
    ) -> None:
        """Score `model`, begun at the time `start`. Its temperature is folded into it, if that can be."""
        try:
            found = refit_temperature(model, self.held_out, self.loss_fn) if refit else None
            temperature, as_it_was, refitted = found or Refit(1.0)
            is_folded = temperature == 1 or fold_temperature(model, temperature, self.held_out, self.loss_fn)
            if (held_out_loss := refitted if is_folded else as_it_was) is None:
                held_out_loss = mean_loss(model, self.held_out, self.loss_fn)
            tested = answers_of([model], self.test, self.loss_fn, temperature=1 if is_folded else temperature)
        except NonFiniteLossError as error:
            raise ValueError(
                f"The arm {arm!r} diverged with seed {seed}. Lower the rate in fit; in float16, train in "
                "float32."
            ) from error
        row = {"arm": arm, "seed": seed, "seconds": time.perf_counter() - start}
        row |= {
            "loss": tested.losses.mean(),
            "refitted_loss": tested.cooled.mean(),
            "accuracy": tested.accuracy[0],
        }
        row |= {"parameters": sum(p.numel() for p in model.parameters()), "temperature": temperature}
        self.runs.setdefault(arm, []).append(
            Run(row | {"held_out_loss": held_out_loss} | facts, tested.cooled[0])
        )
        if arm not in self.best or held_out_loss < self.best[arm][0]:
            self.best[arm] = held_out_loss, model

    def lead(self, arm: Any, other: Any, delta: float = 0.05, *, each: bool = True) -> Lead:
        """How far the refitted loss of `arm` lies below that of `other`, seed by seed if `each`."""
        ahead, behind = ([run.losses for run in self.runs.get(name, [])] for name in (arm, other))
        pairs = list(zip(behind if each else behind[:1] * len(ahead), ahead, strict=False))
        if not pairs:
            return Lead(math.nan, -math.inf, math.inf)
        differences = np.array([before - after for before, after in pairs])
        return lead_interval(
            differences, self.readings["test"].groups(differences.mean(0), eager=True), delta
        )

    def table_of_runs(self) -> pd.DataFrame:
        """Seed by seed."""
        rows = [run.row for runs in self.runs.values() for run in runs]
        return pd.DataFrame(sorted(rows, key=lambda row: row["seed"]))


def means_of(runs: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """A row an arm. `refitted_loss` is shown only where a temperature could not be folded in."""
    extra = [] if runs["loss"].equals(runs["refitted_loss"]) else ["refitted_loss"]
    table = runs.groupby("arm", sort=False)[["loss", *extra, *columns]].mean()
    return table.round({"parameters": 0}).astype({"parameters": int})


@contextmanager
def keeping_finished_runs(contest: Contest, result: Callable[[], Any]) -> Iterator[None]:
    """A failure or Ctrl-C goes on its way, and carries what is finished as its `outcome`."""
    try:
        yield
    except (Exception, KeyboardInterrupt) as error:
        if contest.runs:
            error.outcome = result()  # type: ignore[union-attr]
            error.add_note(
                "The finished runs are in this exception's `outcome`; at a prompt, sys.last_value.outcome."
            )
        raise


def _groups_of(groups: Any, counts: list[int]) -> Sequence[Any]:
    if groups is None:
        return None, None
    if isinstance(groups, Mapping):
        return groups.get("held_out"), groups.get("test")
    length = len(groups) if hasattr(groups, "__len__") else 0
    if length == 2:
        return list(groups)
    if length == sum(counts):
        return groups[: counts[0]], groups[counts[0] :]
    raise ValueError(
        f"groups is a pair: a label for each of the {counts[0]:,} held-out examples, and one for each of the "
        f"{counts[1]:,} test examples. For independent draws, pass (range({counts[0]}), range({counts[1]}))."
    )
