"""A few numbers for each example's inputs, which keep the distances between examples roughly right."""

import functools
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from jumpboard.growth.plumbing.batches import Batch

WIDTH = 32
MAX_ENTRIES = 2**17  # of one example; a larger one is thinned out
GRAM = 8  # tokens
BOOKKEEPING = ("mask", "token_type_ids", "position_ids")


def sketch(batch: Batch) -> np.ndarray:
    """One row an example. If no input can be cut into examples, the rows are NaN."""
    inputs = {name: x for name, x in batch.kwargs.items() if not name.endswith(BOOKKEEPING)}
    columns = list(_columns((batch.args, inputs), batch.size))
    total = np.full((batch.size, WIDTH), 0.0 if columns else np.nan)
    for number, x in enumerate(columns):
        is_text = x.dtype in (torch.int32, torch.int64) and x.ndim <= 2
        flat = x.reshape(batch.size, -1)
        total += (
            _of_tokens(flat, batch.kwargs.get("attention_mask"), number)
            if is_text
            else _of_numbers(flat, number)
        )
    return total.astype(np.float32)


def single_classes(batch: Batch) -> np.ndarray:
    """Each example's class if it has just one, and otherwise −1."""
    y = batch.targets
    if isinstance(y, Tensor) and y.shape[:1] == (batch.size,) and y.ndim <= 2:
        y = y.detach().cpu().reshape(batch.size, -1).double()
        if y.shape[1] == 1 and (y == y.round()).all():
            return y[:, 0].long().numpy()
        if y.shape[1] > 1 and (y >= 0).all() and ((y.sum(1) - 1).abs() < 1e-2).all():
            return y.argmax(1).numpy()
    return np.full(batch.size, -1)


def _columns(value: Any, size: int) -> Iterator[Tensor]:
    if isinstance(value, PackedSequence):
        value = pad_packed_sequence(value, batch_first=True)[0]
    if isinstance(value, Tensor):
        if value.layout == torch.strided and size in value.shape and value.numel():
            yield value.detach().cpu().movedim(value.shape.index(size), 0)
    elif isinstance(value, tuple | list) and len(value) == size and all(isinstance(x, str) for x in value):
        yield torch.tensor([zlib.crc32(text.encode(errors="replace")) for text in value])
    elif isinstance(value, Mapping | tuple | list):
        for item in [value[name] for name in sorted(value)] if isinstance(value, Mapping) else value:
            yield from _columns(item, size)


def _of_numbers(x: Tensor, number: int) -> np.ndarray:
    x = x[:, :: -(-x.shape[1] // MAX_ENTRIES)]
    values = (x.abs() if x.is_complex() else x).double().nan_to_num(0, 0, 0).numpy()
    if not number and x.shape[1] <= WIDTH:
        return np.pad(values, ((0, 0), (0, WIDTH - x.shape[1])))
    return values @ _projection(number, 1 << (x.shape[1] - 1).bit_length())[: x.shape[1]]


@functools.lru_cache(maxsize=4)
def _projection(seed: int, rows: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((rows, WIDTH))


def _of_tokens(ids: Tensor, mask: Any, number: int) -> np.ndarray:
    """A sum of random signs, one set for each run of tokens, so that padding and shifts change little."""
    has_mask = isinstance(mask, Tensor) and mask.shape == ids.shape
    real = mask.cpu().numpy() != 0 if has_mask else np.ones(ids.shape, dtype=bool)
    tokens = np.pad(np.where(real, ids.numpy() + 1, 0).astype(np.uint64), ((0, 0), (GRAM - 1, 0)))
    grams = np.full(ids.shape, number + 1, dtype=np.uint64)
    for lag in range(GRAM):
        grams = (grams ^ tokens[:, lag : lag + ids.shape[1]]) * np.uint64(0x9E3779B97F4A7C15)
        grams ^= grams >> np.uint64(32)
    real[:, 1:] &= grams[:, 1:] != grams[:, :-1]  # unmasked padding counts once
    bits = np.unpackbits(grams.view(np.uint8).reshape(*ids.shape, 8), axis=2)[..., :WIDTH]
    return 2.0 * (bits * real[..., None]).sum(1) - real.sum(1, keepdims=True)
