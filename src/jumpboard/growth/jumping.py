"""The empirical jumpboard, and fallback selection against it."""

import math
from collections.abc import Callable, Iterable
from functools import cache, partial
from numbers import Real
from typing import Any, NamedTuple

from torch import Tensor, nn

from jumpboard.growth.blocks import BlockFactory
from jumpboard.growth.candidates import derived_seed, set_weights
from jumpboard.growth.curvature import OutputNoise
from jumpboard.growth.dependence import spread_of
from jumpboard.growth.directions import measure_slope, newton_directions
from jumpboard.growth.growing import grow_block
from jumpboard.growth.plumbing.answers import answers_of
from jumpboard.growth.plumbing.batches import read_pieces, set_aside
from jumpboard.growth.plumbing.losses import LossFn, NonFiniteLossError, mean_loss, require_loss_fn
from jumpboard.growth.plumbing.modes import private_randomness, unwrap
from jumpboard.growth.plumbing.storing import rereadable

MAX_RESCALINGS = 12
CLEAR_SLOPE = 2.4  # standard errors, since the best of several directions was taken


def line_search(loss_at: Callable[[float], float], loss: float, slope: float) -> float:
    """A step near the minimum of `loss_at`, which starts at `loss` and falls at the rate `slope`; else 0."""
    if slope == 0:
        return 0.0
    at = cache(loss_at)
    step = 0.02 * (abs(loss) or 1.0) / slope
    for _ in range(MAX_RESCALINGS):
        if at(step) < loss:
            break
        # The minimum of the parabola with the known slope at zero.
        step *= max(0.05, slope * step / (2 * (at(step) - loss + slope * step)))
    else:
        return 0.0
    factor = 2.0 if at(2 * step) < at(step) else 0.5
    for _ in range(MAX_RESCALINGS):
        if not at(factor * step) < at(step):
            break
        step *= factor
    left, right = at(step / 2) - at(step), at(2 * step) - at(step)
    if 0 < left < math.inf and 0 < right < math.inf:
        vertex = step * (1 + (4 * left - right) / (8 * left + 4 * right))
        return min(step, vertex, key=at)
    return step


def jump(
    model: nn.Module,
    site: str,
    batches: Iterable[Any],
    *,
    loss_fn: LossFn | None = None,
    block: BlockFactory | None = None,
    step: float | None = None,
    seed: int = 0,
    direction: str = "gradient",
) -> nn.Module:
    """A grown copy of `model` at V = −η Ĝ, where Ĝ is the new block's mean gradient on `batches`.

    η is `step`. By default a line search finds it, in several passes, and the loss on `batches` cannot rise.
    A generator is stored for those passes, and refused above 1 GiB.

    With `direction="newton"`, V = −η (A + a)⁻¹ Ĝ (C + c)⁻¹: a damped K-FAC step, where C is the features'
    second moment and A the Fisher information at the site. A random third of the examples has no part in the
    direction, and chooses the damping and η. V stays zero if no step clearly helps on those.
    """
    if step is not None and not (isinstance(step, Real) and 0 <= step < math.inf):
        raise ValueError(
            f"step must be a finite number, at least 0, or None for a line search; got {step!r}."
        )
    if direction not in ("gradient", "newton"):
        raise ValueError(f'direction is "gradient" or "newton"; got {direction!r}.')
    require_loss_fn(loss_fn)
    model = unwrap(model)
    with private_randomness([model]):
        batches = rereadable(batches)
    grown, candidate, trace = grow_block(model, site, batches, block, seed, inplace=False)
    measure = partial(measure_slope, model, candidate, loss_fn=loss_fn, reentrant=trace.reentrant)
    if direction == "gradient":
        slope = measure(read_pieces(batches, model))
        directions: Iterable[list[Tensor]] = [slope.gradients]
    else:
        rest, batches = set_aside(read_pieces(batches, model), derived_seed(seed, "damping"), trace.can_cut)
        directions = newton_directions(measure(rest, noise=OutputNoise(derived_seed(seed, "curvature"))))
        slope = measure(read_pieces(batches, model))

    def move(towards: list[Tensor], eta: float) -> None:
        set_weights(candidate, [-eta * part for part in towards])

    def loss_at(towards: list[Tensor], eta: float) -> float:
        move(towards, eta)
        try:
            return mean_loss(grown, batches, loss_fn)
        except NonFiniteLossError:
            return math.inf

    least, chosen = slope.loss, (slope.gradients, 0.0)
    for towards in directions:
        at = cache(partial(loss_at, towards))
        eta = line_search(at, slope.loss, max(slope.along(towards), 0)) if step is None else step
        if direction == "gradient":
            chosen = towards, eta
            break
        # Less damping makes V larger and later training less stable, so it must gain more than chance does.
        chance = abs(slope.loss) / slope.labels
        if at(eta) < least - chance or (step is not None and not chosen[1]):
            least, chosen = at(eta), (towards, eta)
        elif chosen[1] and at(eta) > least:
            break
    move(*chosen)
    if (
        direction == "newton"
        and step is None
        and chosen[1]
        and not _clearly_better(grown, model, batches, loss_fn)
    ):
        move(chosen[0], 0.0)
    return grown


def _clearly_better(new: nn.Module, old: nn.Module, batches: Iterable[Any], loss_fn: LossFn | None) -> bool:
    """On the examples that chose the step. Its gain, in standard errors, is half of its slope's."""
    before, after = answers_of([old, new], batches, loss_fn).losses
    return len(before) > 1 and 2 * (before - after).mean() > CLEAR_SLOPE * spread_of(before - after).error


class Selection(NamedTuple):
    """The model that was kept, and Δ_ERM ≥ 0: the jumpboard's training loss minus that model's."""

    model: nn.Module
    delta_erm: float


def fallback(
    trained: nn.Module, jumpboard: nn.Module, batches: Iterable[Any], *, loss_fn: LossFn | None = None
) -> Selection:
    """Keep `trained` if its loss on the training `batches` is at most the jumpboard's; else the jumpboard."""
    with private_randomness([unwrap(trained)]):
        batches = rereadable(batches)
    reference = mean_loss(jumpboard, batches, loss_fn)
    try:
        margin = reference - mean_loss(trained, batches, loss_fn)
    except NonFiniteLossError:  # training diverged, which is what the fallback is for
        margin = -math.inf
    return Selection(trained, margin) if margin >= 0 else Selection(jumpboard, 0.0)
