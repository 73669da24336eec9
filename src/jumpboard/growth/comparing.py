"""Deeper, wider or longer: candidates for the same compute."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from torch import nn
from torch.utils.data import IterableDataset
from tqdm import tqdm

from jumpboard.arguments import whole_number
from jumpboard.growth.comparison import Comparison
from jumpboard.growth.contest import Contest, keeping_finished_runs, means_of, require_seeds
from jumpboard.growth.fitting import DefaultFit, Fit, epochs, fitted, idleness, require_fit, require_trainable
from jumpboard.growth.huggingface.calling import extra_arguments
from jumpboard.growth.plumbing.batches import read_batches
from jumpboard.growth.plumbing.flops import Meter
from jumpboard.growth.plumbing.losses import LossFn, scores
from jumpboard.growth.plumbing.modes import evaluation, private_randomness, unwrap

MAX_CANDIDATES, MAX_UPDATES = 100, 10**8
PRICED_BATCHES = 32
TOLERANCE = 0.05  # between shares that count as equal, besides what whole batches of chance sizes explain
CURVE_POINTS, CURVE_COST = 8, 0.01  # as a share of a run


@dataclass
class _Candidate:
    """`costs` are the FLOPs of some training batches."""

    name: Any
    source: nn.Module | Callable[[int], nn.Module]
    meter: Meter = field(default_factory=Meter)
    costs: list[int] = field(default_factory=list)
    updates: int = 0
    fit: Fit | None = None

    def build(self, seed: int) -> nn.Module:
        with private_randomness(seed=seed):
            model = (
                self.source
                if isinstance(self.source, nn.Module) or not callable(self.source)
                else self.source(seed)
            )
        if not isinstance(model, nn.Module):
            raise ValueError(
                f"The candidate {self.name!r} gives a {type(model).__name__}. It must be a model, or a "
                "function from a seed to a model."
            )
        return unwrap(model)


class _Share(IterableDataset[Any]):
    """So many of a loader's batches, over as many epochs as that takes."""

    def __init__(self, batches: Iterable[Any], count: int) -> None:
        self.batches, self.count = batches, count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(epochs(self.batches, 0), self.count)


