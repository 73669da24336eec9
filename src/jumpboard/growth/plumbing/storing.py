"""Batches that are needed more than once, whatever they came from."""

import pickle
import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader, IterableDataset

from jumpboard.growth.plumbing.batches import (
    STORED_BYTES,
    Batch,
    map_tensors,
    read_batches,
    require_batches,
    tensors_in,
)

MAX_BATCHES = 2**17
MAX_DISK_BYTES = 2**36


def _is_stream(batches: Iterable[Any]) -> bool:
    if isinstance(batches, DataLoader):
        return isinstance(batches.dataset, IterableDataset)
    return not isinstance(batches, Sequence)


def rereadable(batches: Iterable[Any]) -> Iterable[Any]:
    """`batches` itself, or a list of them if they turn out to be there only once."""
    require_batches(batches)
    if not _is_stream(batches):
        return batches
    stored, size = [], 0
    for batch in batches:
        stored.append(map_tensors(torch.clone, batch))
        size += sum(x.nbytes for x in tensors_in(batch))
        if size > STORED_BYTES or len(stored) > MAX_BATCHES:
            source = getattr(batches, "dataset", batches)
            if isinstance(source, Iterable) and iter(source) is iter(source):
                raise ValueError(
                    "The batches are needed several times, but this generator can be read only once and "
                    f"holds over 1 GiB or {MAX_BATCHES:,} batches. Pass a list, or a DataLoader that starts "
                    "afresh."
                )
            return batches
    return stored if next(iter(batches), None) is None else batches


class Frozen:
    """One reading of the batches, to be repeated exactly: a loader may shuffle or augment anew each time.

    What passes 1 GiB waits in a temporary file.
    """

    def __init__(self, batches: Iterable[Any]) -> None:
        self._items: list[Batch | int] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        size, limit = 0, MAX_DISK_BYTES if hasattr(batches, "__len__") else STORED_BYTES
        for batch in read_batches(batches, nn.Identity()):
            size += sum(x.nbytes for x in tensors_in((batch.args, batch.kwargs, batch.targets)))
            if size > limit or len(self._items) > MAX_BATCHES:
                raise ValueError(
                    f"Held-out and test examples are stored, and these pass {limit // 2**30} GiB or "
                    f"{MAX_BATCHES:,} batches. Pass fewer: ten thousand examples are usually plenty."
                )
            batch = batch.map(lambda x: x.cpu())
            self._items.append(batch if size <= STORED_BYTES else self._file.tell())
            if size > STORED_BYTES:
                pickle.dump(batch, self._file)

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, at: int) -> Batch:
        if isinstance(item := self._items[at], Batch):
            return item
        self._file.seek(item)
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))
