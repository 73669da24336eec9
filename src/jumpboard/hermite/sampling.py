"""Exact sampling of stationary Gaussian sequences, and of weights made from them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.fft import next_fast_len
from torch import Tensor

from jumpboard.arguments import entries, whole_number
from jumpboard.hermite.arguments import MAX_DEPTH, MAX_SEED, MAX_VALUES, checked_depth, checked_rank
from jumpboard.hermite.memory import correlation
from jumpboard.hermite.polynomials import polynomial
from jumpboard.limits import require_size

CHUNK_VALUES = 2**17  # rows are drawn a few at a time, so that the work stays in the processor's cache
MAX_MATRIX_DEPTH = 2**13
MAX_POLYNOMIAL_STEPS = 2**32
MAX_MATRIX_PRODUCTS = 2**38
ROUNDING = 1e-14  # of an eigenvalue in float64, as a share of the largest

Draw = Callable[[int, torch.Generator], Tensor]


def sample(
    count: int,
    depth: int,
    alpha: float,
    q: int,
    covariance: str = "fgn",
    seed: int = 0,
    *,
    dtype: torch.dtype = torch.float32,
) -> Tensor:
    """zₗ = He_q(ξₗ) / √q!, for ξ Gaussian with correlation ρ: `count` independent rows of length `depth`.

    Every entry has mean 0 and variance 1 in the population, and entries k apart have correlation ρ(k)^q.
    No row is standardised by its own statistics, which would set its sum to zero. The method is circulant
    embedding, which is exact and costs O(L log L) a row, on the CPU. `dtype` is float32 or float64.

    Limits: q ≤ 1,000, count × depth ≤ 2³⁰, and count × depth × q ≤ 2³². At high ranks the variance comes from
    ever rarer values of ξ, so that a sample's own variance is usually far below 1.
    """
    depth, q = checked_depth(depth), checked_rank(q)
    most = min(MAX_VALUES, MAX_POLYNOMIAL_STEPS // q) // depth
    count = whole_number(f"At depth {depth:,} and rank {q}, count", count, 0, most)
    # Both correlations stay embeddable at any length, so we may pad to one that the FFT likes.
    padded = min(next_fast_len(max(depth - 1, 1), real=True) + 1, MAX_DEPTH)
    draw = _circulant(correlation(padded, alpha, covariance), dtype)
    return _rows(lambda rows, random: polynomial(draw(rows, random)[:, :depth], q), count, depth, seed, dtype)


def gaussian_sequences(
    count: int, covariance: Any, seed: int = 0, *, dtype: torch.dtype = torch.float32
) -> Tensor:
    """ξ ~ N(0, C), as `count` independent rows.

    A vector holds the covariances at lags 0, …, L − 1 of a stationary sequence, which is drawn by circulant
    embedding. A matrix is C itself, and is drawn through its Cholesky factor in O(L³).

    A vector is refused if its embedding has an eigenvalue below −10⁻¹⁴ of the largest. Some true covariances
    do not embed: pass those as a matrix, which must be symmetric and positive definite.

    Limits: count × L ≤ 2³⁰. A vector has L ≤ 2²²; a matrix has L ≤ 8,192 and count × L² ≤ 2³⁸.
    """
    values = _checked_covariance(covariance)
    most = min(MAX_VALUES // len(values), MAX_MATRIX_PRODUCTS // values.numel())
    count = whole_number(f"At depth {len(values):,}, count", count, 0, most)
    draw = _circulant(values, dtype) if values.ndim == 1 else _cholesky(values, dtype)
    return _rows(draw, count, len(values), seed, dtype)


def _rows(draw: Draw, count: int, depth: int, seed: int, dtype: torch.dtype) -> Tensor:
    random = torch.Generator().manual_seed(whole_number("seed", seed, 0, MAX_SEED))
    result = torch.empty(count, depth, dtype=dtype, device="cpu")
    at_once = 2 * max(1, CHUNK_VALUES // (2 * depth))
    for start in range(0, count, at_once):
        rows = result[start : start + at_once]
        rows.copy_(draw(len(rows), random))
    return result


def _circulant(covariances: Tensor, dtype: torch.dtype) -> Draw:
    """Wrap the sequence round a circle, where the Fourier basis diagonalises its covariance."""
    circle = torch.cat([covariances, covariances[1:-1].flip(0)])
    eigenvalues = torch.fft.fft(circle).real
    if eigenvalues.min() < -ROUNDING * eigenvalues.abs().max():
        raise ValueError(
            f"The circulant embedding has the negative eigenvalue {eigenvalues.min():.3g}. Either these "
            "values are not a covariance, or they do not embed: pass their Toeplitz matrix to find out."
        )
    amplitudes = (eigenvalues.abs() / len(circle)).sqrt().to(_checked_dtype(dtype))

    def draw(rows: int, random: torch.Generator) -> Tensor:
        noise = torch.randn((rows + 1) // 2, len(circle), 2, generator=random, dtype=dtype, device="cpu")
        waves = torch.fft.fft(torch.view_as_complex(noise).mul_(amplitudes))[:, : len(covariances)]
        return torch.cat([waves.real, waves.imag])[:rows]  # the two parts are independent

    return draw


def _cholesky(matrix: Tensor, dtype: torch.dtype) -> Draw:
    if (matrix - matrix.T).abs().max() > 1e-6 * matrix.abs().max():
        raise ValueError("The matrix is not symmetric, so it is not a covariance.")
    factor, failure = torch.linalg.cholesky_ex(matrix)
    if failure:
        raise ValueError(
            f"The matrix is not a covariance of full rank: its first {int(failure)} rows and columns are not "
            "positive definite. If it is only singular, add a small multiple of the identity."
        )
    upper = factor.T.to(_checked_dtype(dtype))
    return lambda rows, random: (
        torch.randn(rows, len(upper), generator=random, dtype=dtype, device="cpu") @ upper
    )


def _checked_covariance(covariance: Any) -> Tensor:
    require_size("covariance", entries(covariance), MAX_MATRIX_DEPTH**2)
    try:
        is_tensor = isinstance(covariance, Tensor)
        values = (
            covariance.detach().cpu().double() if is_tensor else torch.from_numpy(np.array(covariance, float))
        )
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError("covariance must be a vector or a square matrix of numbers.") from error
    if values.ndim not in (1, 2) or values.shape[0] != values.shape[-1]:
        raise ValueError(f"covariance must be a vector or a square matrix; got shape {tuple(values.shape)}.")
    whole_number(
        "The length of covariance", len(values), 1, MAX_DEPTH if values.ndim == 1 else MAX_MATRIX_DEPTH
    )
    if not values.isfinite().all():
        raise ValueError("covariance must be finite. A power law such as k ** -alpha is infinite at lag 0.")
    return values


def _checked_dtype(dtype: torch.dtype) -> torch.dtype:
    if dtype not in (torch.float32, torch.float64):
        raise ValueError(f"dtype must be torch.float32 or torch.float64; got {dtype}. Convert afterwards.")
    return dtype
