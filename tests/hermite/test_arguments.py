"""Absurd ranks and sizes. Unless it is refused first, each call overflows, hangs or exhausts the memory."""

import itertools

import numpy as np
import pytest
import torch
from scipy.special import eval_hermitenorm

from jumpboard import hermite
from jumpboard.arguments import entries

ROWS = hermite.sample(8, 16, 0.4, 1)


def vast(*shape):
    """A tensor of any shape that holds one number."""
    return torch.ones(1).expand(shape)


def blocks():
    return [torch.zeros(2, 2) for _ in range(3)]


CALLS = {
    "exponent, rank": lambda n: hermite.critical_exponent(0.4, n),
    "exponent, alpha": lambda n: hermite.critical_exponent(n, 1),
    "correlation, depth": lambda n: hermite.correlation(n, 0.4),
    "variance, depth": lambda n: hermite.sum_variance(n, 0.4, 1),
    "variance, rank": lambda n: hermite.sum_variance(8, 0.4, n),
    "sample, count": lambda n: hermite.sample(n, 8, 0.4, 1),
    "sample, depth": lambda n: hermite.sample(8, n, 0.4, 1),
    "sample, rank": lambda n: hermite.sample(8, 8, 0.4, n),
    "gaussian, count": lambda n: hermite.gaussian_sequences(n, [1.0, 0.5]),
    "gaussian, length": lambda n: hermite.gaussian_sequences(1, range(n)),
    "coefficients, degree": lambda n: hermite.coefficients(torch.tanh, n),
    "initialiser, rank": lambda n: hermite.correlated_(blocks(), 0.4, n),
    "initialiser, groups": lambda n: hermite.correlated_(blocks(), 0.4, groups=n),
    "correlation, lag": lambda n: hermite.estimate_correlation(ROWS, n),
    "correlation, level": lambda n: hermite.estimate_correlation(ROWS, level=n),
    "decay, lags": lambda n: hermite.estimate_decay(ROWS, range(1, n)),
    "exponent, sequences": lambda n: hermite.estimate_exponent([range(n)] * 8),
}


@pytest.mark.parametrize("digits", [12, 400, 5000])
@pytest.mark.parametrize("name", CALLS)
def test_an_absurd_number_is_refused_with_the_limit(name, digits):
    with pytest.raises(ValueError, match=r"a whole number from \d to|the limit is|between 0 and 1"):
        CALLS[name](10**digits)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hermite.sample(1, 8, 0.4, 1001), "from 1 to 1,000"),
        (lambda: hermite.sample(2**20, 2**10, 0.4, 64), "rank 64, count"),
        (lambda: hermite.gaussian_sequences(2**20, torch.eye(1024)), "count"),
        (lambda: hermite.gaussian_sequences(1, vast(10**6, 10**6)), "too large"),
        (lambda: hermite.gaussian_sequences(1, [10**400, 1]), "numbers"),
        (lambda: hermite.estimate_correlation(vast(10**6, 10**6)), "too large"),
        (lambda: hermite.estimate_decay(ROWS, vast(10**12)), "too large"),
        (lambda: hermite.estimate_exponent(ROWS, itertools.repeat(2)), "too large"),
        (lambda: hermite.correlated_(itertools.repeat(torch.ones(2, 2)), 0.4), "too many"),
        (lambda: hermite.correlated_([vast(10**6, 10**6)], 0.4, groups=1), "too large"),
        (lambda: hermite.correlated_(blocks(), 0.4, std=10**400), "finite"),
        (lambda: hermite.rank(lambda x: eval_hermitenorm(70, x.item())), "too high"),
        (lambda: hermite.rank(lambda x: x**1000), "finite"),
    ],
)
def test_absurd_work_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_highest_rank_gives_finite_weights():
    assert hermite.sample(100, 100, 0.4, 1000).isfinite().all()


@pytest.mark.parametrize(
    "values", [3.0, range(2, 11, 4), range(9, 0, -2), [[1, 2, 3]] * 2, [np.ones(4)] * 3, np.ones((2, 5))]
)
def test_entries_are_counted_as_numpy_would(values):
    assert entries(values) == np.size(values)
