"""The network f(x) = Σ_j a_j relu(w_j·x) of Lei et al., and the gradient descent that they analyse.

The first half of the N neurons has a_j = 1/√N and the second half −1/√N. Leading axes hold many runs at once.
"""

import math
import numbers
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from jumpboard.arguments import whole_number
from jumpboard.limits import require_size
from jumpboard.ntk.inputs import (
    as_tensor,
    hidden_weights,
    require_even_width,
    seed_list,
    signed_labels,
    unit_inputs,
)

MAX_STEP = 16 / 5
MAX_STEPS = 10**8


class Iterate(NamedTuple):
    """The weights W_t, and the network's output on each row of x at those weights."""

    weights: Tensor
    scores: Tensor


def paired_start(width: int, dimension: int, seed: int | Iterable[int] = 0) -> Tensor:
    """w_j = w_{j + N/2} ~ N(0, I), so that f = 0. The shape is (N, d), or (seeds, N, d) for several seeds.

    One seed's wider network contains the neurons of its narrower one. The weights are float64, and number at
    most 2²⁸, from at most 65,536 seeds.
    """
    require_even_width(width)
    whole_number("dimension", dimension, least=1)
    seeds = seed_list(seed) if isinstance(seed, Iterable) else [seed]
    require_size("The start (seeds × width × d)", len(seeds) * int(width) * int(dimension))
    halves = np.stack([generator(each, stream=0).standard_normal((width // 2, dimension)) for each in seeds])
    weights = torch.from_numpy(halves).repeat(1, 2, 1)
    return weights if isinstance(seed, Iterable) else weights[0]


def generator(seed: int, stream: int) -> np.random.Generator:
    """Streams keep a network and a sample independent when they are given the same seed."""
    whole_number("A seed", seed, least=0)
    return np.random.default_rng([stream, seed])


def output_weights(weights: Tensor) -> Tensor:
    """The fixed a_j that go with hidden weights of shape (..., N, d)."""
    width = weights.shape[-2]
    require_size("The output layer", width)
    return weights.new_tensor([1.0, -1.0]).repeat_interleave(width // 2) / math.sqrt(width)


def output(weights: Any, x: Any) -> Tensor:
    """f(x) for weights (..., N, d) and inputs (..., M, d), on the device and in the dtype of the weights.

    Leading axes are separate runs, and broadcast. Runs × N × M may be at most 2²⁸.
    """
    x = unit_inputs(x)
    weights = hidden_weights(weights, x.shape[-1])
    _require_room(_runs(weights=weights.shape[:-2], x=x.shape[:-2]), weights, x)
    return _scores_and_gates(weights, x.to(weights))[0]


def descend(
    weights: Any, x: Any, y: Any, *, steps: int, step: float = MAX_STEP, shares: Any = None
) -> Iterator[Iterate]:
    """w_j ← w_j + η a_j mean_i[σ(−y_i f(x_i)) 1[w_j·x_i ≥ 0] y_i x_i]; yields W_0, ..., W_T for T steps.

    This is full-batch descent on the logistic loss, with derivative 1 for ReLU at 0. `shares` (..., M) makes
    the mean a weighted one: counts stand for repeated examples, and a row with share 0 is only scored.

    A `step` above 16/5 gives a warning. The work is done on the device and in the dtype of `weights`. Leading
    axes are separate runs, and broadcast. Runs × N × M may be at most 2²⁸, and `steps` at most 10⁸.
    """
    x = unit_inputs(x)
    y = signed_labels(y, x.shape[:-1])
    weights = hidden_weights(weights, x.shape[-1])
    whole_number("steps", steps, least=0)
    if steps > MAX_STEPS:
        raise ValueError(f"steps is too large: the limit is {MAX_STEPS:,}. Ask for fewer.")
    if not (isinstance(step, numbers.Real) and 0 < step < math.inf):
        raise ValueError(f"step must be a positive number, such as 16 / 5; got {step!r}.")
    if step > MAX_STEP:
        warnings.warn(
            f"The step {step:g} is above 16/5, so the guarantees of Lei et al. do not cover this run.",
            stacklevel=2,
        )
    shares = _shares(shares, x.shape[-2])
    runs = _runs(weights=weights.shape[:-2], x=x.shape[:-2], shares=shares.shape[:-1])
    _require_room(runs, weights, x)
    start = weights.expand(*runs, -1, -1).clone()
    return _iterates(start, x.to(start), y.to(start), shares.to(start), float(step), steps)


def _iterates(
    weights: Tensor, x: Tensor, y: Tensor, shares: Tensor, step: float, steps: int
) -> Iterator[Iterate]:
    rates, pulls, against = step * output_weights(weights)[:, None], (shares * y)[..., None] * x, -y
    for _ in range(steps):
        scores, gates = _scores_and_gates(weights, x)
        following = torch.addcmul(
            weights, rates, gates @ (torch.sigmoid(against * scores)[..., None] * pulls)
        )
        yield Iterate(weights, scores)
        weights = following
    yield Iterate(weights, _scores_and_gates(weights, x)[0])


def _scores_and_gates(weights: Tensor, x: Tensor) -> tuple[Tensor, Tensor]:
    # relu(w·x) = gate × (w·x), so one (N, M) matrix serves the output and the gradient.
    gates = (weights @ x.mT).ge_(0)
    halves = weights.unflatten(-2, (2, -1)).mT @ gates.unflatten(-2, (2, -1))
    plus, minus = halves.unbind(-3)
    return ((plus - minus) * x.mT).sum(-2) / math.sqrt(weights.shape[-2]), gates


def _shares(values: Any, examples: int) -> Tensor:
    shares = torch.ones(examples) if values is None else as_tensor(values, "shares")
    if shares.shape[-1:] != (examples,) or (shares < 0).any() or not (shares.sum(-1) > 0).all():
        raise ValueError(f"shares needs {examples} numbers a run, none negative and not all zero.")
    shares = shares.cpu().double()
    return shares / shares.sum(-1, keepdim=True)


def _require_room(runs: tuple[int, ...], weights: Tensor, x: Tensor) -> None:
    (width, dimension), examples, count = weights.shape[-2:], x.shape[-2], math.prod(runs)
    require_size("The table of gates (runs × width × examples)", count * width * examples)
    require_size("A copy of the weights or inputs for every run", count * max(width, examples) * dimension)


def _runs(**shapes: tuple[int, ...]) -> tuple[int, ...]:
    try:
        return np.broadcast_shapes(*shapes.values())
    except ValueError:
        found = ", ".join(f"{name} has {tuple(shape)}" for name, shape in shapes.items())
        raise ValueError(f"The leading axes count runs, and must agree or be absent: {found}.") from None
