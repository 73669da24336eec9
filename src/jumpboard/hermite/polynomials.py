"""Hermite polynomials of unit variance, and the expansion of a function in them."""

import math
import warnings
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any

import numpy as np
import torch
from scipy.integrate import quad_vec
from torch import Tensor

from jumpboard.arguments import whole_number
from jumpboard.hermite.arguments import checked_rank

MAX_DEGREE = 64
REACH = 24.0  # the Gaussian density leaves nothing beyond it, even against a polynomial of that degree
PRECISION = 1e-10
NEGLIGIBLE = 1e-7  # a coefficient below this share of the function's root mean square counts as zero


def polynomial(x: Tensor, degree: int) -> Tensor:
    """He_q(x) / √q! for a degree q from 1 to 1,000. It has mean 0 and variance 1 at a standard Gaussian."""
    return next(islice(_polynomials(x), checked_rank(degree), None))


def coefficients(function: Callable[[Tensor], Any], degree: int = 8) -> Tensor:
    """cₖ = E[φ(ξ) Heₖ(ξ)] / √k! for k = 0, …, degree, so that c₀ = E φ(ξ) and Σₖ cₖ² = E φ(ξ)².

    φ receives float64 tensors of one element. The quadrature, over [−24, 24], is adaptive, so kinks and a
    few jumps are fine. `degree` is at most 64. A function that is not finite, or has no finite variance,
    is refused.
    """
    return _expansion(function, whole_number("degree", degree, 0, MAX_DEGREE))[0]


def rank(function: Callable[[Tensor], Any]) -> int:
    """q = min {k ≥ 1 : cₖ ≠ 0}, the Hermite rank of φ. The mean c₀ plays no part.

    φ is as in `coefficients`. A coefficient below 10⁻⁷ of φ's root mean square counts as zero. A constant
    is refused, and so is a rank above 64.
    """
    values, size = _expansion(function, MAX_DEGREE)
    present = (values[1:].abs() > NEGLIGIBLE * size).nonzero()
    if not len(present):
        raise ValueError(
            f"The function has no Hermite coefficient of degree 1 to {MAX_DEGREE}, so its rank is too "
            "high to find, or it is constant or nearly so. "
            "If it varies little about a large mean, subtract the mean."
        )
    return int(present[0]) + 1


def _polynomials(x: Any) -> Iterator[Any]:
    # Normalising inside the recurrence keeps q! from overflowing.
    previous, current, degree = 1.0, x, 1
    yield previous
    while True:
        yield current
        previous, current = current, (x * current - math.sqrt(degree) * previous) / math.sqrt(degree + 1)
        degree += 1


def _expansion(function: Callable[[Tensor], Any], degree: int) -> tuple[Tensor, float]:
    """The coefficients up to `degree`, and the root mean square of the function."""

    def square(x: float) -> float:
        value = _value(function, x)
        return value * _density(x) * value

    def products(x: float) -> Any:
        return _value(function, x) * _density(x) * np.fromiter(_polynomials(x), float, degree + 1)

    mean_square = float(_integral(square, 1e-300))
    if max(square(-REACH), square(REACH)) > PRECISION * mean_square:
        raise ValueError(
            "The function grows too fast: E φ(ξ)² must be finite for a standard Gaussian ξ, and a "
            f"polynomial's degree should be at most {MAX_DEGREE}."
        )
    size = math.sqrt(mean_square)
    return torch.from_numpy(_integral(products, max(PRECISION * size, 1e-300))), size


def _integral(integrand: Callable[[float], Any], tolerance: float) -> Any:
    breaks = list(np.arange(-6, 6.25, 0.5))
    with np.errstate(all="ignore"):
        value, error = quad_vec(
            integrand, -REACH, REACH, tolerance, PRECISION, "max", limit=400, points=breaks
        )
    # A function that computes in float32 cannot reach the precision asked for, and is still of use.
    if not error <= 1e3 * max(tolerance, PRECISION * np.abs(value).max()) < math.inf:
        raise ValueError(
            "The Gaussian integral of the function does not settle. It must be deterministic, with "
            "E φ(ξ)² finite and at most a few jumps."
        )
    return value


def _density(x: float) -> float:
    return math.exp(-x * x / 2) / math.sqrt(2 * math.pi)


@torch.no_grad()
def _value(function: Callable[[Tensor], Any], x: float) -> float:
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "__array_wrap__")  # from NumPy functions of a tensor
            result = function(torch.tensor([x], dtype=torch.float64, device="cpu"))
        value = float(result.item() if hasattr(result, "item") else result)
    except (TypeError, ValueError, RuntimeError, ArithmeticError) as error:
        raise ValueError(
            f"The function must map a float64 tensor of one element to one number; at {x:.3g}: {error}"
        ) from error
    if not math.isfinite(value):
        raise ValueError(f"The function is {value} at {x:.3g}. It must be finite on the whole line.")
    return value
