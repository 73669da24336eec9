"""Two distributions on the unit sphere whose population margin is known."""

import math
import numbers
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy import special, stats
from torch import Tensor

from jumpboard.arguments import whole_number
from jumpboard.limits import MAX_ENTRIES, require_size
from jumpboard.ntk.inputs import hidden_weights
from jumpboard.ntk.kernels import blocks
from jumpboard.ntk.network import generator, output

MAX_LISTED_DIMENSION = 20
MAX_XOR_DIMENSION = 10**6
MAX_RISK_GATES = 2**34


@dataclass(frozen=True)
class NoisyXor:
    """(x₁, x₂) is (±1, 0) with label +1 or (0, ±1) with label −1, and d − 2 random signs follow.

    Inputs are divided by √(d − 1). The labels are clean: the noise is in the idle coordinates.
    The dimension is from 2 to 10⁶, and at most 20 for `support` and `risk`. Samples are float64, hold at most
    2²⁸ numbers, and are independent of the same seed's `paired_start`.
    """

    dimension: int

    def __post_init__(self) -> None:
        whole_number("dimension", self.dimension, least=2)
        if self.dimension > MAX_XOR_DIMENSION:
            raise ValueError(
                f"dimension is too large: the limit is {MAX_XOR_DIMENSION:,}. Use a smaller one."
            )

    @property
    def margin(self) -> float:
        """γ² = ¼ E[κ((k + 1)/(d − 1)) + κ((k − 1)/(d − 1)) − 2κ(k/(d − 1))], k a sum of d − 2 signs.

        This is the population margin at infinite width: by symmetry, equal weights on the points attain it.
        """
        idle = self.dimension - 2
        agreeing = np.arange(idle + 1)
        cosines = (2 * agreeing - idle + np.array([[1], [-1], [0]])) / (idle + 1)
        kernels = cosines * (np.pi - np.arccos(cosines)) / (2 * np.pi)
        return math.sqrt(np.array([1, 1, -2]) @ kernels @ stats.binom.pmf(agreeing, idle, 0.5) / 4)

    def support(self) -> tuple[Tensor, Tensor]:
        """All 2ᵈ points, which are equally likely, and their labels."""
        if self.dimension > MAX_LISTED_DIMENSION:
            raise ValueError(
                f"Listing 2^{self.dimension} points is too much; the limit is dimension "
                f"{MAX_LISTED_DIMENSION}. Estimate the risk on a sample instead."
            )
        return _xor_points(np.arange(2**self.dimension)[:, None] >> np.arange(self.dimension) & 1)

    def sample(self, count: int, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Independent draws. One seed's larger sample begins with its smaller one."""
        return _xor_points(_xor_bits(self.dimension, count, seed))

    def risk(self, weights: Any) -> Tensor:
        """R(W) = E ln(1 + exp(−y f(x))), summed exactly over the support, for weights (..., N, d).

        Runs × N × 2ᵈ may be at most 2³⁴.
        """
        weights = hidden_weights(weights, self.dimension)
        gates = weights.numel() // self.dimension * 2 ** min(self.dimension, MAX_LISTED_DIMENSION)
        require_size("The exact sum (runs × width × points)", gates, MAX_RISK_GATES)
        x, y = (part.to(weights) for part in self.support())
        pieces = blocks(len(x), weights.numel() // self.dimension)
        sums = [F.softplus(-y[rows] * output(weights, x[rows])).sum(-1) for rows in pieces]
        return torch.stack(sums).sum(0) / len(x)


@dataclass(frozen=True)
class HalfSpace:
    """x is uniform on the part of the sphere where abs(x₁) ≥ gap, and y = sign(x₁).

    The dimension is at least 2. The gap is from 0 to below 1, and must leave more than 1e-290 of the sphere.
    Samples are float64, hold at most 2²⁸ numbers, and are independent of the same seed's `paired_start`.
    """

    dimension: int
    gap: float

    def __post_init__(self) -> None:
        whole_number("dimension", self.dimension, least=2)
        if not (isinstance(self.gap, numbers.Real) and 0 <= self.gap < 1):
            raise ValueError(f"gap must be at least 0 and below 1; got {self.gap!r}.")

    @property
    def margin_at_least(self) -> float:
        """γ ≥ gap / 2 at infinite width. Without a gap the population margin is exactly 0."""
        return self.gap / 2

    def sample(self, count: int, seed: int = 0) -> tuple[Tensor, Tensor]:
        """Independent draws. One seed's larger sample begins with its smaller one."""
        _require_sample(count, self.dimension)
        # On the sphere 1 − x₁² is Beta((d − 1)/2, 1/2). Inverting that avoids rejection sampling.
        shape = ((self.dimension - 1) / 2, 0.5)
        kept = special.betainc(*shape, 1 - self.gap**2)
        if kept < 1e-290:
            raise ValueError(f"{self} leaves too little of the sphere to sample. Use a smaller gap.")
        normal = generator(seed, stream=1).standard_normal((count, self.dimension + 1))
        rest = special.betaincinv(*shape, kept * special.ndtr(normal[:, :1]))
        y = np.where(normal[:, 1:2] >= 0, 1.0, -1.0)
        around = normal[:, 2:] / np.linalg.norm(normal[:, 2:], axis=1, keepdims=True)
        x = np.hstack([y * np.sqrt(1 - rest).clip(min=self.gap), np.sqrt(rest) * around])
        return torch.from_numpy(x), torch.from_numpy(y[:, 0])


def xor_counts(xor: NoisyXor, count: int, seed: int, flipped: float) -> Tensor:
    """How often `xor.sample` draws each point of the support: row 0 with its label, row 1 with it flipped."""
    points = 2**xor.dimension
    rows = _xor_bits(xor.dimension, count, seed) @ 2 ** np.arange(xor.dimension)
    flips = generator(seed, stream=2).random(count) < flipped
    return torch.from_numpy(np.bincount(rows + points * flips, minlength=2 * points)).view(2, -1).double()


def _xor_bits(dimension: int, count: int, seed: int) -> np.ndarray:
    _require_sample(count, dimension)
    return generator(seed, stream=1).integers(2, size=(count, dimension))


def _xor_points(bits: np.ndarray) -> tuple[Tensor, Tensor]:
    signs = torch.from_numpy(1.0 - 2 * bits)
    y, side = signs[:, 0].clone(), signs[:, 1]
    x = torch.column_stack([side * (y > 0), side * (y < 0), signs[:, 2:]])
    return x / math.sqrt(bits.shape[1] - 1), y


def _require_sample(count: int, dimension: int) -> None:
    whole_number("count", count, least=1)
    if int(count) * int(dimension) > MAX_ENTRIES:
        raise ValueError(f"A sample holds at most {MAX_ENTRIES:,} numbers. Draw several smaller ones.")
