"""Every chapter again: as its prompts ask, with settings at their edges, and with other runs to draw.

`settings/CHAPTER.toml` has a table `[[edges]]` for each set of other settings. Its `promises` hold one
expression for each "Change this and rerun", which must be true after the change and false without it.
"""

import re
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import matplotlib
import pytest
import torch
from nbformat import v4

from jumpboard.lab import chapters
from jumpboard.lab.runner import carry_out
from jumpboard.lab.spec import as_json
from jumpboard.lab.store import book_store, own_store, write_record
from jumpboard.lab.workspace import Workspace
from tools import notebooks

PATHS = {path.stem: path for path in notebooks.notebook_paths()}
RULES = {
    path.stem: tomllib.loads(path.read_text(encoding="utf-8"))
    for path in sorted(Path(__file__).with_name("settings").glob("*.toml"))
}
PROMPT = re.compile(r"(?s)\{admonition\} Change this and rerun\n(.*?):::")
BROKEN_SENTENCE = re.compile(
    r"\bnan\b|\binf\b|\bundefined\b|\b(lowers|raises|falls|rises)( it)? by [−-]|about 0 "
)


def has_tag(cell, *tags):
    return bool(set(tags) & set(cell.metadata.get("tags", [])))


def prompts(name):
    """For each, the position of its cell and the settings that it names."""
    return [
        (at, re.findall(r"`(\w+ = [^`]+)`", text))
        for at, cell in enumerate(notebooks.read(PATHS[name]).cells)
        for text in PROMPT.findall(cell.source)
    ]


def rerun(name, folder, first_cell, parameters):
    """The sentences that the notebook displays, when `first_cell` has run before its own cells."""
    notebook = notebooks.read(PATHS[name])
    notebook.cells.insert(0, v4.new_code_cell(first_cell))
    notebooks.write(notebook, folder / "source.ipynb")
    executed = notebooks.papermill(folder / "source.ipynb", folder / "executed.ipynb", parameters)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    return [output.get("data", {}).get("text/markdown") or output.get("text", "") for output in outputs]


def test_every_notebook_with_settings_is_tried_with_others():
    cells = {name: notebooks.read(path).cells for name, path in PATHS.items()}
    assert set(RULES) == {name for name in PATHS if any(has_tag(cell, "settings") for cell in cells[name])}
    assert all(rules["edges"] for rules in RULES.values())


@pytest.mark.parametrize("name", RULES)
def test_each_prompt_keeps_its_promise(name):
    cells, asked, promises = notebooks.read(PATHS[name]).cells, prompts(name), RULES[name].get("promises", [])
    assert len(asked) == len(promises) and all(changes for _, changes in asked)

    def program(changes, expected):
        """The visible cells, with each promise checked where its prompt stands."""
        lines = []
        for at, cell in enumerate(cells[: max(place for place, _, _ in expected) + 1]):
            is_shown = has_tag(cell, "setup") or not has_tag(cell, "work", *notebooks.FOLDED_TAGS)
            lines += [cell.source] * (cell.cell_type == "code" and is_shown)
            lines += changes * has_tag(cell, "settings")
            lines += [
                f"assert bool({text}) is {truth}, {text!r}" for place, text, truth in expected if place == at
            ]
        return "\n".join(lines)

    pairs = list(zip(asked, promises, strict=True))
    programs = [program(changes, [(at, promise, True)]) for (at, changes), promise in pairs]
    programs += [program([], [(at, promise, False) for (at, _), promise in pairs])] if pairs else []
    for code in programs:
        with torch.random.fork_rng(), matplotlib.rc_context():
            exec(code, {"__name__": "__main__"})


@pytest.mark.parametrize(
    ("name", "at"), [(name, at) for name, rules in RULES.items() for at in range(len(rules.get("edges", [])))]
)
def test_settings_at_their_edges_give_sentences(name, at, tmp_path):
    usual, other = {}, RULES[name]["edges"][at]
    exec(next(cell for cell in notebooks.read(PATHS[name]).cells if has_tag(cell, "settings")).source, usual)
    assert other and all(usual[setting] != value for setting, value in other.items())
    as_in_jupyterlab = "from jumpboard.teaching import claims\nclaims.is_attended = lambda: True"
    assert [
        text for text in rerun(name, tmp_path, as_in_jupyterlab, other) if BROKEN_SENTENCE.search(text)
    ] == []


def make_up_gpu_records(experiment, book):
    """Give the runs of a first, coarse figure the measurements of toy runs."""
    assert not carry_out(experiment.tasks("gpu", "toy", own_store()), Workspace()).failures
    toys = [task.record for task in experiment.tasks("gpu", "toy", own_store())]
    for at, task in enumerate(experiment.tasks("gpu", "full", book_store())):
        if task.run.is_first and task.record is None:
            made_up = replace(toys[at % len(toys)], key=task.spec.key, spec=as_json(task.spec), size="full")
            write_record(book / experiment.study, made_up)


@pytest.mark.parametrize("name", chapters.cells_by_chapter())
def test_gpu_records_break_no_chapter_and_the_readers_runs_are_drawn(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    book = Path(shutil.copytree(book_store(), tmp_path / "book"))
    experiments = chapters.defined_by(chapters.cells_by_chapter()[name], name)
    for experiment in experiments:
        make_up_gpu_records(experiment, book)
    toys = set(own_store().glob("*/*.json"))

    other_book = (
        "import pathlib\nfrom jumpboard.lab import experiment, tables\n"
        f"experiment.book_store = tables.book_store = lambda: pathlib.Path({str(book)!r})\n"
        "del experiment, tables"
    )
    sentences = rerun(name, tmp_path, other_book, {"scale": "gpu", "size": "toy"})
    for words in "Done: ", "**Your runs", "**Recorded on a GPU":
        assert sum(words in sentence for sentence in sentences) >= len(experiments), words
    assert [sentence for sentence in sentences if BROKEN_SENTENCE.search(sentence)] == []
    assert set(own_store().glob("*/*.json")) == toys, "A later cell rebinds a name that an experiment uses."
