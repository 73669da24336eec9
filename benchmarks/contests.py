"""What `trial` and `compare` cost beyond the training that they are given."""

import contextlib
import copy
import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

import jumpboard as jb
from benchmarks.timing import Race
from jumpboard.growth.plumbing.flops import training_flops
from jumpboard.lab.gpt import GPT
from jumpboard.lab.text import token_loss


def fit(model: nn.Module, batches: Sequence[Any], seed: int) -> None:
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for x, y in batches:
        adam.zero_grad()
        token_loss(model(x), y).mean().backward()
        adam.step()


OPTIONS: dict[str, Any] = {"fit": fit, "loss_fn": token_loss, "seeds": 2}


def windows(count: int) -> list[Any]:
    """Batches of 16 windows of 32 random bytes."""
    return [(part[:, :-1], part[:, 1:]) for part in torch.randint(256, (16 * count, 33)).split(16)]


def quietly(call: Callable[[], object]) -> Callable[[], object]:
    def run() -> object:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return call()

    return run


def fits(jobs: Sequence[tuple[nn.Module, Sequence[Any]]]) -> None:
    for model, batches in jobs:
        fit(copy.deepcopy(model), batches, 0)


def comparing(updates: int, judged: int) -> Race:
    train, sets = windows(updates), (windows(judged), windows(judged))
    small = GPT(1, 32, context=32).build()
    deeper = jb.deepen(small, train, 3)
    costs = [training_flops(model, train[0][:1], {}) for model in (small, deeper)]
    jobs = [(small, train), (deeper, train[: round(updates * costs[0] / costs[1])])]
    call = partial(jb.compare, {"a": small, "b": deeper}, train, *sets, updates=updates, **OPTIONS)
    return Race(
        f"GPTs of 1 and 4 blocks, {updates:,} updates, two seeds",
        {"the four fits": partial(fits, 2 * jobs), "`compare`": quietly(call)},
    )


def trying(layers: int, width: int, updates: int, judged: int) -> Race:
    train, sets = windows(updates), (windows(judged), windows(judged))
    tokens = {"vocab_size": 256, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(n_embd=width, n_layer=layers, n_head=4, use_cache=False, **tokens))
    jobs = [(each, train) for each in (model, model, jb.deepen(model, train))]
    call = partial(jb.trial, model, train, *sets, **OPTIONS)
    return Race(
        f"GPT-2 of {layers} layers and width {width}, fits of {updates} updates, two seeds",
        {"the six fits": partial(fits, 2 * jobs), "`trial`": quietly(call)},
    )


def races(device: str, toy: bool) -> Iterator[Race]:
    if toy:
        yield from (comparing(6, 2), trying(1, 8, 2, 2))
    else:
        yield from (comparing(1000, 32), comparing(4000, 32), trying(4, 128, 10, 32))
