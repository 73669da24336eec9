"""An interval for ‖G‖², and a test of G = 0, from inner products between sums over random groups."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

FLIPS = 1999
HANDS = 32
LEVEL = 0.05


def deal(count: int, generator: np.random.Generator) -> np.ndarray:
    """The hand that each of `count` independent pieces goes to.

    Draws are independent: dealing in turn would balance sorted classes, and noise would pass for signal.
    """
    index = np.arange(count)
    return np.where(
        index < (count if count <= HANDS else 8), index, (generator.random(count) * HANDS).astype(int)
    )


@dataclass(frozen=True)
class Noise:
    """Var(signal) = 4 ‖G‖² `along` / n + 2 `pairwise` / (n (n − 1)).

    With Σ the covariance of one example's gradient, `along` is its variance along G, and `pairwise` tr Σ².
    """

    along: float
    pairwise: float
    count: int
    groups: int


def estimate_noise(gram: np.ndarray, sizes: np.ndarray) -> Noise:
    """Split the inner products of the groups' sums into a mean, an effect of each group, and the rest."""
    gram, sizes = gram[np.ix_(sizes > 0, sizes > 0)], sizes[sizes > 0].astype(float)
    groups, count = len(sizes), sizes.sum()
    apart = 1 - np.eye(groups)
    pairs = np.outer(sizes, sizes) * apart
    mean = (gram * apart).sum() / pairs.sum()
    residual = gram * apart - mean * pairs
    # A group's effect estimates Gᵀ(its sum − its size × G).
    effects = np.linalg.lstsq(np.diag((count - sizes) / sizes) + apart, residual.sum(1) / sizes, rcond=None)[
        0
    ]
    rest = (residual - np.outer(effects, sizes) - np.outer(sizes, effects)) * apart
    pairwise = (rest[pairs > 0] ** 2 / pairs[pairs > 0]).sum() / (groups * (groups - 3))
    spread = (effects**2 / sizes).sum() / (groups - 1)
    # No direction has more variance than √tr Σ²; that bound stands in where G is too weak to have one.
    along = min(spread / mean, math.sqrt(pairwise)) if mean > 0 else math.sqrt(pairwise)
    return Noise(along, pairwise, int(count), groups)


def interval(signal: float, noise: Noise) -> tuple[float, float]:
    """All θ within t standard errors of `signal`, each with the standard error it would have if ‖G‖² = θ."""
    t = special.stdtrit(noise.groups - 1, 1 - LEVEL / 2)
    slope = t**2 * 4 * noise.along / noise.count
    floor = t**2 * 2 * noise.pairwise / (noise.count * (noise.count - 1))
    centre = signal + slope / 2
    radius = math.sqrt(max(slope * signal + slope**2 / 4 + floor, 0))
    low = centre - radius if signal > math.sqrt(floor) else signal - math.sqrt(floor)
    high = centre + radius if signal > -math.sqrt(floor) else 0.0
    return low, high


def family_p_values(grams: Sequence[np.ndarray], generator: np.random.Generator) -> np.ndarray:
    """P-values for G = 0 at each site, adjusted for looking at all of them.

    Where G = 0, a group's sum is about as likely as its negative. Flipping the groups' signs, alike at all
    sites, draws from the null law of the largest standardised signal, with its skew and its correlations.
    """
    flipped, scales = _flipped(grams, generator)
    return _p_values(np.array([_apart(gram).sum() for gram in grams]) / scales, flipped)


def fisher_p_values(
    grams: Sequence[np.ndarray], null_grams: Sequence[np.ndarray], generator: np.random.Generator
) -> np.ndarray:
    """The same, against the gradients that the model itself expects.

    An accurate model's gradients are not symmetric: many small ones point one way, and a rare large one
    points back. A sample that lacks the large ones fools sign flips, but the model knows how often to expect
    them.
    """
    flipped, scales = _flipped(null_grams, generator)
    energies = np.diag(sum(null_grams, np.zeros_like(null_grams[0])))
    groups = np.count_nonzero(energies > 1e-12 * energies.max())  # the rest is rounding
    if groups < 2:  # the model expects no noise at all, or the loss does not say
        return np.zeros(len(grams))
    flipped *= groups / generator.chisquare(
        groups, FLIPS
    )  # the null's own scale is estimated, as in Student's t
    return _p_values(np.array([_apart(gram).sum() for gram in grams]) / scales, flipped)


def _apart(gram: np.ndarray) -> np.ndarray:
    return gram - np.diag(np.diag(gram))


def _flipped(grams: Sequence[np.ndarray], generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The largest standardised signal over the sites, under each flip of the signs; and the sites' scales."""
    signs = generator.choice([-1.0, 1.0], size=(FLIPS, len(grams[0])))
    scales = np.array([np.linalg.norm(_apart(gram)) or 1.0 for gram in grams])
    signals = np.array([((signs @ _apart(gram)) * signs).sum(1) for gram in grams])
    return (signals / scales[:, None]).max(0), scales


def _p_values(observed: np.ndarray, flipped: np.ndarray) -> np.ndarray:
    return (1 + (flipped >= observed[:, None] - 1e-9).sum(1)) / (1 + FLIPS)
