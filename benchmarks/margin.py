"""`ntk.margin` against libsvm on the same quadratic programme, with the kernel's cost in both."""

from collections.abc import Iterator
from functools import partial

import torch
from sklearn.svm import OneClassSVM
from torch import Tensor

from benchmarks.timing import Race
from jumpboard import ntk


def libsvm(x: Tensor, y: Tensor, weights: Tensor) -> float:
    """The margin. At ν = 1/M, the dual of a one-class SVM minimises pᵀQp over the simplex."""
    signed = (y[:, None] * ntk.kernel(x, weights=weights) * y).numpy()
    found = OneClassSVM(kernel="precomputed", nu=1 / len(y), tol=1e-8, max_iter=10**6).fit(signed)
    p = found.dual_coef_[0] / found.dual_coef_.sum()
    return float(p @ signed[found.support_][:, found.support_] @ p) ** 0.5


def races(device: str, toy: bool) -> Iterator[Race]:
    count, width = (40, 64) if toy else (2000, 4096)
    weights = ntk.paired_start(width, 16)
    x, y = ntk.HalfSpace(16, gap=0.1).sample(count, 0)
    problems = {
        "noisy XOR": ntk.NoisyXor(16).sample(count, 0),
        "a half-space": (x, y),
        "random labels": (x, y[torch.randperm(count)]),
    }
    for name, points in problems.items():
        solvers = {"libsvm": libsvm, "`ntk.margin`": ntk.margin}
        yield Race(name, {by: partial(solve, *points, weights) for by, solve in solvers.items()})
