import pytest
from nbformat import v4

from tools import notebooks, site
from tools.claims_page import claims_page
from tools.student import remove_answers

DRAWS_A_STUDY = 'book_runs = print\nbook_runs("demo")'


def saved(path, *sources):
    cells = [v4.new_code_cell(source, id=f"cell-{at}") for at, source in enumerate(sources)]
    metadata = {"kernelspec": notebooks.KERNEL, "language_info": notebooks.LANGUAGE}
    notebooks.write(v4.new_notebook(cells=cells, metadata=metadata), path)
    return path


def test_executing_is_repeatable_and_goes_stale_with_a_cell_or_a_record(tmp_path):
    source, cache = saved(tmp_path / "demo.ipynb", DRAWS_A_STUDY), tmp_path / "cache"
    assert not site.is_built(source, cache)
    notebooks.execute_all([(source, cache / "demo.ipynb"), (source, tmp_path / "again.ipynb")])
    assert (cache / "demo.ipynb").read_bytes() == (tmp_path / "again.ipynb").read_bytes()
    assert site.is_built(source, cache)
    assert not site.is_built(saved(source, DRAWS_A_STUDY, "1"), cache)

    notebook, results = notebooks.read(cache / "demo.ipynb"), tmp_path / "results"
    for study, stale in ("other", False), ("demo", True):
        (results / study).mkdir(parents=True)
        (results / study / "run.json").write_text("{}")
        assert notebooks.is_stale(notebook, results) == stale
    notebook.cells[0].source += " "
    assert notebooks.is_stale(notebook)


def test_a_project_is_refreshed_by_name_but_is_no_chapter(tmp_path):
    chapter, project = saved(tmp_path / "one.ipynb"), saved(tmp_path / "projects" / "two.ipynb")
    assert notebooks.notebook_paths(folder=tmp_path) == [chapter]
    assert notebooks.notebook_paths(["two"], tmp_path) == [project]
    assert notebooks.all_paths(tmp_path) == [chapter, project]


def test_students_get_a_project_without_its_solutions_or_the_teachers_notes(tmp_path):
    note = ":::{admonition} For the teacher\n:class: dropdown\nExpect 0.3.\n:::"
    cells = [
        v4.new_markdown_cell(f"Try it.\n\n{note}\n\nThen report."),
        v4.new_markdown_cell(note),
        v4.new_code_cell("", metadata={"tags": ["work"]}),
        v4.new_code_cell("%%solution\n0.3", metadata={"tags": ["solution"]}),
    ]
    path = tmp_path / "projects" / "two.ipynb"
    notebooks.write(v4.new_notebook(cells=cells), path)
    remove_answers(tmp_path)
    assert [cell.source.split() for cell in notebooks.read(path).cells] == [
        ["Try", "it.", "Then", "report."],
        [],
    ]


def test_a_failing_notebook_is_named_and_left_as_it_was(tmp_path):
    source = saved(tmp_path / "broken.ipynb", "1 / 0")
    before = source.read_bytes()
    with pytest.raises(RuntimeError, match=r"(?s)broken\.ipynb failed.*ZeroDivisionError"):
        notebooks.execute_all([(source, source)])
    assert source.read_bytes() == before


def test_an_unknown_chapter_is_answered_with_the_known_ones():
    with pytest.raises(ValueError, match=r"The chapters are .*start-here"):
        notebooks.notebook_paths(["start"])


def test_the_claims_page_sorts_by_status_and_keeps_norms_in_their_cell():
    common = {"chapter": "One", "checked": True, "evidence": r"$\|G\| = |x|$"}
    page = claims_page(
        [
            common
            | {"claim": "a", "sentence": "Theirs.", "source": "Lei et al.", "status": "not reproduced"},
            common | {"claim": "b", "sentence": "Mine.", "source": "ours", "status": "holds"},
        ],
        headlines=["b"],
    )
    assert "## What did not\n\n- Theirs. ([Lei et al.](#claim-a))" in page
    assert "## The main results\n\n- Mine. ([ours](#claim-b)): **holds**" in page
    assert [line.count("|") for line in page.splitlines() if line.startswith("|")] == [4] * 4
