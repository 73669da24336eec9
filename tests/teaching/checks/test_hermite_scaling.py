import math

import pytest
import torch
from scipy.special import eval_hermitenorm

from jumpboard.teaching.checks import WrongAnswer, check


def hermite_polynomial(xi, q):
    return torch.from_numpy(eval_hermitenorm(q, xi.numpy()))


def standardised_by_row(xi, q):
    z = hermite_polynomial(xi, q)
    return (z - z.mean(1, keepdim=True)) / z.std(1, keepdim=True)


@pytest.mark.parametrize(
    ("exercise", "answer"),
    [
        ("unit_weights", lambda xi, q: hermite_polynomial(xi, q) / math.sqrt(math.factorial(q))),
        ("limit_output", lambda h0, z: (h0.sinh() + z).asinh()),
    ],
)
def test_a_right_answer_passes(exercise, answer, capsys):
    check(f"hermite_scaling.{exercise}", answer)
    assert capsys.readouterr().out == "Correct.\n"


@pytest.mark.parametrize(
    ("exercise", "answer", "hint"),
    [
        ("unit_weights", standardised_by_row, "sums to zero"),
        ("unit_weights", hermite_polynomial, "variance q!"),
        ("unit_weights", lambda xi, q: xi**q, "Wrong at q = 2"),
        ("limit_output", lambda h0, z: h0 + z / h0.cosh(), "freezes"),
        ("limit_output", lambda h0, z: (h0.sinh() * z.exp()).asinh(), "for tanh"),
        ("limit_output", lambda h0, z: h0.sinh() + z, "Invert"),
        ("limit_output", lambda h0, z: h0 + z, "disagree"),
        ("limit_output", lambda h0, z: 1.0, "shape"),
        ("unit_weights", lambda xi, q: "weights", "Expected numbers"),
    ],
)
def test_a_plausible_mistake_is_named(exercise, answer, hint):
    with pytest.raises(WrongAnswer, match=hint):
        check(f"hermite_scaling.{exercise}", answer)