def compare(
    candidates: Mapping[Any, nn.Module | Callable[[int], nn.Module]],
    train: Iterable[Any],
    held_out: Iterable[Any],
    test: Iterable[Any],
    *,
    updates: int,
    fit: Fit | None = None,
    seeds: int = 3,
    loss_fn: LossFn | None = None,
    groups: Any = None,
) -> Comparison:
    """Which candidate makes the most of the same compute?

    Each is a model, or a function from a seed to a model. The first is the baseline, and gets `updates`
    batches of `train`. Every other gets as many as cost the same FLOPs. `fit(model, batches, seed)` is as in
    `trial`, and its `batches` are that share, which has a length: go through it once. What `fit` really
    spends is counted, and unequal shares get no verdict.

    Temperatures, `groups`, the default `fit` and what a failure keeps are as in `trial`. The default's pilots
    take a third of a share each, and are not counted.
    """
    if not isinstance(candidates, Mapping) or not 2 <= len(candidates) <= MAX_CANDIDATES:
        raise ValueError(
            f"candidates is a dict of 2 to {MAX_CANDIDATES} named models, the baseline first, such as "
            '{"train on": model, "deeper": lambda seed: deepen(model, train, seed=seed)}.'
        )
    whole_number("updates", updates, 1, MAX_UPDATES)
    require_seeds(seeds)
    if fit is not None:
        require_fit(fit)
    arms = [_Candidate(name, source, fit=fit) for name, source in candidates.items()]
    contest = Contest(arms[0].build(0), train, held_out, test, groups, loss_fn)
    for arm in arms:
        _price(arm, contest)
    budget = updates * float(np.mean(arms[0].costs))
    for arm in arms:
        arm.updates = round(budget / np.mean(arm.costs))
        if not 1 <= arm.updates <= MAX_UPDATES:
            raise ValueError(
                f"{arm.name!r} would get {arm.updates:,} updates for that compute. Change `updates`."
            )
    # A forward pass costs a third of an update.
    count = min(
        max(1, int(3 * CURVE_COST * min(arm.updates for arm in arms) / CURVE_POINTS)), len(contest.held_out)
    )
    watched = [contest.held_out[at * len(contest.held_out) // count] for at in range(count)]
    curves, faults = list[dict[str, Any]](), list[str]()

    def result() -> Comparison:
        return _result(contest, arms, pd.DataFrame(curves), faults)

    total = seeds * len(arms)
    with (
        tqdm(total=total, desc="compare", unit="fit", leave=False, delay=2) as bar,
        keeping_finished_runs(contest, result),
    ):
        for seed, arm in itertools.product(range(seeds), arms):
            curves += _run(arm, seed, contest, budget, watched, faults, bar)
    print((found := result()).advice)
    return found


def _price(arm: _Candidate, contest: Contest) -> None:
    """Any fault in a candidate shows here, before the training."""
    model = arm.build(0)
    require_trainable(model, f"The candidate {arm.name!r}")
    with private_randomness([model], seed=0):
        sample = list(itertools.islice(epochs(contest.train, 0), PRICED_BATCHES))
    try:
        with evaluation(model):
            list(scores(model, sample[:1], contest.loss_fn))
    except ValueError as error:
        raise ValueError(f"In the candidate {arm.name!r}: {error}") from error
    batches = read_batches(sample, model)
    arm.costs = [
        arm.meter.cost(model, each.args, extra_arguments(model, each) | each.kwargs) for each in batches
    ]
    if not any(arm.costs):
        raise ValueError(
            f"PyTorch counts no FLOPs in {arm.name!r}, which has no matrix product or convolution."
        )


def _run(
    arm: _Candidate,
    seed: int,
    contest: Contest,
    budget: float,
    watched: list[Any],
    faults: list[str],
    bar: tqdm,
) -> list[dict[str, Any]]:
    """Train and enter one model, and return its curve."""
    began, start, train, curve = time.perf_counter(), arm.build(seed), contest.train, list[dict[str, Any]]()
    share = (
        list(itertools.islice(epochs(train, seed), arm.updates))
        if isinstance(train, Sequence)
        else _Share(train, arm.updates)
    )

    def note(model: nn.Module, always: bool = False) -> None:
        if always or len(curve) <= min(CURVE_POINTS * arm.meter.flops / budget, CURVE_POINTS - 1):
            with evaluation(model):
                scored = list(scores(model, watched, contest.loss_fn, check=False))
            loss = sum(x.losses.sum().item() for x in scored) / max(
                sum(int(x.labels.count_nonzero()) for x in scored), 1
            )
            curve.append({"arm": arm.name, "seed": seed, "flops": arm.meter.flops, "loss": loss})
            bar.set_postfix_str(f"{arm.name}, seed {seed}, {arm.meter.flops / budget:.0%}", refresh=False)
            bar.update(0)

    fit = arm.fit = arm.fit or DefaultFit(start, train, contest.held_out, contest.loss_fn, arm.updates)
    trained = fitted(start, lambda copy: fit(copy, share, seed), seed, arm.meter.hook(note))
    note(trained, always=True)
    if not isinstance(fit, DefaultFit) and (idle := idleness(start, trained)):
        faults.append(f"Mend the fit: in {arm.name!r} it {idle}, so the candidates cannot be compared.")
    contest.enter(arm.name, seed, trained, began, updates=arm.updates, flops=float(arm.meter.flops))
    bar.update()
    return curve


def _result(contest: Contest, arms: list[_Candidate], curves: pd.DataFrame, faults: list[str]) -> Comparison:
    runs, first = contest.table_of_runs(), arms[0].name
    table = means_of(runs, ["accuracy", "parameters", "updates", "flops", "seconds"]).rename_axis("name")
    leads = [contest.lead(name, first, 0.05 / (len(arms) - 1)) for name in table.index[1:]]
    for at, (column, values) in enumerate(
        zip(("gain", "low", "high"), np.array([(0, 0, 0), *leads]).T, strict=True)
    ):
        table.insert(1 + at, column, values)
    obstacle = faults[0] if faults else _obstacle(contest, table, arms)
    ahead = [] if obstacle else table.index[table["low"] > 0].tolist()
    best = min(
        ahead or [first], key=lambda name: np.mean([run.row["held_out_loss"] for run in contest.runs[name]])
    )
    return Comparison(table.astype({"updates": int}), runs, curves, best, contest.best[best][1], obstacle)


def _obstacle(contest: Contest, table: pd.DataFrame, arms: list[_Candidate]) -> str:
    if len(contest.runs.get(arms[-1].name, [])) < 2:
        return "No verdict: fewer than two seeds have finished."
    spent = table["flops"]
    if not spent.all():
        return "No verdict: fit never called model(...) with gradients, so its compute is unknown."
    for arm in arms[1:]:
        fewest, ratio = min(arm.updates, arms[0].updates), spent[arm.name] / spent.iloc[0]
        chance = 0.5 / fewest + 2 * np.std(arm.costs) / np.mean(arm.costs) / math.sqrt(fewest)
        if abs(ratio - 1) > min(TOLERANCE + chance, 3 * TOLERANCE):
            return (
                f"No verdict on unequal shares: {arm.name!r} spent {ratio:.2f} times the compute of "
                f"{arms[0].name!r}, so let fit go once through the batches that it is given, and no others."
            )
    ends = [run.row["held_out_loss"] for runs in contest.runs.values() for run in runs]
    if min(ends) > contest.starting_loss + 0.01 * abs(contest.starting_loss):
        return (
            f"Mend the fit: it harmed every candidate, from a held-out loss of {contest.starting_loss:.3g} "
            f"for the untouched {arms[0].name!r} to {min(ends):.3g} at best, so lower its rate or its "
            "updates."
        )
    return ""
