"""How often each verdict is given where the truth is known: `python -m benchmarks.verdicts [--write]`."""

import argparse
import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import nn

import jumpboard as jb
from benchmarks.__main__ import PAGE, with_table
from benchmarks.populations import KINDS, draw, equally_good, teacher
from jumpboard.lab.losses import zero_one
from jumpboard.lab.provenance import commit
from jumpboard.lab.seeding import seeded
from jumpboard.lab.statistics import rate_interval

EXAMPLES = 1600
Case = Callable[[int], bool]


def probes(kind: str, sharpness: float, seed: int) -> bool:
    return jb.probe(teacher(sharpness), [draw(kind, EXAMPLES, seed)], seed=seed).best is not None


def certifies(kind: str, is_better: bool, bound: float | None, seed: int) -> bool:
    old, new = equally_good()
    options: dict[str, Any] = {"bound": bound, "loss_fn": zero_one if bound else None}
    return jb.certify(old, teacher() if is_better else new, [draw(kind, EXAMPLES, seed)], **options).improved


def three_sets(seed: int, bend: float = 0.0) -> list[list[Any]]:
    """The log-odds are x₀ + x₁ + `bend` × x₂x₃, so without a bend a linear model can be right."""
    with seeded(seed):
        x = torch.randn(3000, 4)
        y = torch.bernoulli((x[:, 0] + x[:, 1] + bend * x[:, 2] * x[:, 3]).sigmoid()).long()
    batches = list(zip(x.split(250), y.split(250), strict=True))
    return [batches[:4], batches[4:8], batches[8:]]


def fit_with(optimiser: Any, rate: float, epochs: int, model: nn.Module, batches: Any, seed: int) -> None:
    stepper = optimiser(model.parameters(), rate)
    for x, y in batches * epochs:
        stepper.zero_grad()
        F.cross_entropy(model(x), y).backward()
        stepper.step()


def mlp(activation: type[nn.Module], seed: int) -> nn.Module:
    with seeded(seed):
        return nn.Sequential(nn.Linear(4, 16), activation(), nn.Linear(16, 2))


def credits_depth(bend: float, recipe: tuple[Any, float, int], seed: int) -> bool:
    return jb.trial(
        mlp(nn.Identity, seed), *three_sets(seed, bend), fit=partial(fit_with, *recipe)
    ).depth_helps


def names_a_winner(first: type[nn.Module], seed: int) -> bool:
    """All four draw their starts from one distribution, but the first may lack the ReLU."""
    candidates = {
        at: lambda run, at=at: mlp(nn.ReLU if at else first, 100 * seed + 10 * at + run) for at in range(4)
    }
    fit = partial(fit_with, torch.optim.Adam, 0.02, 1)
    return bool(jb.compare(candidates, *three_sets(seed, 1.0), updates=40, fit=fit).best)


def rate(case: Case, repeats: int) -> str:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        return f"{rate_interval(sum(map(case, range(repeats))), repeats):.1%}"


def examples_table(repeats: int) -> Iterator[str]:
    yield from ["| call | examples | false alarms | power |", "|---|---|---|---|"]
    calls: dict[str, Callable[[str, bool, int], bool]] = {
        "`probe`": lambda kind, effect, seed: probes(kind, 0.6 if effect else 1, seed),
        "`certify`": lambda kind, effect, seed: certifies(kind, effect, None, seed),
        "`certify`, errors, `bound=1`": lambda kind, effect, seed: certifies(kind, effect, 1, seed),
    }
    for name, call in calls.items():
        for at, kind in enumerate(KINDS):
            level, power = (
                rate(partial(call, kind, effect), repeats // (1 + 3 * effect)) for effect in (False, True)
            )
            yield f"| {'' if at else name} | {kind} | {level} | {power} |"


def training_table(repeats: int) -> Iterator[str]:
    adam, sgd = torch.optim.Adam, torch.optim.SGD
    cases: dict[str, Case] = {
        "`trial`, linear truth, 20 updates of Adam": partial(credits_depth, 0, (adam, 1e-3, 5)),
        "`trial`, linear truth, 20 slow updates of SGD": partial(credits_depth, 0, (sgd, 3e-3, 5)),
        "`trial`, linear truth, 100 updates of Adam": partial(credits_depth, 0, (adam, 1e-2, 25)),
        "`trial`, bent truth, 100 updates of Adam (power)": partial(credits_depth, 1, (adam, 1e-2, 25)),
        "`compare`, four equal candidates": partial(names_a_winner, nn.ReLU),
        "`compare`, a linear baseline on the bent truth (power)": partial(names_a_winner, nn.Identity),
    }
    yield from ["| case | says that depth helps, or names a winner |", "|---|---|"]
    yield from (f"| {name} | {rate(case, repeats)} |" for name, case in cases.items())


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.verdicts", description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    parser.add_argument("--write", action="store_true", help="put the tables into the reference")
    options = parser.parse_args(argv)
    if options.repeats < 4:
        parser.error("Give at least four repeats.")
    page, repeats = PAGE.with_name("verdicts.md"), options.repeats
    torch.set_num_threads(1)
    for name, lines, counts in (
        (
            "examples",
            examples_table(repeats),
            f"{repeats} samples for each level and {repeats // 4} for each power",
        ),
        ("training", training_table(repeats // 4), f"{repeats // 4} repeats of each"),
    ):
        text = "\n".join([*lines, "", f"*{counts}, with exact 95% intervals, at commit `{commit()}`.*"])
        print(text, end="\n\n", flush=True)
        if options.write:
            page.write_text(with_table(page.read_text(encoding="utf-8"), name, "cpu", text), encoding="utf-8")


if __name__ == "__main__":
    main()
