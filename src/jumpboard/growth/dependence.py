"""Which examples share their luck, and how much that widens the error of a mean.

Examples that depend on each other form a group, and the groups are taken as independent. Nothing is dropped.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor
from torch.utils.data import DataLoader, RandomSampler, SubsetRandomSampler, WeightedRandomSampler

from jumpboard.growth.copies import near_copies
from jumpboard.growth.plumbing.batches import Batch
from jumpboard.growth.plumbing.sketches import single_classes, sketch

MIN_GROUPS = 8
REACH = 8  # a run of neighbours is so many times the longest distance at which they are seen to agree
CLEAR, LIKELY = 3.0, 2.0  # in standard errors
SAY_SO = "If they are independent draws, say so with groups=range(number of examples)."


@dataclass(frozen=True)
class Spread:
    """A mean's standard `error`, its degrees of `freedom`, and the independent examples it is `worth`."""

    error: float
    freedom: float
    worth: float


def spread_of(values: np.ndarray, groups: np.ndarray | None = None) -> Spread:
    """By leaving out one group at a time. Unequal groups have fewer degrees of freedom (Satterthwaite)."""
    count = len(values)
    plain = float(values.std(ddof=1)) / math.sqrt(count)
    sizes = np.ones(count) if groups is None else np.bincount(groups).astype(float)
    if groups is None or len(sizes) == count:
        return Spread(plain, count - 1, count)
    if len(sizes) < 2:
        return Spread(math.inf, 1, 1)
    shifts = np.bincount(groups, values - values.mean()) / (count - sizes)
    error = max(plain, math.sqrt((1 - 1 / len(sizes)) * (shifts**2).sum()))
    freedom = max((sizes**2).sum() ** 2 / (sizes**4).sum() - 1, 1)
    return Spread(error, freedom, count * (plain / error) ** 2 if error else len(sizes))


def dependence_note(examples: int, groups: int) -> str:
    return f"The {examples:,} examples depend on each other, and make {groups:,} independent groups."


def group_sums(values: np.ndarray, groups: np.ndarray, count: int | None = None) -> np.ndarray:
    sums = np.zeros((count or groups.max() + 1, *values.shape[1:]))
    np.add.at(sums, groups, values)
    return sums


def numbered(groups: Any, count: int) -> np.ndarray:
    """The user's labels as numbers from 0."""
    if isinstance(groups, str) or not hasattr(groups, "__len__") or len(groups) != count:
        got = f"{len(groups):,}" if hasattr(groups, "__len__") else f"a {type(groups).__name__}"
        raise ValueError(
            f"groups needs one label for each of the {count:,} examples, in their order; got {got}."
        )
    labels = groups.tolist() if isinstance(groups, Tensor | np.ndarray) else list(groups)
    labels = [x.tolist() if isinstance(x, Tensor) else x for x in labels]
    numbers = pd.factorize(pd.Series([tuple(x) if isinstance(x, list) else x for x in labels]))[0]
    if (numbers < 0).any():
        raise ValueError(f"groups has no label at position {numbers.argmin()}. Give every example one.")
    return numbers


def require_fixed_order(batches: Iterable[Any], groups: Any) -> None:
    shufflers = RandomSampler | SubsetRandomSampler | WeightedRandomSampler
    if groups is not None and isinstance(batches, DataLoader) and isinstance(batches.sampler, shufflers):
        raise ValueError("groups goes by the examples' order, and this loader shuffles. Use shuffle=False.")


class Reading:
    """What one pass over the batches shows of their examples. `groups` is the user's word, which is final."""

    def __init__(self, groups: Any = None) -> None:
        self.stated = groups
        self._sketches: list[np.ndarray] = []
        self._classes: list[np.ndarray] = []
        self._labelled: list[np.ndarray] = []

    def add(self, batch: Batch, labelled: np.ndarray) -> None:
        self._sketches.append(sketch(batch)[labelled])
        self._classes.append(single_classes(batch)[labelled])
        self._labelled.append(labelled)

    @cached_property
    def sketches(self) -> np.ndarray:
        return np.concatenate(self._sketches)

    @property
    def count(self) -> int:
        """Of all the examples, with or without labels."""
        return sum(map(len, self._labelled))

    @cached_property
    def known_groups(self) -> np.ndarray:
        """The user's groups, or else the copies; numbered in the order of their first examples."""
        if self.stated is None:
            return pd.factorize(near_copies(self.sketches))[0]
        return pd.factorize(numbered(self.stated, self.count)[np.concatenate(self._labelled)])[0]

    @property
    def repeats(self) -> int:
        return 0 if self.stated is not None else len(self.known_groups) - int(self.known_groups.max()) - 1

    def groups(self, luck: np.ndarray, *, eager: bool = False) -> np.ndarray:
        """Each labelled example's group. Neighbours join if their inputs, or their rows of `luck`, agree.

        `eager` acts on weaker evidence, for a method that loses little by a false alarm.
        """
        known, classes = self.known_groups, np.concatenate(self._classes)
        if self.stated is not None:
            return known
        kinds = pd.factorize(classes)[0]
        is_sorted = kinds.max() > 0 and np.count_nonzero(np.diff(kinds)) == kinds.max()
        strata = kinds if is_sorted else np.zeros_like(kinds)  # an order by class is no shared luck
        reach = 0
        for rows, nearby in (luck, LIKELY if eager and not is_sorted else CLEAR), (self.sketches, CLEAR):
            rows = np.nan_to_num(rows).reshape(len(known), -1)
            centred = rows - (group_sums(rows, strata) / np.bincount(strata)[:, None])[strata]
            centred[np.abs(centred) < 1e-6 * np.abs(rows)] = 0  # mere rounding
            reach = max(reach, _reach(group_sums(centred, known), nearby))
        count = int(known.max()) + 1
        return known * max(count // (REACH * reach), MIN_GROUPS) // count if reach else known


def _reach(rows: np.ndarray, nearby: float) -> int:
    """The longest of the lengths 1, 2, 4, … at which adjacent stretches agree beyond chance; or 0."""
    reach, length = 0, 1
    while len(rows) >= 2 * MIN_GROUPS:
        products = (rows[1:] * rows[:-1]).sum(1)
        if products.sum() > (nearby if length <= 2 else CLEAR) * np.linalg.norm(products):
            reach = length
        rows, length = rows[: len(rows) - 1 : 2] + rows[1::2], 2 * length
    return reach
