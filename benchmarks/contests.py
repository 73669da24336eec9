"""What `trial` and `compare` cost beyond the training that they are given."""

import contextlib
import copy
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from transformers import GPT2Config, GPT2LMHeadModel

import jumpboard as jb
from benchmarks.timing import Race
from jumpboard.lab.gpt import GPT
from jumpboard.lab.text import token_loss


def fit(model: nn.Module, batches: Sequence[Any], seed: int) -> None:
    adam = torch.optim.Adam(model.parameters(), 1e-3, fused=True)
    for x, y in batches:
        adam.zero_grad()
        token_loss(model(x), y).mean().backward()
        adam.step()


def windows(count: int) -> list[Any]:
    """Batches of 16 windows of 32 random bytes."""
    return [(part[:, :-1], part[:, 1:]) for part in torch.randint(256, (16 * count, 33)).split(16)]


def quietly(call: Callable[[], object]) -> Callable[[], object]:
    def run() -> object:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            return call()

    return run


def fits(jobs: list[tuple[nn.Module, Sequence[Any]]]) -> None:
    for model, batches in jobs:
        fit(copy.deepcopy(model), batches, 0)


def races(device: str, toy: bool) -> Iterator[Race]:
    updates, brief, judged = (6, 2, 2) if toy else (1000, 10, 32)
    train, sets = windows(updates), (windows(judged), windows(judged))
    small = GPT(1, 32, context=32).build()
    deeper = jb.deepen(small, train, 3)
    options: dict[str, Any] = {"fit": fit, "loss_fn": token_loss, "seeds": 2}
    shares = quietly(lambda: jb.compare({"a": small, "b": deeper}, train, *sets, updates=updates, **options))
    result: Any = shares()
    jobs = [(small, train), (deeper, train[: result.table.updates["b"]])]
    yield Race(
        f"GPTs of 1 and 4 blocks, {updates:,} updates, two seeds",
        {"the four fits": lambda: fits(2 * jobs), "`compare`": shares},
    )

    layers, width = (1, 8) if toy else (4, 128)
    tokens = {"vocab_size": 256, "bos_token_id": 0, "eos_token_id": 0}
    model = GPT2LMHeadModel(GPT2Config(n_embd=width, n_layer=layers, n_head=4, use_cache=False, **tokens))
    trials = [(each, train[:brief]) for each in (model, model, jb.deepen(model, train))]
    yield Race(
        f"GPT-2 of {layers} layers and width {width}, fits of {brief} updates, two seeds",
        {
            "the six fits": lambda: fits(2 * trials),
            "`trial`": quietly(lambda: jb.trial(model, train[:brief], *sets, **options)),
        },
    )
