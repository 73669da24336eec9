"""The population theorem and the two routes to the test set, for a loss in [0, B].

`bound` is B. Any gain may be negative, and none can exceed B in size.
"""

import math
from dataclasses import dataclass

from jumpboard.arguments import (
    require_count,
    require_delta,
    require_gain,
    require_non_negative,
    require_positive,
)
from jumpboard.guarantees.covering import MAX_COUNT
from jumpboard.limits import require_size


@dataclass(frozen=True)
class Guarantee:
    """risk(old) − risk(new) ≥ `gains` − `cost`, except with probability `failure`."""

    gains: float
    cost: float
    failure: float
    bound: float

    @property
    def low(self) -> float:
        """The guaranteed fall in risk. A negative value limits how much worse the new model can be."""
        return self.gains - self.cost

    @property
    def vacuous(self) -> bool:
        """Whether it rules out nothing: it may always fail, or lets the risk rise by the whole bound."""
        return self.failure >= 1 or self.low <= -self.bound

    @property
    def strict(self) -> bool:
        """Whether it promises a strict improvement. Read `failure` too: it may be close to 1."""
        return self.low > 0 and not self.vacuous

    def __str__(self) -> str:
        if self.vacuous:
            return (
                f"Vacuous: gains {self.gains:.3g}, cost {self.cost:.3g}, "
                f"probability of failure {self.failure:.3g}."
            )
        promise = "Strictly better, by at least" if self.strict else "Worse by at most"
        return f"{promise} {abs(self.low):.3g}, except with probability {self.failure:.3g}."


def population_guarantee(
    *, delta_r: float, delta_erm: float, epsilon_m: float, delta: float = 0.05, bound: float = 1.0
) -> Guarantee:
    """R(old) − R(new) ≥ Δ_R + Δ_ERM − 2 ε_M, with probability 1 − δ.

    Δ_ERM is measured from the *population* jumpboard, and may be negative. ε_M must hold at this δ.
    """
    _check(delta, bound, {"delta_r": delta_r, "delta_erm": delta_erm}, {"epsilon_m": epsilon_m})
    return Guarantee(delta_r + delta_erm, 2 * epsilon_m, delta, bound)


def route_a(
    *,
    delta_r: float,
    delta_erm: float,
    epsilon_m: float,
    test_examples: float,
    slack: float | None = None,
    delta: float = 0.05,
    bound: float = 1.0,
) -> Guarantee:
    """R_test(old) − R_test(new) ≥ Δ_R + Δ_ERM − 2 ε_M − t, with probability 1 − δ − exp(−K t² / (2 B²)).

    Δ_ERM is measured from the *population* jumpboard. The `slack` t pays for the noise of the K
    `test_examples` (at most 1e30), and is max(Δ_R, 0) / 2 by default. Choose it without the test set.
    """
    population = population_guarantee(
        delta_r=delta_r, delta_erm=delta_erm, epsilon_m=epsilon_m, delta=delta, bound=bound
    )
    require_count("test_examples", test_examples)
    require_size("test_examples", test_examples, MAX_COUNT)
    slack = max(delta_r, 0.0) / 2 if slack is None else slack
    require_non_negative("slack", slack)
    failure = delta + math.exp(-test_examples * (slack / bound) ** 2 / 2)
    return Guarantee(population.gains, population.cost + slack, min(failure, 1.0), bound)


def route_b(
    *,
    delta_test: float,
    delta_erm: float,
    epsilon_m: float,
    epsilon_k: float,
    delta: float = 0.05,
    bound: float = 1.0,
) -> Guarantee:
    """R_test(old) − R_test(new) ≥ Δ_test + Δ_ERM − 2 (ε_M + ε_K), with probability 1 − 2δ.

    Both gains are measured from the *empirical* jumpboard. ε_M and ε_K must each hold at this δ.
    """
    gains = {"delta_test": delta_test, "delta_erm": delta_erm}
    _check(delta, bound, gains, {"epsilon_m": epsilon_m, "epsilon_k": epsilon_k})
    return Guarantee(delta_test + delta_erm, 2 * (epsilon_m + epsilon_k), min(2 * delta, 1.0), bound)


def _check(delta: float, bound: float, gains: dict[str, float], gaps: dict[str, float]) -> None:
    require_delta(delta)
    require_positive("bound", bound)
    for name, gain in gains.items():
        require_gain(name, gain, bound)
    for name, gap in gaps.items():
        require_non_negative(name, gap, finite=False)
