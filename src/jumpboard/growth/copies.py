"""Find the examples that are copies of one another, exact or near, from sketches of their inputs."""

import math
from collections.abc import Mapping
from itertools import combinations

import numpy as np
from scipy import optimize, spatial, stats

QUERIES, NEIGHBOURS, MAX_POINTS = 256, 256, 2**16
CHANCE = 0.01  # how often an independent example should seem to have a near copy
TIGHT = (
    0.05  # a large clump is copies, and not a class, only if it is so small beside its distance from the rest
)
EXCESS, NEAR_EXCESS = 0.01, 0.05  # the shares of a set that may lie in another beyond chance


def exact_copies(sketches: np.ndarray) -> np.ndarray:
    """For each example, the position of the first with the same inputs."""
    rows = np.ascontiguousarray(sketches + 0.0).view(f"V{sketches.shape[1] * sketches.itemsize}")[:, 0]
    _, firsts, kinds = np.unique(rows, return_index=True, return_inverse=True)
    return np.where(np.isnan(sketches[:, 0]), np.arange(len(sketches)), firsts[kinds])


def near_copies(sketches: np.ndarray) -> np.ndarray:
    """The same, but near copies count too if there are more of them than chance gives."""
    originals = exact_copies(sketches)
    distinct = np.flatnonzero((originals == np.arange(len(originals))) & ~np.isnan(sketches[:, 0]))
    points = sketches[distinct].astype(float)
    if len(points) < 32:
        return originals
    spread = points.std(0)
    points = (points - points.mean(0))[:, spread > 0] / spread[spread > 0]
    if not (radius := _copying_radius(points)):
        return originals
    leaders = np.arange(len(originals))
    # A few axes of a random rotation rule out most pairs, where a tree over all of them would be slow.
    axes = np.linalg.qr(np.random.default_rng(0).standard_normal((points.shape[1],) * 2))[0][:, :8]
    tree, free = spatial.KDTree(points @ axes), np.ones(len(points), dtype=bool)
    for at in range(len(points)):
        if free[at]:
            near = np.array(tree.query_ball_point(tree.data[at], radius))
            near = near[free[near] & (np.linalg.norm(points[near] - points[at], axis=1) <= radius)]
            leaders[distinct[near]], free[near] = distinct[at], False
    return leaders[originals]


def _copying_radius(points: np.ndarray) -> float:
    """The distance that parts copies from other neighbours, or 0 if there is no such gap.

    Among independent points that fill m dimensions, the k-th nearest neighbour is closer than r times the
    next with probability r^(km). Copies show as a far wider gap than that.
    """
    points = points[:MAX_POINTS]
    queries = points[np.random.default_rng(0).permutation(len(points))[:QUERIES]]
    most = min(NEIGHBOURS, len(points) // 8)
    squares = (queries**2).sum(1)[:, None] + (points**2).sum(1) - 2 * queries @ points.T
    nearest = np.sort(np.partition(squares, 2 * most, axis=1)[:, : 2 * most + 1], axis=1)[:, 1:]
    distances = np.sqrt(nearest.clip(min=1e-12))
    far = min(2 * most, 64)
    inverse_dimension = np.median(np.log2(distances[:, far - 1] / distances[:, far // 2 - 1]))
    ratios = distances[:, :most] / distances[:, 1 : most + 1]
    limit = min(0.5, CHANCE ** min(inverse_dimension, 1))
    is_gap = ratios < np.where(np.arange(most) < max(8, len(points) // 32), limit, min(limit, TIGHT))
    rows = np.flatnonzero(is_gap.any(1))
    if len(rows) <= stats.binom.isf(1e-4, len(queries), 2 * CHANCE):
        return 0.0
    gaps = np.where(is_gap, ratios, 1)[rows].argmin(1)
    inside, outside = distances[rows, gaps], distances[rows, gaps + 1]
    return float(max(2 * np.median(inside), min(4 * np.median(inside), np.median(outside) / 2)))


def refuse_overlap(sets: Mapping[str, np.ndarray], *, trust_repeats: bool = False) -> None:
    """Raise if two sets share more inputs than independent draws would.

    By Good and Turing, a fresh draw is already in a set about as often as that set's own examples recur in
    it. With `trust_repeats`, near copies and even repeats are taken to be what the population is like.
    """
    pooled, cuts = np.concatenate(list(sets.values())), np.cumsum([len(x) for x in sets.values()])[:-1]
    originals = exact_copies(pooled)
    exact = dict(zip(sets, np.split(originals, cuts), strict=True))
    near = exact if trust_repeats else dict(zip(sets, np.split(near_copies(pooled), cuts), strict=True))
    is_tiled = not trust_repeats and _too_even(np.unique(originals, return_counts=True)[1])
    for pair in combinations(sets, 2):
        counts = [np.unique(exact[name], return_counts=True)[1] for name in pair]
        chance = 0 if is_tiled else max(1 - (count == 1).sum() / count.sum() for count in counts)
        error = math.sqrt(chance * (1 - chance) * sum(1 / count.sum() for count in counts))
        for one, other in pair, pair[::-1]:
            same, like = (np.isin(found[one], found[other]).mean() for found in (exact, near))
            if same > chance + 4 * error + EXCESS or like - same > NEAR_EXCESS:
                raise ValueError(
                    f"{one} and {other} overlap: {like:.0%} of the examples of {one} have a copy in {other}, "
                    "so a model could win by learning them by heart. Make different sets first, and repeat "
                    "or augment afterwards. If such look-alikes are independent draws, say so with groups=."
                )


def _too_even(counts: np.ndarray) -> bool:
    """Independent draws give counts that vary as Poisson's do, or more. Copying a set gives equal ones."""
    mean = counts.mean()
    if len(counts) < 50 or mean < 1.5:
        return False
    rate = optimize.brentq(lambda x: x / -math.expm1(-x) - mean, 1e-6, mean + 1)  # of the counts with zeros
    return bool(counts.var() < 0.4 * mean * (1 + rate - mean))
