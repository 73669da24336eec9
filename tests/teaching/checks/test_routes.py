import itertools
import math

import pytest

from jumpboard.teaching.checks import WrongAnswer, routes


def planner(range_term=14 / 3, variance=lambda gain, disagreement: disagreement - gain**2):
    def answer(gain, disagreement):
        log, spread = math.log(40), variance(gain, disagreement)
        return next(
            k
            for k in itertools.count(2)
            if gain > math.sqrt(2 * spread * log / k) + range_term * log / (k - 1)
        )

    return answer


def tail(least, tosses):
    return sum(math.comb(tosses, heads) for heads in range(least, tosses + 1)) / 2**tosses


def test_right_answers_pass():
    routes.examples_to_certify(planner())
    routes.mcnemar(lambda mended, broken: tail(mended, mended + broken))


@pytest.mark.parametrize(
    ("checker", "answer", "hint"),
    [
        (routes.mcnemar, lambda *_: None, "`return` missing"),
        (routes.mcnemar, lambda *_: [0.1, 0.2], "one finite number"),
        (routes.examples_to_certify, lambda *_: math.inf, "one finite number"),
        (routes.examples_to_certify, lambda *_: math.nan, "returned NaN"),
        (routes.mcnemar, lambda *_: math.nan, "returned NaN"),
        (routes.mcnemar, lambda mended, broken: tail(mended + 1, mended + broken), "seen too"),
        (routes.mcnemar, lambda mended, broken: 2 * tail(mended, mended + broken), "one tail"),
        (routes.mcnemar, lambda mended, broken: tail(broken, mended + broken), "fair coin"),
        (routes.examples_to_certify, planner(range_term=0), "too few"),
        (routes.examples_to_certify, planner(variance=lambda gain, disagreement: disagreement), "variance"),
        (routes.examples_to_certify, lambda *_: 1234.5, "whole number"),
    ],
)
def test_a_wrong_answer_gets_its_hint(checker, answer, hint):
    with pytest.raises(WrongAnswer, match=hint):
        checker(answer)
