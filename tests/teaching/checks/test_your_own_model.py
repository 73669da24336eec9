import math

import pytest
from scipy import stats
from torch.nn import functional

from jumpboard.growth.contest import lead_interval
from jumpboard.teaching import check
from jumpboard.teaching.checks import WrongAnswer


def losses(shifted=True, masked=True, divisor=lambda mask: mask[:, 1:].sum(1)):
    def answer(logits, tokens, mask):
        logits = logits[:, :-1] if shifted else logits[:, 1:]
        each = functional.cross_entropy(logits.mT, tokens[:, 1:], reduction="none")
        return (each * mask[:, 1:] if masked else each).sum(1) / divisor(mask)

    return answer


def parts(leads, law=None):
    means = leads.mean(1), leads.mean(0)
    return [(law or stats.t(len(each) - 1)).ppf(0.975) * stats.sem(each) for each in means]


@pytest.mark.parametrize(
    ("exercise", "wrong", "hint"),
    [
        ("text_losses", losses(shifted=False), "predict token"),
        ("text_losses", losses(divisor=lambda mask: mask.shape[1] - 1), "own number of labels"),
        ("text_losses", losses(divisor=lambda mask: mask.sum(1)), "the first has none"),
        ("text_losses", losses(masked=False), "leave padding out"),
        ("half_width", lambda leads: sum(parts(leads)), "in their squares"),
        ("half_width", lambda leads: parts(leads)[0], "There are two"),
        ("half_width", lambda leads: math.hypot(*parts(leads, stats.norm)), "not 1.96"),
        ("half_width", lambda leads: 2 * stats.sem(leads, None), "rows and of the columns"),
    ],
)
def test_a_wrong_answer_gets_its_own_hint(exercise, wrong, hint):
    with pytest.raises(WrongAnswer, match=hint):
        check(f"your_own_model.{exercise}", wrong)


def test_the_exercise_asks_for_the_interval_that_trial_gives(capsys):
    check("your_own_model.half_width", lambda leads: lead_interval(leads)[2] - leads.mean())
    assert capsys.readouterr().out == "Correct.\n"
