"""An experiment as a notebook uses it: edited, timed, and drawn beside the book's runs."""

import time
from types import SimpleNamespace

import pytest

from jumpboard import lab
from jumpboard.lab import chapters, experiment, runner
from jumpboard.lab.statistics import paired_difference
from jumpboard.lab.workspace import Workspace
from jumpboard.teaching import figure, outputs, show_runs

CELLS = [
    "from dataclasses import dataclass\nfrom jumpboard import lab\nOFFSET = 1",
    "@dataclass(frozen=True)\nclass Line:\n    slope: int\n\n    def at(self, x):\n        return "
    "self.slope * x",
    "def shifted(y, by=0):\n    return y + OFFSET + by",
    "def measure(model, data, recipe, seed):\n    return [{'x': x, 'y': shifted(model.at(x)) + seed} for x "
    "in (1, 2)]",
    "lines = lab.plan([Line(1), Line(3)], {'name': 'none'}, seeds=2)",
    "unused = 5\nline = lab.Experiment('lines', measure, laptop=lines, gpu=lab.plan(Line(9), None))",
]


def defined(old="", new=""):
    assert old in "".join(CELLS)
    (found,) = chapters.defined_by([cell.replace(old, new) if old else cell for cell in CELLS], "made-up")
    return found


@pytest.fixture(autouse=True)
def book(tmp_path, monkeypatch):
    monkeypatch.setattr(experiment, "book_store", lambda: tmp_path / "book")
    monkeypatch.setattr(experiment, "_CLOCK", experiment._Clock())
    runner.carry_out(defined().tasks("laptop", "full", tmp_path / "book"), Workspace())


def owners(table):
    return table.groupby("whose").run.nunique().to_dict()


def test_by_default_it_runs_nothing_and_the_books_runs_never_pass_for_the_readers(capsys):
    runs = defined().runs()
    assert owners(runs) == {"book": 4} and capsys.readouterr().out == ""
    assert runs.query("slope == 3 and seed == 1 and name == 'none'").y.tolist() == [5, 8]
    assert paired_difference(runs.query("x == 2"), "y", "slope", 1, 3).value == 4
    with pytest.raises(ValueError, match="differ in something else"):
        paired_difference(runs, "y", "slope", 1, 3)
    assert f"{paired_difference(runs.query('x == 2'), 'y', 'slope', 1, 7)}" == "not measured"


def test_minutes_or_the_gpu_scale_alone_run_it(capsys):
    assert owners(defined().runs("laptop", 1)) == {"book": 4, "yours": 4}
    assert owners(defined().runs("gpu")) == {"book": 4, "yours, gpu": 1}
    assert capsys.readouterr().out.count("Done: ") == 2


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("+ seed", "- seed", False),
        ("y + OFFSET", "y - OFFSET", False),
        ("OFFSET = 1", "OFFSET = 2", False),
        ("by=0", "by=1", False),
        ("self.slope * x", "self.slope / x", False),
        ("unused = 5", "unused = 6", True),
        ("+ by", "+ (by)  # a remark", True),
        ("seeds=2", "seeds=3", True),
    ],
)
def test_an_edit_makes_a_new_experiment_if_it_could_change_a_result(old, new, is_same):
    defined().runs("laptop", 1)
    assert owners(defined(old, new).runs()) == {"book": 4} | ({"yours": 4} if is_same else {})


def test_an_edited_plan_leaves_the_books_runs_whole():
    assert owners(defined("Line(3)", "Line(4)").runs()) == {"book": 4}


def test_the_experiments_of_a_notebook_share_its_minutes_until_one_is_run_again(monkeypatch):
    now = SimpleNamespace(seconds=time.time())
    monkeypatch.setattr(time, "time", lambda: now.seconds)

    class Slow:
        def __call__(self, *_):
            now.seconds += 25
            return {}

    plan = lab.plan(None, None, seeds=20)
    first, second = (lab.Experiment(name, Slow(), laptop=plan, gpu=plan) for name in "ab")
    assert len(first.runs("laptop", 2, share=0.5)) == 3
    assert len(second.runs("laptop", 2)) == 2
    assert len(first.runs("laptop", 2)) == 8


def test_an_interrupt_ends_the_notebooks_runs_with_a_sentence(capsys):
    def interrupted(*_):
        raise KeyboardInterrupt

    lab.Experiment("a", interrupted, laptop=lab.plan(None, None), gpu=lab.plan(None, None)).runs("laptop", 5)
    assert capsys.readouterr().out.startswith("Interrupted: 0 of 1 runs are kept")
    assert owners(defined().runs("laptop", 5)) == {"book": 4}


def test_each_owner_gets_a_figure_and_only_the_books_has_the_finding(monkeypatch):
    shown = []
    monkeypatch.setattr(outputs, "publish", lambda text, *_: shown.append(text))
    monkeypatch.setattr(outputs, "display", lambda *_, **__: None)
    show_runs(
        defined().runs("laptop", 1), lambda _: figure()[0], "lines", "Lines.", alt="a", finding="They rise."
    )
    assert shown == [
        "**Recorded.** Lines. They rise. *4 runs on a CPU.*",
        "**Your runs.** Lines. *4 runs on a CPU.*",
    ]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("GPU",), '"laptop" or "gpu"'),
        (("gpu", 1, "short"), '"full" or "toy"'),
        (("gpu", -1), "at least 0"),
        (("gpu", "5"), "a number"),
    ],
)
def test_bad_choices_are_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        defined().runs(*arguments)
