"""The gain that `probe` predicts at each site, beside what the step gains on test examples."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from jumpboard.growth import added_blocks, grow, jump, probe
from jumpboard.growth.plumbing.answers import answers_of
from jumpboard.lab.examples import Examples
from jumpboard.lab.precision import exact_float32
from jumpboard.lab.workspace import Workspace

MAX_LENGTHS = 6


@dataclass(frozen=True)
class Comparison:
    """So many held-out examples are `probed`, at `sites` or everywhere, and so many test ones `judge`."""

    probed: int
    judge: int
    batch_size: int
    sites: tuple[str, ...] | None = None
    newton: bool = False


def site_gains(
    model: nn.Module, held_out: Examples, test: Examples, plan: Comparison, workspace: Workspace
) -> list[dict[str, Any]]:
    """The probe's rows where it predicts a gain, with real gains and their standard errors.

    `best` is what `gain` predicts: the step along the probed gradient whose length suits fresh examples.
    `newton` is the Newton jump on the examples that were probed.
    """
    batches = held_out[: plan.probed].batches(plan.batch_size)

    def losses(each: nn.Module) -> np.ndarray:
        workspace.check_time()
        return answers_of([each], test[: plan.judge].batches(plan.batch_size), None).losses[0]

    def gains_at(start: nn.Module, jumped: nn.Module, end: Tensor, length: float) -> np.ndarray:
        nn.utils.vector_to_parameters(_new_weights(start).lerp(end, length), _new_parameters(jumped))
        return before - losses(jumped)

    with exact_float32():
        table = probe(model, batches, sites=plan.sites).table
        rows, before = table[table["gain"] > 0].reset_index().to_dict("records"), losses(model)
        for row in rows:
            jumped = jump(model, row["site"], batches, step=2 * row["gain"] / row["signal"])
            along = partial(gains_at, grow(model, row["site"], batches), jumped, _new_weights(jumped))
            real = {"best": cross_fitted(around_the_best(along))}
            if plan.newton:
                real["newton"] = before - losses(jump(model, row["site"], batches, direction="newton"))
            for name, gains in real.items():
                row |= {name: gains.mean(), f"{name}_se": gains.std(ddof=1) / math.sqrt(len(gains))}
    return rows


def around_the_best(gains_at: Callable[[float], np.ndarray]) -> np.ndarray:
    """The gains at the lengths ½, 1 and 2, and at further powers of two while the best lies at an end."""
    found = {length: gains_at(length) for length in (0.5, 1.0, 2.0)}
    while len(found) < MAX_LENGTHS:
        best = max(found, key=lambda length: found[length].mean())
        if min(found) < best < max(found):
            break
        further = 2 * best if best == max(found) else best / 2
        found[further] = gains_at(further)
    return np.stack(list(found.values()))


def cross_fitted(gains: np.ndarray) -> np.ndarray:
    """From a (choices, examples) table, each half's gains under the choice that is best on the other half."""
    first, second = np.array_split(gains, 2, axis=1)
    return np.concatenate([first[second.mean(1).argmax()], second[first.mean(1).argmax()]])


def _new_parameters(model: nn.Module) -> list[nn.Parameter]:
    (block,) = added_blocks(model).values()
    return list(block.parameters())


def _new_weights(model: nn.Module) -> Tensor:
    return torch.cat([parameter.detach().flatten() for parameter in _new_parameters(model)])
