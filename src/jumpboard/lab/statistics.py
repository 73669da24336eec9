"""Intervals and tests for comparisons across seeds."""

import math
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import stats

MAX_EXACT_PAIRS = 20


@dataclass(frozen=True)
class Interval:
    """An estimate and its confidence interval. `f"{interval:.2f}"` gives `0.50 [0.40, 0.60]`."""

    value: float
    low: float
    high: float

    def __contains__(self, number: float) -> bool:
        return self.low <= number <= self.high

    def __format__(self, spec: str) -> str:
        if math.isnan(self.value):
            return "not measured"
        texts = (format(number, spec or ".3g") for number in (self.value, self.low, self.high))
        value, low, high = (re.sub(r"^-(?=[0.]*%?$)", "", text) for text in texts)  # no "−0.000"
        limits = (
            f"[{low}, {high}]" if math.isfinite(self.high - self.low) else "(too few runs for an interval)"
        )
        return f"{value} {limits}".replace("-", "−").replace("e−", "e-")


def mean_interval(values: ArrayLike, level: float = 0.95) -> Interval:
    """Student's interval for a mean; pass differences for a paired comparison. One value bounds nothing."""
    sample = _finite(values, least=1)
    mean = float(sample.mean())
    half = _student(level, len(sample) - 1) * float(stats.sem(sample)) if len(sample) > 1 else np.inf
    return Interval(mean, mean - half, mean + half)


def paired_difference(
    table: pd.DataFrame, score: str, across: str, before: Any, after: Any, *, pairs: str = "seed"
) -> Interval:
    """The change in `score` as the column `across` goes from `before` to `after`, seed by seed.

    A seed that lacks either is left out, and with none left the result is NaN. The two must differ in nothing
    else, so each may have only one row a seed.
    """
    sides = [table[table[across] == value].set_index(pairs)[score] for value in (before, after)]
    if any(side.index.has_duplicates for side in sides):
        raise ValueError(
            f"One {pairs} has several rows with the same {across}, so they differ in something else too. "
            "Select fewer rows first, or average them."
        )
    changes = (sides[1] - sides[0]).dropna()
    return mean_interval(changes) if len(changes) else Interval(math.nan, math.nan, math.nan)


def rate_interval(events: int, trials: int, level: float = 0.95) -> Interval:
    """The exact (Clopper–Pearson) interval for a probability."""
    low, high = stats.binomtest(int(events), int(trials)).proportion_ci(level)
    return Interval(events / trials, float(low), float(high))


def log_slope(x: ArrayLike, y: ArrayLike, level: float = 0.95) -> Interval:
    """The exponent b of y ≈ a xᵇ, by least squares on logarithms.

    With one row of `y` a seed, each row is fitted alone and the interval is across seeds. With a single
    row it comes from the residuals, which assumes independent points.
    """
    sizes, values = _finite(x, least=2), np.asarray(y, dtype=float)
    if values.shape[-1:] != sizes.shape or not ((sizes > 0).all() and (values > 0).all()):
        raise ValueError("A power law needs positive x and y, with one column of y for each x.")
    if values.ndim == 2:
        return mean_interval(np.polyfit(np.log(sizes), np.log(values).T, 1)[0], level)
    fit = stats.linregress(np.log(sizes), np.log(values))
    half = _student(level, len(sizes) - 2) * float(fit.stderr) if len(sizes) > 2 else np.inf
    return Interval(float(fit.slope), float(fit.slope) - half, float(fit.slope) + half)


def sign_flip_p(differences: ArrayLike) -> float:
    """The exact two-sided permutation p-value of paired differences, over all their sign patterns."""
    sample = _finite(differences, least=2)
    if len(sample) > MAX_EXACT_PAIRS:
        raise ValueError(f"The exact test takes at most {MAX_EXACT_PAIRS} pairs; use mean_interval for more.")
    test = stats.permutation_test((sample,), np.mean, permutation_type="samples", n_resamples=np.inf)
    return float(test.pvalue)


def _student(level: float, freedom: int) -> float:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95; got {level}.")
    return float(stats.t.ppf((1 + level) / 2, freedom))


def _finite(values: ArrayLike, least: int) -> NDArray[np.float64]:
    sample = np.asarray(values, dtype=float).ravel()
    if len(sample) < least or not np.isfinite(sample).all():
        raise ValueError(f"Expected {least} or more finite numbers; report diverged runs separately.")
    return sample
