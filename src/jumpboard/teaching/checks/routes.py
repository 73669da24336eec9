"""Checkers for "Route A and Route B"."""

import math
from collections.abc import Callable
from typing import Any

from scipy import stats

from jumpboard.teaching.checks import close, expect, expect_close


def examples_to_certify(answer: Callable[[float, float], int]) -> None:
    for gain, disagreement in [(0.01, 0.02), (0.002, 0.05), (0.2, 0.3)]:
        count = _one_number(answer(gain, disagreement))
        expect(count > 2 and count.is_integer(), "Return a whole number of examples, which is more than 2.")
        variance = disagreement - gain**2
        expect(
            _margin(count, variance) < gain,
            f"For a gain of {gain}, {count:,.0f} examples are too few. Did you keep the term in 1/(K − 1)?",
        )
        expect(
            _margin(count - 1, variance) >= gain,
            f"For a gain of {gain}, fewer than {count:,.0f} will do. The variance of D is E[D²] − gain².",
        )


def mcnemar(answer: Callable[[int, int], float]) -> None:
    for mended, broken in [(9, 3), (30, 10), (2, 5)]:
        result, tosses = _one_number(answer(mended, broken)), stats.binom(mended + broken, 0.5)
        expect(
            not close(result, tosses.sf(mended)), "Count the outcome that was seen too: at least `mended`."
        )
        expect(not close(result, 2 * tosses.sf(mended - 1)), "Only an improvement counts, so use one tail.")
        expect_close(
            result,
            tosses.sf(mended - 1),
            f"For {mended} mended and {broken} broken, find the chance of at least {mended} heads in "
            f"{mended + broken} tosses of a fair coin.",
        )


def _one_number(result: Any) -> float:
    # So wide a tolerance tests only the type and the shape, and that the number is finite.
    expect(close(result, 0.0, atol=1e300), "Return one finite number, not an array or a tuple.")
    return float(result)


def _margin(count: float, variance: float) -> float:
    return math.sqrt(2 * variance * math.log(40) / count) + 14 * math.log(40) / (3 * (count - 1))
