import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from jumpboard.lab.statistics import Interval
from jumpboard.teaching import change, check, error_bars, heat_map, log_log, number
from jumpboard.teaching.checks import WrongAnswer


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (0, "0"),
        (-0.0, "0"),
        (0.001_72, "0.0017"),
        (-316_228, "−320,000"),
        (99.7, "100"),
        (4.1e20, "4.1 × 10²⁰"),
        (np.inf, "∞"),
    ],
)
def test_numbers_read_well(value, text):
    assert number(value) == text


def test_a_change_takes_the_words_that_fit_its_sign():
    assert change(-0.0017, "lowers it", "raises it") == "raises it by 0.0017"


def test_the_plots_draw_what_they_are_given():
    bars, slopes, colours = Figure().subplots(3)
    error_bars(bars, [1], [Interval(2, 1, 5)])
    assert bars.collections[0].get_segments()[0].tolist() == [[1, 1], [1, 5]]
    assert log_log(slopes, [1, 2, 4], [3, 12, 48]).value == pytest.approx(2)
    assert slopes.lines[1].get_ydata() == pytest.approx([3, 12, 48])
    heat_map(colours, pd.DataFrame({"a": [1.0, np.nan], "b": [-2.0, 3.0]}), cells=".0f")
    assert {text.get_text(): text.get_position() for text in colours.texts} == {
        "1": (0, 0),
        "−2": (1, 0),
        "3": (1, 1),
    }


def test_a_checker_answers_a_wrong_form_with_a_hint_and_lets_the_learners_own_error_through():
    for answer in lambda: 0, lambda g: "text", lambda g: g:
        with pytest.raises(WrongAnswer):
            check("jumpboard.unbiased_signal", answer)
    with pytest.raises(IndexError):
        check("jumpboard.unbiased_signal", lambda g: g[99])
