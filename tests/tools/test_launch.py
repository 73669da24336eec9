import re

import pytest
from nbformat import v4

from tools import ROOT, launch
from tools.portable import portable


@pytest.fixture(autouse=True)
def nowhere(monkeypatch):
    for name in ("JUMPBOARD_REPOSITORY", "JUMPBOARD_SITE", "GITHUB_SERVER_URL", "GITHUB_REPOSITORY"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("repository", ["", "https://example.org/OWNER/NAME"])
def test_without_a_repository_on_github_there_is_a_download_and_no_address(repository, monkeypatch):
    monkeypatch.setenv("JUMPBOARD_REPOSITORY", repository)
    panel = launch.panel("book/routes")
    assert 'href="../notebooks/routes.ipynb" download' in panel and "http" not in panel


def test_the_buttons_open_the_branch_that_the_workflow_pushes(monkeypatch):
    monkeypatch.setenv("GITHUB_SERVER_URL", "https://github.com")
    monkeypatch.setenv("GITHUB_REPOSITORY", "OWNER/NAME")
    (branch,) = re.findall(r"git push .* (\w+)\n", (ROOT / ".github/workflows/book.yml").read_text())
    assert re.findall(r'href="(http[^"]+)"', launch.panel("book/routes")) == [
        f"https://colab.research.google.com/github/OWNER/NAME/blob/{branch}/routes.ipynb",
        f"https://www.kaggle.com/kernels/welcome?src=https://github.com/OWNER/NAME/blob/{branch}/routes.ipynb",
    ]


def test_a_site_that_is_no_address_is_refused(monkeypatch):
    monkeypatch.setenv("JUMPBOARD_SITE", "example.org")
    with pytest.raises(ValueError, match="starts with https://"):
        launch.site_address()


def test_a_notebook_that_knows_no_site_asks_for_the_line_before_it_installs(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("importlib.util.find_spec", lambda _: None)
    monkeypatch.setattr("subprocess.run", None)
    with pytest.raises(RuntimeError, match="Run this chapter"):
        exec(portable(v4.new_notebook(), "book/one", "", {}).cells[0].source, {})


def test_the_first_cell_brings_what_the_notebooks_code_needs():
    def first_cell(code):
        labels = {"descent": ("Theorem 1.2", "book/two")}
        return (
            portable(v4.new_notebook(cells=[v4.new_code_cell(code)]), "book/one", "", labels).cells[0].source
        )

    plain, rich = first_cell("1"), first_cell('import transformers\nsay("{prf:ref}`descent`")')
    assert all(part in rich and part not in plain for part in ("transformers>=", "Theorem 1.2"))
