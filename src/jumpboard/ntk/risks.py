"""The risk averaged over a trajectory, and the risks of the predictors that one might take from it."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from jumpboard.arguments import whole_number
from jumpboard.limits import MAX_ENTRIES, require_size
from jumpboard.ntk.distributions import HalfSpace, NoisyXor, xor_counts
from jumpboard.ntk.inputs import seed_list
from jumpboard.ntk.network import MAX_STEP, descend, output

CHUNK_STEPS = 64


@dataclass(frozen=True, eq=False)
class Task:
    """Points with two weightings: `train` counts them in each seed's sample, and `test` in the population."""

    x: Tensor
    y: Tensor
    train: Tensor
    test: Tensor


def xor_task(dimension: int, examples: int, seeds: range, flipped: float = 0.0) -> Task:
    """Samples as counts on the support, so that a step costs the same for any M and the risk is exact.

    Each label is flipped with probability `flipped`, in the samples and in the population. All the
    samples together may hold at most 2²⁸ numbers, and so may their counts.
    """
    if not 0 <= flipped <= 1:
        raise ValueError(f"flipped is a probability, from 0 to 1; got {flipped}.")
    xor = NoisyXor(dimension)
    listed = _sample_seeds(seeds, examples, dimension)
    x, y = xor.support()
    require_size("The table of counts (seeds × labels × points)", len(listed) * 2 * len(x))
    counts = torch.stack([xor_counts(xor, examples, seed, flipped) for seed in listed])
    if not flipped:
        return Task(x, y, counts[:, 0], torch.ones_like(y))
    chances = y.new_tensor([1 - flipped, flipped]).repeat_interleave(len(y))
    return Task(x.repeat(2, 1), torch.cat([y, -y]), counts.flatten(1), chances)


def half_space_task(space: HalfSpace, examples: int, seeds: range, test_examples: int) -> Task:
    """Each seed's sample, after fresh points on which the population risk is estimated.

    All the samples together may hold at most 2²⁸ numbers.
    """
    whole_number("examples", examples, least=1)
    whole_number("test_examples", test_examples, least=1)
    listed = _sample_seeds(seeds, int(test_examples) + int(examples), space.dimension)
    x, y = zip(*(space.sample(test_examples + examples, seed) for seed in listed), strict=True)
    is_test = (torch.arange(test_examples + examples) < test_examples).double()
    return Task(torch.stack(x), torch.stack(y), 1 - is_test, is_test)


def _sample_seeds(seeds: range, examples: int, dimension: int) -> list[int]:
    listed = seed_list(seeds)
    whole_number("examples", examples, least=1)
    require_size("The data (seeds × examples × d)", len(listed) * int(examples) * int(dimension))
    return listed


def trajectory_risks(
    start: Tensor, task: Task, steps: int, step: float = MAX_STEP, between: Callable[[], None] = lambda: None
) -> dict[str, Tensor]:
    """(1/T) Σ_{t<T} R(W_t) as "average", and its relatives, each with one value a run.

    "last" is R(W_T), "scores" and "weights" average those over t < T before taking the risk, and "train" is
    the average of R_train. "each" holds every R(W_t), t < T. `between` is called every few steps.
    Runs × steps may be at most 2²⁸, and the limits of `descend` apply.
    """
    whole_number("steps", steps, least=1)
    y = task.y.to(start)
    train, test = ((shares / shares.sum(-1, keepdim=True)).to(start) for shares in (task.train, task.test))

    def risk(scores: Tensor, shares: Tensor) -> Tensor:
        return _exact((F.softplus(-y * scores) * shares).sum(-1))

    path = descend(start, task.x, task.y, steps=steps, step=step, shares=task.train)
    runs = math.prod(np.broadcast_shapes(start.shape[:-2], task.x.shape[:-2], task.train.shape[:-1]))
    require_size("The history of risks (runs × steps)", runs * int(steps))
    numbers_a_step = runs * (math.prod(start.shape[-2:]) + y.shape[-1])
    chunk_steps = max(1, min(CHUNK_STEPS, MAX_ENTRIES // numbers_a_step))
    each, training = [], []
    score_sum, weight_sum = torch.tensor(0.0), torch.tensor(0.0)
    for done in range(0, steps, chunk_steps):
        between()
        chunk = itertools.islice(path, min(chunk_steps, steps - done))
        weights, scores = (torch.stack(part) for part in zip(*chunk, strict=True))
        each.append(risk(scores, test))
        training.append(risk(scores, train))
        score_sum, weight_sum = score_sum + _exact(scores.sum(0)), weight_sum + _exact(weights.sum(0))
    return {
        "average": torch.cat(each).mean(0),
        "last": risk(next(path).scores, test),
        "scores": risk((score_sum / steps).to(start), test),
        "weights": risk(output((weight_sum / steps).to(start), task.x), test),
        "train": torch.cat(training).mean(0),
        "each": torch.cat(each),
    }


def _exact(values: Tensor) -> Tensor:
    # Long sums need float64, which an Apple GPU lacks.
    return values.cpu().double()
