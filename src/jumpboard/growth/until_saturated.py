"""Grow a model, one block at a time, until one more no longer helps."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import special
from torch import Tensor, nn

from jumpboard.arguments import whole_number
from jumpboard.growth.blocks import BlockFactory
from jumpboard.growth.candidates import derived_seed
from jumpboard.growth.contest import inspect_training_set
from jumpboard.growth.copies import refuse_overlap
from jumpboard.growth.dependence import MIN_GROUPS, Reading, numbered, require_fixed_order, spread_of
from jumpboard.growth.fitting import fitted, idleness, require_fit
from jumpboard.growth.growing import added_blocks
from jumpboard.growth.jumping import fallback, jump
from jumpboard.growth.plumbing.answers import answers_of
from jumpboard.growth.plumbing.copying import independent_copy
from jumpboard.growth.plumbing.losses import LossFn, mean_loss
from jumpboard.growth.plumbing.modes import private_randomness, unwrap
from jumpboard.growth.plumbing.storing import Frozen, rereadable
from jumpboard.growth.probing import probe
from jumpboard.growth.report import Report
from jumpboard.growth.trials import one_more_block

DELTA = 0.01  # for the trained block, beside the probe's 5%
COLUMNS = ["examples", "held_out_loss", "train_loss", "p_value", "site", "kept", "delta_erm"]


@dataclass(frozen=True, eq=False)
class Growth:
    """The grown `model`, and how it came about.

    `reports` has the report of each probe, and `rounds` a row: the losses at that time, the smallest
    p-value, the site that then grew, and whether the "trained" model or the "jumpboard" was kept.
    `unspent` holds the held-out batches that had no part in any decision, and are still fit for `certify`.

    `outcome` says why growth ended. It is "max_blocks" if one more block would still help. It is "saturated"
    if all the held-out examples together show no signal, were enough to decide, and show no gain from a
    trained block either. It is "not trained" if `fit` left that block as it was, or diverged. Otherwise it is
    "too little data": pass more held-out examples, or lower `max_blocks` so that each round gets more.
    """

    model: nn.Module
    rounds: pd.DataFrame
    reports: list[Report]
    unspent: list[Any]
    outcome: str

    @property
    def saturated(self) -> bool:
        return self.outcome == "saturated"


def grow_until_saturated(
    model: nn.Module,
    batches: Iterable[Any],
    held_out: Iterable[Any],
    fit: Callable[[nn.Module], nn.Module | None],
    *,
    max_blocks: int = 4,
    loss_fn: LossFn | None = None,
    sites: Iterable[str] | None = None,
    block: BlockFactory | None = None,
    seed: int = 0,
    groups: Any = None,
) -> Growth:
    """Repeat on a copy of `model`: probe, jump at the best site, `fit`, and fall back if that did harm.

    Random features can miss what a trained block would learn. So where the probe finds no signal, a block is
    added as in `trial` and trained all the same. It stays if it clearly beats the model as it was, and that
    model after going through `fit` twice.

    `batches` are the training examples, and the loss on them never rises. `fit` trains the model that it is
    given, and returns the result or None. The `held_out` examples are dealt at random into `max_blocks + 1`
    shares, and each round has a share of its own. A false alarm therefore adds a block to a saturated model
    with probability at most 6% over the whole run. A small share can miss a weak signal, and the result's
    `outcome` then says so. `groups` labels the held-out examples, as in `probe`.
    """
    whole_number("max_blocks", max_blocks, 1)
    require_fit(fit)
    require_fixed_order(held_out, groups)
    if held_out is batches:
        raise ValueError("held_out is the training set. Pass examples that the model is not trained on.")
    model = independent_copy(unwrap(model))
    sites = list(sites) if isinstance(sites, Iterable) and not isinstance(sites, str) else sites
    rows: list[dict[str, Any]] = []
    reports: list[Report] = []
    with private_randomness([model]):
        batches, everything, reading = rereadable(batches), _Share(Frozen(held_out), groups), Reading(groups)
        answers_of([model], everything.batches, loss_fn, reading=reading)
        shares = _deal(everything, max_blocks + 1, seed)
        sketches = {"held_out": reading.sketches, "batches": inspect_training_set(model, batches, loss_fn)}
        refuse_overlap(sketches, trust_repeats=groups is not None)
        while True:
            share, turn = shares.pop(), seed + len(reports)
            options: dict[str, Any] = {"loss_fn": loss_fn, "block": block, "seed": turn}
            reports.append(report := probe(model, share.batches, sites=sites, groups=share.groups, **options))
            site, train_loss = report.most_promising, mean_loss(model, batches, loss_fn)
            rows.append({"examples": report.examples, "held_out_loss": report.loss, "train_loss": train_loss})
            rows[-1]["p_value"], outcome = report.table["p_value"].min(), "max_blocks"
            if report.best is not None:
                if not shares:
                    break
                jumped = jump(model, site, batches, **options)
                model, delta_erm = fallback(fitted(jumped, fit, turn), jumped, batches, loss_fn=loss_fn)
                rows[-1] |= {"site": site, "kept": "jumpboard" if model is jumped else "trained"}
                rows[-1]["delta_erm"] = delta_erm
                continue
            start = one_more_block(model, site, batches, block)[0](turn)
            grown = fitted(start, fit, turn)
            kept, delta_erm = fallback(grown, start, batches, loss_fn=loss_fn)
            rivals = [
                model,
                fallback(fitted(fitted(model, fit, turn), fit, turn), model, batches, loss_fn=loss_fn).model,
            ]
            if kept is grown and _leads(grown, rivals, share, loss_fn):
                if not shares:
                    break
                model = grown
                rows[-1] |= {"site": site, "kept": "trained", "delta_erm": delta_erm}
                continue
            # These looks change no model, so they spend no example.
            whole = probe(model, everything.batches, sites=sites, groups=groups, **options)
            is_finite = all(weight.isfinite().all() for weight in grown.parameters())
            if (
                whole.best
                or whole.undecided
                or (kept is grown and _leads(grown, rivals, everything, loss_fn))
            ):
                outcome = "too little data"
            elif is_finite and not all(idleness(start, grown, f"{name}.") for name in added_blocks(start)):
                outcome = "saturated"
            else:
                outcome = "not trained"
            break
    rounds = pd.DataFrame(rows, columns=COLUMNS).rename_axis("blocks_added")
    return Growth(model, rounds, reports, [batch for share in shares for batch in share.batches], outcome)


class _Share(NamedTuple):
    batches: Iterable[Any]
    groups: Any


def _leads(grown: nn.Module, rivals: list[nn.Module], share: _Share, loss_fn: LossFn | None) -> bool:
    reading = Reading(share.groups)
    own, *others = answers_of([grown, *rivals], share.batches, loss_fn, reading=reading).losses
    for gains in (losses - own for losses in others):
        spread = spread_of(gains, reading.groups(gains, eager=True))
        if not gains.mean() > special.stdtrit(spread.freedom, 1 - DELTA) * spread.error:
            return False
    return True


def _deal(held_out: _Share, count: int, seed: int) -> list[_Share]:
    """Disjoint, equal shares. They are drawn at random, since a user's examples may be sorted by class."""
    total = sum(batch.size for batch in held_out.batches)
    if total < count * MIN_GROUPS:
        raise ValueError(
            f"{count} probes need at least {count * MIN_GROUPS} held-out examples, and there are {total}. "
            "Pass more (hundreds a probe are better), or lower max_blocks."
        )
    # In pairs, so that no part of a batch is a lone example.
    pairs = [np.array_split(np.arange(batch.size), max(batch.size // 2, 1)) for batch in held_out.batches]
    owners = iter(
        np.random.default_rng(derived_seed(seed, "shares")).permutation(sum(map(len, pairs))) % count
    )
    dealt = [np.concatenate([np.full(len(pair), next(owners)) for pair in each]) for each in pairs]
    labels = None if held_out.groups is None else numbered(held_out.groups, total)
    shares = []
    for share in range(count):
        parts = (
            batch.take(np.flatnonzero(owner == share).tolist())
            for batch, owner in zip(held_out.batches, dealt, strict=True)
            if share in owner
        )
        batches = [(part.kwargs or _single(part.args), part.targets) for part in parts]
        shares.append(_Share(batches, None if labels is None else labels[np.concatenate(dealt) == share]))
    return shares


def _single(args: tuple[Any, ...]) -> Any:
    return args[0] if len(args) == 1 and isinstance(args[0], Tensor) else args
