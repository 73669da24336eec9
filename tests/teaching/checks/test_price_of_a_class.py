from functools import partial

import numpy as np
import pytest
import torch

from jumpboard.teaching.checks import WrongAnswer
from jumpboard.teaching.checks import price_of_a_class as checks


def jacobian(z, eps, rank_one=1.0):
    variance = z.square().mean() + eps
    return (torch.eye(len(z)) - rank_one * torch.outer(z, z) / (len(z) * variance)) / variance.sqrt()


def price(d, b, lipschitz, count, least_r=1e-20, roundings=2):
    r = np.geomspace(least_r, 1, 2000)
    return np.min(roundings * lipschitz * r + np.sqrt((d * np.log1p(2 * b / r) + np.log(40)) / (2 * count)))


def test_right_answers_pass():
    checks.rms_jacobian(jacobian)
    checks.price(price)


@pytest.mark.parametrize(
    ("checker", "answer", "hint"),
    [
        (checks.rms_jacobian, lambda z, eps: jacobian(z, 0), "Keep eps"),
        (checks.rms_jacobian, partial(jacobian, rank_one=0), "rank one"),
        (checks.rms_jacobian, partial(jacobian, rank_one=4), "1/N"),
        (checks.price, partial(price, least_r=1e-6), "best r is tiny"),
        (checks.price, partial(price, roundings=1), "factor of 2"),
        (checks.price, lambda *_: np.ones(500), "take the least"),
        (checks.price, lambda *_: torch.ones(1), "take the least"),
        (checks.price, lambda *_: (0.1, 1e-9), "one finite number"),
        (checks.price, lambda *_: np.nan, "returned NaN"),
        (checks.rms_jacobian, lambda z, eps: jacobian(z, -1), "returned NaN"),
        (checks.price, lambda *_: "small", "Expected numbers"),
        (checks.price, lambda *_: None, "`return` missing"),
        (checks.rms_jacobian, lambda z, eps: z, "shape"),
    ],
)
def test_a_wrong_answer_gets_its_hint(checker, answer, hint):
    with pytest.raises(WrongAnswer, match=hint):
        checker(answer)
