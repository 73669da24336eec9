"""What `trial` and `compare` cost beyond the training that they are given."""

import contextlib
import io
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

import jumpboard as jb
from jumpboard.lab.gpt import GPT
from jumpboard.lab.text import token_loss


class TimedFit:
    """Adam, with a clock that stands still while the package's hooks run."""

    def __init__(self) -> None:
        self.seconds = 0.0

    def _tick(self, sign: int, *_: object) -> None:
        if torch.is_grad_enabled():  # a hook may itself call the model, without gradients
            self.seconds += sign * time.process_time()

    def __call__(self, model: nn.Module, batches: Sequence[Any], seed: int) -> None:
        start, stop = partial(self._tick, -1), partial(self._tick, 1)
        with model.register_forward_pre_hook(stop, prepend=True), model.register_forward_pre_hook(start):
            start()
            adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
            for x, y in batches:
                adam.zero_grad()
                token_loss(model(x), y).mean().backward()
                adam.step()
            stop()


@dataclass(frozen=True)
class Overhead:
    """The fits are timed inside the call. Two separate runs vary by more than the call adds."""

    task: str
    name: str
    call: Callable[..., object]

    def seconds(self, rounds: int) -> dict[str, list[float]]:
        times: dict[str, list[float]] = {"its fits": [], self.name: []}
        for _ in range(rounds):
            fit, start = TimedFit(), time.process_time()
            with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
                self.call(fit=fit)
            times[self.name].append(time.process_time() - start)
            times["its fits"].append(fit.seconds)
        return times


def windows(count: int) -> list[Any]:
    """Batches of 16 windows of 32 random bytes."""
    return [(part[:, :-1], part[:, 1:]) for part in torch.randint(256, (16 * count, 33)).split(16)]


def comparing(updates: int, judged: int) -> Overhead:
    train, sets = windows(updates), (windows(judged), windows(judged))
    small = GPT(1, 32, context=32).build()
    call = partial(jb.compare, {"a": small, "b": jb.deepen(small, train, 3)}, train, *sets, updates=updates)
    return Overhead(f"GPTs of 1 and 4 blocks, {updates:,} updates, three seeds", "`compare`", call)


def trying(layers: int, width: int, updates: int, judged: int) -> Overhead:
    train, sets = windows(updates), (windows(judged), windows(judged))
    tokens = {"vocab_size": 256, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(n_embd=width, n_layer=layers, n_head=4, use_cache=False, **tokens))
    call = partial(jb.trial, model, train, *sets, loss_fn=token_loss, seeds=2)
    return Overhead(
        f"GPT-2 of {layers} layers and width {width}, six fits of {updates} updates", "`trial`", call
    )


def races(device: str, toy: bool) -> Iterator[Overhead]:
    if toy:
        yield from (comparing(6, 2), trying(1, 8, 2, 2))
    else:
        yield from (comparing(1000, 32), comparing(4000, 32), trying(4, 128, 10, 32))
