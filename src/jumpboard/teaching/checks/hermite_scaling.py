"""Checkers for "Hermite-critical scaling"."""

from collections.abc import Callable

import torch
from torch import Tensor

from jumpboard import hermite
from jumpboard.hermite.polynomials import polynomial
from jumpboard.teaching.checks import close, expect, expect_close


def unit_weights(answer: Callable[[Tensor, int], Tensor]) -> None:
    xi = hermite.sample(5, 12, 0.4, 1, dtype=torch.float64)
    for q in (1, 2, 3, 4):
        result, expected = answer(xi.clone(), q), polynomial(xi, q)
        centred = expected - expected.mean(1, keepdim=True)
        for correction in (0, 1):
            expect(
                not close(result, centred / centred.std(1, correction=correction, keepdim=True)),
                "Each of your rows sums to zero. Use the population's mean and variance, not the row's.",
            )
        factorial = torch.arange(1, q + 1).prod()
        expect(
            q == 1 or not close(result, expected * factorial.double().sqrt()),
            "He_q(ξ) has variance q!, by Mehler's formula. Divide by its square root.",
        )
        hint = (
            f"Wrong at q = {q}. Use He₀ = 1, He₁ = x and Heₖ₊₁ = x Heₖ − k Heₖ₋₁, and no sample statistics."
        )
        expect_close(result, expected, hint)


def limit_output(answer: Callable[[Tensor, Tensor], Tensor]) -> None:
    depth, h0 = 1024, torch.linspace(-1.5, 1.5, 8, dtype=torch.float64)
    increments = hermite.sample(len(h0), depth, 0.1, 1, dtype=torch.float64) * depth**-0.95
    h, z = h0, increments.sum(1)
    for increment in increments.T:
        h = h + increment / h.cosh()
    result = answer(h0.clone(), z.clone())
    expect(not close(result, h0 + z / h0.cosh()), "That freezes the features. They change as h moves.")
    expect(not close(result, (h0.sinh() * z.exp()).asinh()), "That solves the equation for tanh.")
    expect(not close(result, h0.sinh() + z), "That is sinh of the output. Invert it.")
    expect_close(result, h, "Deep networks disagree. Integrate both sides of cosh(h) dh = dZ.", atol=0.01)
