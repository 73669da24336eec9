"""The starter notebooks of the term projects. nbval runs them with the chapters."""

import re

import pytest

from tools import notebooks
from tools.student import TEACHER_NOTE


@pytest.mark.parametrize("path", notebooks.project_paths(), ids=lambda path: path.stem)
def test_a_project_is_listed_executed_and_current_and_tells_the_teacher_what_to_expect(path):
    notebook = notebooks.read(path)
    assert f"book/projects/{path.stem}" in notebooks.pages(), "List it in _toc.yml."
    assert path.stem not in [chapter.stem for chapter in notebooks.notebook_paths()]
    assert not notebooks.is_stale(notebook), "Run `make refresh`."
    assert path.stat().st_size < 1.5e6

    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell.outputs]
    assert outputs and not [output for output in outputs if output.get("name") == "stderr"]
    assert any(TEACHER_NOTE.search(cell.source) for cell in notebook.cells)


@pytest.mark.parametrize("path", notebooks.all_paths(), ids=lambda path: path.stem)
def test_no_notebook_refers_to_another_by_a_label_which_jupyterlab_shows_raw(path):
    text = "\n".join(cell.source for cell in notebooks.read(path).cells)
    wanted = re.findall(r"\{(?:prf:)?ref\}`(?:[^`<]*<)?([\w-]+)>?`", text)
    assert [label for label in wanted if f":label: {label}\n" not in text and f"({label})=" not in text] == []
