"""`probe` against one training pass, and `certify` against evaluating both models."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from transformers import GPT2Config, GPT2LMHeadModel

import jumpboard as jb
from benchmarks.timing import Race
from jumpboard.lab.resnet import ResNet


def races(device: str, toy: bool) -> Iterator[Race]:
    shape, count = (ResNet(8, 2), 64) if toy else (ResNet(20), 1024)
    x, y = torch.randn(count, 3, 32, 32).to(device), torch.randint(10, (count,)).to(device)
    yield from both(
        f"ResNet-{shape.depth}, {count:,} images",
        [shape.build(10, seed).to(device) for seed in (0, 1)],
        list(zip(x.split(128), y.split(128), strict=True)),
        lambda model, batch: F.cross_entropy(model(batch[0]), batch[1]),
        device,
    )

    layers, width, words, length = (2, 8, 16, 8) if toy else (6, 256, 4096, 128)
    config = GPT2Config(
        vocab_size=words, n_embd=width, n_layer=layers, n_head=4, bos_token_id=0, eos_token_id=0
    )
    config.use_cache = False
    tokens = torch.randint(words, (64, length)).to(device)
    yield from both(
        f"GPT-2 of {layers} layers and width {width}, {tokens.numel():,} tokens",
        [GPT2LMHeadModel(config).to(device) for _ in range(2)],
        [{"input_ids": part, "labels": part} for part in tokens.split(8)],
        lambda model, batch: model(**batch).loss,
        device,
    )


def both(
    task: str, models: list[Any], batches: list[Any], loss: Callable[[nn.Module, Any], Tensor], device: str
) -> Iterator[Race]:
    old, new = (model.eval() for model in models)  # without dropout, which would slow the baseline

    def training_pass() -> None:
        for batch in batches:
            old.zero_grad()
            loss(old, batch).backward()

    @torch.no_grad()
    def evaluation() -> list[Tensor]:
        return [loss(model, batch) for model in models for batch in batches]

    yield Race(
        task, {"forward and backward": training_pass, "`probe`": lambda: jb.probe(old, batches)}, device
    )
    yield Race(
        task, {"forward, both models": evaluation, "`certify`": lambda: jb.certify(old, new, batches)}, device
    )
