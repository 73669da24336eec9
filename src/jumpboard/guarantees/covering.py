"""The price of a class: how far R and a sample's risk can differ, over a whole ball of parameters.

A dimension or a number of examples may be written as a float such as 1e6, and is at most 1e30.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize_scalar

from jumpboard.arguments import (
    require_count,
    require_delta,
    require_non_negative,
    require_positive,
)
from jumpboard.limits import require_size

LOG_ERROR_RANGE = (-60.0, 10.0)  # of log(Λr / B), over which the cover's resolution r is searched
MAX_COUNT = 10**30  # counts only enter formulas, so this just keeps the arithmetic finite


@dataclass(frozen=True)
class ParameterBall:
    """Models whose d parameters lie within `radius` of a centre, with a loss in [0, `bound`].

    `lipschitz` is Λ, with |ℓ(θ) − ℓ(θ′)| ≤ Λ ‖θ − θ′‖ on every possible example; it may be infinite. The
    centre, the radius and the directions must be chosen without the sample that is being bounded.
    """

    dimension: int
    radius: float
    lipschitz: float
    bound: float = 1.0

    def __post_init__(self) -> None:
        require_count("dimension", self.dimension)
        require_size("dimension", self.dimension, MAX_COUNT)
        require_positive("radius", self.radius)
        require_non_negative("lipschitz", self.lipschitz, finite=False)
        require_positive("bound", self.bound)


@dataclass(frozen=True)
class GapBound:
    """|R − R_sample| ≤ `epsilon` for every model of a class at once, with probability 1 − `delta`."""

    epsilon: float
    delta: float
    bound: float

    @property
    def vacuous(self) -> bool:
        """Whether it says no more than the loss's bound does."""
        return self.epsilon >= self.bound

    def __str__(self) -> str:
        if self.vacuous:
            return f"Vacuous: ε = {self.epsilon:.3g}, and no gap can exceed {self.bound:g}."
        return f"ε = {self.epsilon:.3g}, except with probability {self.delta:g}."


def covering_bound(ball: ParameterBall, examples: float, delta: float = 0.05) -> GapBound:
    """ε = inf over r of 2Λr + B √((d log(1 + 2b/r) + log(2/δ)) / (2M)), on M `examples`.

    The examples must be independent of each other and of the ball. An infinite Λ gives an infinite ε.
    """
    require_delta(delta)
    return GapBound(_best_cover(ball, examples, math.log(2 / delta)), delta, ball.bound)


def rademacher_complexity(ball: ParameterBall, examples: float) -> float:
    """ℜ ≤ inf over r of Λr + B √(d log(1 + 2b/r) / (2M)), for the losses on any M `examples`."""
    return _best_cover(ball, examples, 0.0, roundings=1)


def rademacher_bound(ball: ParameterBall, examples: float, delta: float = 0.05) -> GapBound:
    """ε = 2ℜ + B √(log(2/δ) / (2M)), with ℜ from `rademacher_complexity`: about twice `covering_bound`."""
    require_delta(delta)
    complexity = rademacher_complexity(ball, examples)
    deviation = ball.bound * math.sqrt(math.log(2 / delta) / (2 * examples))
    return GapBound(2 * complexity + deviation, delta, ball.bound)


def architecture_factor(ball: ParameterBall, epsilon: float) -> float:
    """Γ = log(1 + 8bΛ/ε): the logarithm of a cover's size, for each parameter, at resolution ε / (4Λ)."""
    require_positive("epsilon", epsilon)
    return _log_points_a_dimension(ball, math.log(epsilon) - math.log(4))


def examples_needed(ball: ParameterBall, epsilon: float, delta: float = 0.05) -> float:
    """M = ⌈2B² (d Γ + log(2/δ)) / ε²⌉ examples bring `covering_bound` down to ε. It is infinite if Λ is."""
    require_delta(delta)
    complexity = ball.dimension * architecture_factor(ball, epsilon) + math.log(2 / delta)
    return float(np.ceil(2 * complexity * (ball.bound / epsilon) * (ball.bound / epsilon)))


def _log_points_a_dimension(ball: ParameterBall, log_error: float) -> float:
    """log(1 + 2b/r) at the r where Λr = exp(`log_error`). In logarithms, since Λ can be near overflow."""
    if ball.lipschitz == 0:
        return 0.0
    return float(np.logaddexp(0, math.log(2 * ball.radius) + math.log(ball.lipschitz) - log_error))


def _best_cover(ball: ParameterBall, examples: float, confidence: float, roundings: int = 2) -> float:
    """inf over r of `roundings` × Λr + B √((d log(1 + 2b/r) + `confidence`) / (2M)). Every r is valid."""
    require_count("examples", examples)
    require_size("examples", examples, MAX_COUNT)
    if math.isinf(ball.lipschitz):
        return math.inf

    def total(log_share: float) -> float:
        log_points = ball.dimension * _log_points_a_dimension(ball, log_share + math.log(ball.bound))
        return roundings * math.exp(log_share) + math.sqrt((log_points + confidence) / (2 * examples))

    return ball.bound * float(minimize_scalar(total, bounds=LOG_ERROR_RANGE, method="bounded").fun)
