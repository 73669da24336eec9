"""Memory along depth, estimated across independent sequences.

Each layer is centred by its mean over the sequences. Centring a sequence by its own mean would remove the
slow part of it, which is the part that carries the memory.

An estimator takes at least 8 sequences of at least 2 layers, at most 2²⁸ values in all, and at most 256 lags
or sizes. Intervals come from the jackknife over sequences, and are too narrow for few sequences with heavy
tails, as at high ranks. The entries of one trained network are not independent, and nor are those of one
group of `correlated_`: there, take one value a seed and form the interval across seeds.
"""

from collections.abc import Callable, Iterable
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats

from jumpboard.arguments import entries, real_number, shown, whole_number
from jumpboard.limits import require_size

Array = NDArray[np.float64]
MIN_SEQUENCES = 8
MAX_SCALES = 256


class Estimate(NamedTuple):
    """A value and its confidence interval, which is asymptotic in the number of sequences."""

    value: float
    low: float
    high: float


def estimate_correlation(sequences: Any, lag: int = 1, *, level: float = 0.95) -> Estimate:
    """Σₗ Cov(zₗ, zₗ₊ₖ) / √(Σₗ Var zₗ · Σₗ Var zₗ₊ₖ), from independent rows of shape (count, depth).

    The covariances are unbiased at any depth. Their ratio has a bias of order 1 / count.
    """
    z = _centred(sequences)
    lag = whole_number("lag", lag, 1, z.shape[1] - 1)
    early, late = z[:, :-lag], z[:, lag:]
    moments = [(early * late).mean(1), (early**2).mean(1), (late**2).mean(1)]
    failure = "Too few of the sequences vary at these layers to estimate a correlation. Pass more of them."
    return _jackknife(moments, lambda means: means[0] / np.sqrt(means[1] * means[2]), level, failure)


def estimate_decay(sequences: Any, lags: Iterable[int] | None = None, *, level: float = 0.95) -> Estimate:
    """−d log Cov(zₗ, zₗ₊ₖ) / d log k, fitted over `lags`. For weights of rank q it tends to αq.

    The default lags are the powers of two up to half the depth, the longest five of them, so they need four
    layers. The covariance must be positive at every lag.
    """
    z = _centred(sequences)
    lags = _scales("lags", lags, z.shape[1] // 2, z.shape[1] - 1)
    covariances = [(z[:, :-lag] * z[:, lag:]).mean(1) for lag in lags]
    failure = (
        "The covariance is not clearly positive at every lag, so no power law fits. The layers may be "
        "independent; otherwise use shorter lags or more sequences."
    )
    return _jackknife(covariances, lambda means: -_log_slope(lags, means), level, failure)


def estimate_exponent(sequences: Any, sizes: Iterable[int] | None = None, *, level: float = 0.95) -> Estimate:
    """H = ½ d log Var(z₁ + … + zₘ) / d log m, fitted over blocks of m consecutive layers.

    The default sizes are the powers of two up to the depth, the longest five of them. The interval is for
    the slope over those sizes, which reaches the critical exponent only as they grow.
    """
    z = _centred(sequences)
    count, depth = z.shape
    sizes = _scales("sizes", sizes, depth, depth)
    blocks = (z[:, : depth - depth % size].reshape(count, -1, size) for size in sizes)
    variances = [(block.sum(2) ** 2).mean(1) for block in blocks]
    variances = [np.where(row.mean() > 1e-10 * (z**2).mean(), row, 0) for row in variances]
    failure = (
        "The block sums of some size are all zero. Was each sequence centred by its own mean? "
        "Centre by the population's mean instead."
    )
    return _jackknife(variances, lambda means: _log_slope(sizes, means) / 2, level, failure)


def _jackknife(rows: list[Array], statistic: Callable[[Array], Any], level: float, failure: str) -> Estimate:
    """A smooth function of several means, with the spread that leaving out each sequence gives it."""
    if not 0 < real_number(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {shown(level)}.")
    terms = np.stack(rows)
    count = terms.shape[1]
    with np.errstate(all="ignore"):
        value = float(statistic(terms.mean(1)))
        without_each = statistic((terms.sum(1, keepdims=True) - terms) / (count - 1))
    if not np.isfinite(without_each).all():
        raise ValueError(failure)
    half = float(stats.t.ppf((1 + level) / 2, count - 1) * np.sqrt((count - 1) * without_each.var()))
    return Estimate(value, value - half, value + half)


def _log_slope(x: list[int], y: Array) -> Any:
    centred = np.log(x) - np.log(x).mean()
    return centred @ np.log(y) / (centred @ centred)


def _scales(name: str, given: Iterable[int] | None, longest: int, limit: int) -> list[int]:
    if given is None:
        scales = [2**power for power in range(longest.bit_length())][-5:]
    else:
        require_size(f"The list of {name}", entries(given), MAX_SCALES)
        values = given.tolist() if hasattr(given, "tolist") else given
        values = list(islice(values, MAX_SCALES + 1)) if isinstance(values, Iterable) else [values]
        require_size(f"The list of {name}", len(values), MAX_SCALES)  # an iterator may never end
        scales = sorted({whole_number(f"Each of the {name}", value, 1, limit) for value in values})
    if len(scales) < 2:
        raise ValueError(f"A slope needs two or more different {name}. Pass more, or longer sequences.")
    return scales


def _centred(sequences: Any) -> Array:
    require_size("The array of sequences", entries(sequences))
    if isinstance(sequences, torch.Tensor):
        sequences = sequences.detach().cpu().double().numpy()
    try:
        z = np.asarray(sequences, dtype=float)
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        raise ValueError("sequences must be one tensor or array of shape (count, depth).") from error
    if z.ndim != 2 or len(z) < MIN_SEQUENCES or z.shape[1] < 2:
        raise ValueError(
            f"Expected {MIN_SEQUENCES} or more independent sequences of 2 or more layers, as (count, depth); "
            f"got shape {z.shape}. For a stack of weights, pass torch.stack(weights, -1).flatten(0, -2)."
        )
    if not np.isfinite(z).all():
        raise ValueError("The sequences hold values that are not finite. Did training diverge?")
    if (z == z[0]).all():
        raise ValueError(
            "All the sequences are the same, so nothing varies across them. Pass independent ones."
        )
    return z - z.mean(0)
