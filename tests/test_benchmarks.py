"""The benchmarks, at toy size."""

import re

import pytest

from benchmarks import margin, timing, trainer
from benchmarks.__main__ import DEVICES, PAGE, main, with_table
from tests.simulated_cuda import simulated_cuda


@pytest.mark.parametrize("name", DEVICES)
def test_a_benchmark_prints_a_table_for_which_the_reference_has_a_place(name, capsys):
    main([name, "--toy", "--rounds", "2"])
    assert re.search(r"\| \d+\.\d\d \[\d+\.\d\d, \d+\.\d\d\] \|", capsys.readouterr().out)
    page = PAGE.read_text(encoding="utf-8")
    for device in DEVICES[name]:
        written = with_table(page, name, device, "NEW")
        assert written.count("NEW") == 1 and written.count("<!--") == page.count("<!--")


@pytest.mark.filterwarnings("ignore:This instance was constructed with capturable")
def test_the_trainers_race_runs_on_a_gpu(monkeypatch):
    with simulated_cuda(monkeypatch):
        (race,) = trainer.races("cuda", toy=True)
        assert [len(times) for times in race.seconds(rounds=1).values()] == [1, 1, 1]


def test_a_speed_up_pairs_the_rounds():
    lines = timing.rows("task", {"theirs": [3.0, 30.0], "ours": [1.0, 10.0]})
    assert lines == ["| task | theirs | 16.5 | |", "| | ours | 5.5 | 3.00 [3.00, 3.00] |"]


def test_both_solvers_find_the_same_margin():
    for race in margin.races("cpu", toy=True):
        theirs, ours = (solve() for solve in race.contenders.values())
        assert theirs == pytest.approx(ours.upper, rel=1e-4)
