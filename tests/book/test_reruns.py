"""Every chapter again: with a student's settings, and at `gpu` scale with full-size records to draw."""

import re
import shutil
import tomllib
from dataclasses import replace
from pathlib import Path

import pytest
from nbformat import v4

from jumpboard import studies
from jumpboard.lab.workspace import Workspace
from jumpboard.lab.inventory import inventory
from jumpboard.lab.runner import run_study
from jumpboard.lab.spec import as_json
from jumpboard.lab.store import book_store, own_store, write_record
from tools import notebooks

NOTEBOOKS = {path.stem: notebooks.read(path) for path in notebooks.notebook_paths()}
DRAWN = {
    name: {facts["study"] for facts, _ in notebooks.marked_outputs(notebook, "study")}
    for name, notebook in NOTEBOOKS.items()
}
BROKEN_SENTENCE = re.compile(r"\bnan\b|\binf\b|\b(lowers|raises|falls|rises)( it)? by [−-]|about 0 ")


def cell_tagged(notebook, tag):
    return next((cell for cell in notebook.cells if tag in cell.metadata.get("tags", [])), None)


def rerun(notebook, folder, first_cell, parameters=None):
    """The sentences that the notebook displays, when `first_cell` has run before its own cells."""
    notebook.cells.insert(0, v4.new_code_cell(first_cell))
    notebooks.write(notebook, folder / "source.ipynb")
    executed = notebooks.papermill(folder / "source.ipynb", folder / "executed.ipynb", parameters)
    outputs = [output for cell in executed.cells for output in cell.get("outputs", [])]
    return [output.get("data", {}).get("text/markdown", "") for output in outputs]


@pytest.mark.parametrize(
    "name", [name for name, found in NOTEBOOKS.items() if cell_tagged(found, "settings")]
)
def test_a_student_may_change_the_settings(name, tmp_path):
    notebook = notebooks.read(notebooks.BOOK / f"{name}.ipynb")
    settings, usual = cell_tagged(notebook, "settings"), {}
    exec(settings.source, usual)
    other = tomllib.loads((Path(__file__).with_name("settings") / f"{name}.toml").read_text(encoding="utf-8"))
    assert other and all(usual[setting] != value for setting, value in other.items())
    settings.source += "".join(f"\n{setting} = {value!r}" for setting, value in other.items())

    as_in_jupyterlab = "from jumpboard.teaching import claims\nclaims.is_attended = lambda: True"
    sentences = rerun(notebook, tmp_path, as_in_jupyterlab)
    assert [sentence for sentence in sentences if BROKEN_SENTENCE.search(sentence)] == []


def make_up_full_records(study, store):
    """Give each missing full-size run the measurements of a toy run of its kind."""
    toys = run_study(study, "toy", own_store(), Workspace())
    assert toys.recorded and not toys.missing
    if getattr(studies.load(study), "ON_A_CPU", False):
        return
    for at, spec in enumerate(inventory(study, "full", store).missing):
        kind = spec.kind.replace("gpu ", "cpu ")  # A benchmark's kind names its device.
        alike = [record for record in toys.recorded if record.spec["kind"] == kind]
        assert alike, f"No toy run of `{study}` is of the kind {kind!r}."
        made_up = replace(alike[at % len(alike)], key=spec.key, spec=as_json(spec), size="full")
        write_record(store / study, made_up)


@pytest.mark.parametrize("name", [name for name in NOTEBOOKS if DRAWN[name]])
def test_gpu_records_break_no_chapter_and_the_readers_runs_are_drawn(name, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    book = Path(shutil.copytree(book_store(), tmp_path / "book"))
    for study in DRAWN[name]:
        make_up_full_records(study, book)

    other_book = (
        "import pathlib\nfrom jumpboard.teaching import recorded\n"
        f"recorded.book_store = lambda: pathlib.Path({str(book)!r})"
    )
    notebook = notebooks.read(notebooks.BOOK / f"{name}.ipynb")
    sentences = rerun(notebook, tmp_path, other_book, {"scale": "gpu", "size": "toy"})
    assert any("Your runs" in sentence for sentence in sentences)
    assert not any("no recorded run" in sentence for sentence in sentences)
