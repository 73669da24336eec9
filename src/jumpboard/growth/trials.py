"""One call that sets one more block against the old model, trained for as long and for longer."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from torch import nn
from tqdm import tqdm

from jumpboard.growth.blocks import BlockFactory
from jumpboard.growth.contest import Contest, keeping_finished_runs, means_of, require_seeds
from jumpboard.growth.deepening import deepen
from jumpboard.growth.fitting import DefaultFit, Fit, fitted, idleness, require_fit, require_trainable
from jumpboard.growth.growing import added_blocks, grow
from jumpboard.growth.huggingface.calling import refuse_adapters
from jumpboard.growth.outcome import Outcome
from jumpboard.growth.plumbing.copying import independent_copy
from jumpboard.growth.plumbing.losses import LossFn
from jumpboard.growth.plumbing.modes import unwrap
from jumpboard.growth.plumbing.stacks import CannotDeepen
from jumpboard.growth.probing import probe
from jumpboard.growth.report import Report

OLD, REFITTED, CONTROL, GROWN, LONGER = (
    "old",
    "temperature only",
    "more training",
    "grown",
    "twice the training",
)
SLOWEST_DECAY = 0.95  # of the control's gain from one fit to the next


def trial(
    model: nn.Module,
    train: Iterable[Any],
    held_out: Iterable[Any],
    test: Iterable[Any],
    *,
    fit: Fit | None = None,
    seeds: int = 3,
    loss_fn: LossFn | None = None,
    sites: Iterable[str] | None = None,
    block: BlockFactory | None = None,
    groups: Any = None,
) -> Outcome:
    """Is one more block what the model lacks, or would more training do?

    A probe on `held_out` chooses the site; if none shows a signal, the most promising is tried anyway. The
    new block starts as the identity, and is one of the model's own where `deepen` can add that and no `block`
    is given. For each seed, the grown model goes once through `fit(model, train, seed)`, and the old one
    twice. `fit` trains in place or returns the result. Where the outputs are logits, each model gets a
    temperature from `held_out`. `test` has no part in any choice. `groups` is a pair, with labels as
    `certify` takes them for the held-out and for the test examples.

    The default `fit` is 300 updates of Adam in float32. Pilots of 100 updates choose each arm's peak rate,
    and training that does harm on `held_out` is undone. If a fit fails or is interrupted, the exception's
    `outcome` has the finished runs.
    """
    require_seeds(seeds)
    if fit is not None:
        require_fit(fit)
    old = unwrap(model)
    refuse_adapters(old)
    require_trainable(old)
    contest = Contest(old, train, held_out, test, groups, loss_fn)
    stated = contest.readings["held_out"].stated
    report = probe(old, contest.held_out, loss_fn=loss_fn, sites=sites, block=block, groups=stated)
    deeper, rebuild = one_more_block(old, report.most_promising, contest.held_out, block)
    fits, faults = dict.fromkeys((CONTROL, GROWN), fit) if fit else {}, list[str]()

    def train_arm(arm: str, start: nn.Module, seed: int) -> nn.Module:
        if arm not in fits:
            fits[arm] = DefaultFit(start, contest.train, contest.held_out, loss_fn)
        trained = fitted(start, lambda copy: fits[arm](copy, contest.train, seed), seed)
        bar.update()
        return trained

    def run_seed(seed: int) -> None:
        began, control = time.perf_counter(), train_arm(CONTROL, old, seed)
        once = time.perf_counter() - began
        if fit and (idle := idleness(old, control)):
            faults.append(f"in the control it {idle}")
        contest.enter(CONTROL, seed, independent_copy(control), began)
        began, start = time.perf_counter(), deeper(seed)
        grown = train_arm(GROWN, start, seed)
        if fit and all(idleness(start, grown, f"{name}.") for name in added_blocks(start)):
            faults.append(
                "it left the new block untrained (make the optimiser from the model that fit is given)"
            )
        contest.enter(GROWN, seed, grown, began)
        del start, grown
        began = time.perf_counter() - once
        contest.enter(LONGER, seed, train_arm(CONTROL, control, seed), began)

    def outcome() -> Outcome:
        return _outcome(contest, report, rebuild, faults)

    with (
        tqdm(total=3 * seeds, desc="trial", unit="fit", leave=False, delay=2) as bar,
        keeping_finished_runs(contest, outcome),
    ):
        contest.enter(OLD, 0, old, time.perf_counter(), refit=False)
        contest.enter(REFITTED, 0, independent_copy(old), time.perf_counter())
        for seed in range(seeds):
            run_seed(seed)
    print((result := outcome()).advice)
    return result


def one_more_block(
    model: nn.Module, site: str, batches: Iterable[Any], block: BlockFactory | None
) -> tuple[Callable[[int], nn.Module], str]:
    """A function from a seed to the deeper model, and how a user builds that again."""
    why = ", with your block="
    if block is None:
        try:
            deepen(model, batches, after=site)
        except CannotDeepen as refusal:
            why = f". The block is generic, because {refusal.reason}"
        else:
            return lambda seed: deepen(model, batches, after=site, seed=seed), (
                f"Build your model with one more block after {site!r}, or call jumpboard.deepen(old, "
                f"batches, after={site!r}), and load the state_dict."
            )
    grow(model, site, batches, block=block)  # any refusal comes before the training
    how = f"Load the state_dict into jumpboard.grow(old, {site!r}, batches){why}."
    return lambda seed: grow(model, site, batches, block=block, seed=seed), how


def _outcome(contest: Contest, report: Report, rebuild: str, faults: list[str]) -> Outcome:
    lead, runs = contest.lead(GROWN, CONTROL), contest.table_of_runs()
    obstacle = f"Mend the fit: {faults[0]}, so the arms cannot be compared." if faults else _obstacle(contest)
    helps = lead.low > 0 and not obstacle
    arms = [GROWN] if helps else [arm for arm in contest.best if arm != GROWN]
    kept = min(arms, key=lambda arm: contest.best[arm][0])
    model = independent_copy(contest.best[kept][1]) if kept == OLD else contest.best[kept][1]
    rebuild = rebuild if helps else "It has your model's own architecture: load the state_dict into that."
    table = means_of(runs, ["accuracy", "parameters", "seconds"])
    return Outcome(*lead, table, runs, model, 1.0, report.most_promising, report, obstacle, rebuild)


def _obstacle(contest: Contest) -> str:
    """Advice, if the training and not the block is what needs attention."""
    lead, over_longer = contest.lead(GROWN, CONTROL), contest.lead(GROWN, LONGER)
    first, over_old = (contest.lead(arm, REFITTED, each=False) for arm in (CONTROL, GROWN))
    if len(contest.runs.get(LONGER, [])) < 2:
        return "No verdict: fewer than two seeds have finished."
    if (
        first.gain < 0
        and over_old.gain < 0
        and (min(first.high, over_old.high) < 0 or _always_harmed(contest))
    ):
        return (
            f"Mend the fit: it harmed both arms, raising the loss by {-first.gain:.2g} without the block and "
            f"by {-over_old.gain:.2g} with it, so lower its rate or stop it earlier."
        )
    if not lead.low > 0:
        return ""
    if not over_old.low > 0:
        return (
            f"Do not grow on this evidence: the block leads equal training by {lead}, but the old model only "
            f"by {over_old}, so see whether the fit harms the control."
        )
    # A new block speeds up unfinished training, so the control gets the rest of its geometric series too.
    second = max(contest.lead(LONGER, CONTROL).gain, 0)
    decay = min(second / first.gain, SLOWEST_DECAY) if first.gain > 0 else 0.5
    if not over_longer.low > 0 or over_longer.gain < second * decay / (1 - decay):
        return (
            f"Train on first: the block's lead is {lead} over equal training, but only {over_longer} over "
            f"twice the training, and the second fit still gained {second:.2g}."
        )
    return ""


def _always_harmed(contest: Contest) -> bool:
    """Whether every run ended over 1% above the old model. Ruined runs vary too much for an interval."""
    before = contest.runs[REFITTED][0].losses.mean()
    return all(
        run.losses.mean() > before + 0.01 * abs(before)
        for arm in (CONTROL, GROWN)
        for run in contest.runs[arm]
    )
