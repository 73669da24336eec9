"""Lower confidence limits, at level 1 − `delta`, for the mean of paired differences D."""

import math

import numpy as np
from scipy import optimize, special

from jumpboard.growth.dependence import Spread, spread_of

SHARE_OF_DELTA = 0.05  # what the exact limit spends on how often the models disagree
LARGEST_BET = 0.75
UNSEEN_LOSS = 10.0  # in nats, a label that the model gave one chance in 20,000


def exact_limit(differences: np.ndarray, delta: float) -> float:
    """For D in {−1, 0, 1}. It is positive just when McNemar's exact test is significant at 0.95 δ.

    E D = π (2θ − 1), where π is how often the models disagree and θ how often the new one is then right.
    Each gets a Clopper-Pearson limit.
    """
    count, mended, disagree = len(differences), int((differences > 0).sum()), int((differences != 0).sum())
    edge = 2 * _least_rate(mended, disagree, (1 - SHARE_OF_DELTA) * delta) - 1
    if edge > 0:
        return edge * _least_rate(disagree, count, SHARE_OF_DELTA * delta)
    return edge * (1 - _least_rate(count - disagree, count, SHARE_OF_DELTA * delta))


def _least_rate(events: int, trials: int, delta: float) -> float:
    return float(special.betaincinv(events, trials - events + 1, delta)) if events else 0.0


def betting_limit(differences: np.ndarray, delta: float) -> float:
    """For D in [−1, 1], after Waudby-Smith and Ramdas: the largest m that betting on D > m refutes.

    If E D ≤ m, the wealth Π (1 + λ_i (D_i − m)) reaches 1/δ with probability at most δ, by Ville's
    inequality. Each bet λ_i comes from the variance of the earlier differences.
    """
    gains = np.random.default_rng(0).permutation(differences)  # the user's may be sorted by class
    seen = np.arange(1, len(gains) + 1)
    squares = (gains - np.cumsum(gains) / (seen + 1)) ** 2
    variances = (0.25 + np.cumsum(squares) - squares) / seen
    bets = np.sqrt(2 * math.log(1 / delta) / (len(gains) * variances))

    def surplus(m: float) -> float:
        return np.log1p(np.minimum(bets, LARGEST_BET / (1 + m)) * (gains - m)).cumsum().max() + math.log(
            delta
        )

    lowest = -1 + 1e-9
    refuted = float(optimize.brentq(surplus, lowest, 1)) if surplus(lowest) > 0 else -1.0
    # An early run of luck can refute even the sample's own mean. Claiming less is always safe.
    return max(min(refuted, _student_limit(differences, delta, spread_of(differences))), -1.0)


def grouped_limit(differences: np.ndarray, delta: float, groups: np.ndarray) -> float:
    """The betting limit for independent `groups`. The largest size scales their sums into [−1, 1]."""
    sizes = np.bincount(groups)
    if len(sizes) < 2:
        return -1.0
    limit = betting_limit(np.bincount(groups, differences) / sizes.max(), delta)
    return max(limit * sizes.max() / sizes.mean(), -1.0)


def _student_limit(differences: np.ndarray, delta: float, spread: Spread) -> float:
    return float(differences.mean() + special.stdtrit(spread.freedom, delta) * spread.error)


def bernstein_limit(differences: np.ndarray, delta: float) -> float:
    """For D in [−1, 1], after Maurer and Pontil."""
    count, log = len(differences), math.log(2 / delta)
    spread = math.sqrt(2 * differences.var(ddof=1) * log / count)
    return max(float(differences.mean()) - spread - 14 * log / (3 * (count - 1)), -1.0)


def asymptotic_limit(differences: np.ndarray, delta: float, largest_loss: float, spread: Spread) -> float:
    """Student's limit, lowered for the bad examples that a sample may have missed.

    An event of probability log(1/δ) / K is missed with probability δ. If the sample's long tail points down,
    we allow for that many more like its worst. If it has hardly a loser, it shows no tail at all, and we
    allow for losses of UNSEEN_LOSS, or twice the largest loss seen.
    """
    count, mean, deviation = spread.worth, float(differences.mean()), float(differences.std(ddof=1))
    student = _student_limit(differences, delta, spread)
    missed = math.log(1 / delta) / count
    if mean > 0 and (differences < 0).mean() * count < min(3, count / 10):
        return student - missed * max(UNSEEN_LOSS, 2 * largest_loss)
    skew = float(((differences - mean) ** 3).mean()) / deviation**3 if deviation else 0.0
    weight = min(1 + 50 * skew**2 / count, 10) if skew < -0.5 else 0  # Cochran asks for 25 skew² examples
    return student - weight * missed * (mean - float(differences.min()))
