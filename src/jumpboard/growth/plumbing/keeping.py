"""Keep examples from a stream that is read only once, in bounded memory, and hand some out again."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from jumpboard.growth.plumbing.batches import Batch, tensors_in

KEPT_BYTES = 2**27


@dataclass(frozen=True)
class _Entry:
    batch: Batch
    rows: np.ndarray
    notes: np.ndarray

    @property
    def bytes(self) -> int:
        return self.notes.nbytes + sum(x.numel() * x.element_size() for x in _tensors(self.batch))


class Kept:
    """Every batch until they pass KEPT_BYTES; from then on every second one, then every fourth, and so on."""

    def __init__(self) -> None:
        self._entries: list[_Entry] = []
        self._offered, self._stride, self._bytes = 0, 1, 0

    def offer(self, batch: Batch, counts: np.ndarray, notes: np.ndarray) -> None:
        """The mask `counts` says which of the batch's examples matter. Each has a row of `notes`."""
        if not counts.any():
            return
        if self._offered % self._stride == 0:
            self._entries.append(_Entry(batch, np.flatnonzero(counts), notes[counts]))
            self._bytes += self._entries[-1].bytes
        self._offered += 1
        if self._bytes > KEPT_BYTES and len(self._entries) > 1:
            self._entries, self._stride = self._entries[::2], 2 * self._stride
            self._bytes = sum(entry.bytes for entry in self._entries)

    @property
    def notes(self) -> np.ndarray:
        return np.concatenate([entry.notes for entry in self._entries])

    def batches(self, numbers: np.ndarray) -> list[Batch]:
        """The examples with these rising numbers, in few batches, none larger than those that came."""
        starts = np.cumsum([0, *(len(entry.rows) for entry in self._entries)])
        shares = np.split(numbers, np.searchsorted(numbers, starts[1:-1]))
        groups: list[list[Batch]] = []
        for entry, start, share in zip(self._entries, starts, shares, strict=False):
            if len(share):
                part = entry.batch.take(entry.rows[share - start].tolist())
                has_room = groups and sum(each.size for each in [*groups[-1], part]) <= entry.batch.size
                if has_room and _are_alike(groups[-1][0], part):
                    groups[-1].append(part)
                else:
                    groups.append([part])
        return list(map(_joined, groups))


def _tensors(batch: Batch) -> list[torch.Tensor]:
    return tensors_in((batch.args, batch.kwargs, batch.targets))


def _are_alike(first: Batch, second: Batch) -> bool:
    """Whether they differ in nothing but their examples, and every tensor has a row for each of those."""

    def outline(batch: Batch) -> Any:
        shapes = batch.map(lambda x: (x.shape[1:], x.dtype))  # type: ignore[arg-type,return-value]
        return shapes.args, shapes.kwargs, shapes.targets

    has_rows = all(x.shape[:1] == (batch.size,) for batch in (first, second) for x in _tensors(batch))
    return has_rows and outline(first) == outline(second)


def _joined(parts: list[Batch]) -> Batch:
    if len(parts) == 1:
        return parts[0]
    columns = zip(*map(_tensors, parts), strict=True)
    whole = parts[0].map(lambda _: torch.cat(next(columns)))
    return Batch(whole.args, whole.kwargs, whole.targets, sum(part.size for part in parts))
