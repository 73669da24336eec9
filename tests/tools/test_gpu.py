import pytest

from jumpboard.lab import chapters
from jumpboard.lab.runner import carry_out
from jumpboard.lab.workspace import Workspace
from tools import gpu

CELL = """from jumpboard import lab
plan = lab.plan(None, None, seeds=2)
made_up = lab.Experiment("{}", lambda *_: {{"one": 1}}, laptop=plan, gpu=plan)"""


@pytest.fixture
def visits(monkeypatch):
    """Each visit to a chapter finishes one run, unless the chapter is broken."""
    seen = []

    def visit(name, minutes, size, store):
        seen.append((name, round(minutes, 1)))
        if name != "broken":
            carry_out(gpu._missing(name, size, store)[:1], Workspace())

    monkeypatch.setattr(
        chapters, "cells_by_chapter", lambda: {name: [CELL.format(name)] for name in ("a", "broken", "b")}
    )
    monkeypatch.setattr(gpu, "run_chapter", visit)
    return seen


def test_every_chapter_gets_a_first_visit_before_any_gets_a_longer_one(visits):
    assert gpu.run_book(None, "toy").startswith("Runs failed in broken")
    assert visits == [("a", 1), ("broken", 1), ("b", 1), ("a", 2), ("b", 2)]


def test_too_few_minutes_are_shared_out(visits):
    gpu.run_book(1.5, "toy")
    assert visits[0] == ("a", 0.5)


def test_without_a_gpu_it_refuses_at_once(visits, monkeypatch):
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    with pytest.raises(RuntimeError, match="finds no GPU"):
        gpu.run_book(20, "full")
