"""What nbval cannot see in the committed notebooks."""

import ast
import importlib
import pkgutil
import re
import subprocess
import sys
from collections import Counter

import pytest

from jumpboard.lab.chapters import studies_in
from jumpboard.teaching import checks
from tools import BOOK, claims_page, notebooks

PATHS = notebooks.notebook_paths()
NOTEBOOKS = {path.stem: notebooks.read(path) for path in PATHS}
CHAPTERS = [name for name in NOTEBOOKS if name not in ("start-here",)]
every_notebook = pytest.mark.parametrize("name", NOTEBOOKS)
every_chapter = pytest.mark.parametrize("name", CHAPTERS)


def is_folded(cell):
    return bool(notebooks.FOLDED_TAGS & set(cell.metadata.get("tags", [])))


def lines(source):
    return [line for line in source.splitlines() if line.strip()]


def code_cells(name):
    return [cell for cell in NOTEBOOKS[name].cells if cell.cell_type == "code"]


def tagged(name, tag):
    return [cell for cell in NOTEBOOKS[name].cells if tag in cell.metadata.get("tags", [])]


def test_the_table_of_contents_lists_every_notebook():
    assert sorted(notebooks.in_reading_order()) == PATHS


@every_notebook
def test_every_cell_ran_once_in_order_without_a_warning(name):
    cells = code_cells(name)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    outputs = [output for cell in cells for output in cell.outputs]
    assert outputs
    assert not [
        output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"
    ]


@every_notebook
def test_the_outputs_are_current(name):
    assert not notebooks.is_stale(NOTEBOOKS[name]), "Run `make refresh`."


@every_notebook
def test_it_is_committed_small_and_at_laptop_scale(name):
    (parameters,) = tagged(name, "parameters")
    assert [parameters] == tagged(name, "settings"), "papermill's values must come after every setting."
    assert not tagged(name, "experiment") or parameters.source.startswith('scale = "laptop"')
    assert not tagged(name, "injected-parameters")
    assert (BOOK / f"{name}.ipynb").stat().st_size < 1.5e6


@every_notebook
def test_the_first_cell_says_how_to_install(name):
    assert "pip install" in NOTEBOOKS[name].cells[0].source


@every_notebook
def test_every_picture_is_a_captioned_figure(name):
    pictures = [o for cell in code_cells(name) for o in cell.outputs if "image/png" in o.get("data", {})]
    assert pictures == [output for _, output in notebooks.marked_outputs(NOTEBOOKS[name], "figure")]


@every_chapter
def test_each_exercise_has_a_hint_a_cell_to_work_in_and_a_solution(name):
    parts = ""
    for cell in NOTEBOOKS[name].cells:
        tags = cell.metadata.get("tags", [])
        assert "solution" in tags or "{solution}" not in cell.source, "Tag the cell `solution`."
        if "solution" in tags:
            parts += "s"
            assert cell.cell_type == "markdown" or cell.source.startswith("%%solution\n")
        elif "work" in tags:
            parts += "w"
        else:
            found = re.findall(r"\{exercise\}|\{admonition\} Hint", cell.source)
            parts += "".join("e" if "exercise" in part else "h" for part in found)
    assert re.fullmatch("(eh+ws+){3,5}", parts)


@every_notebook
def test_the_visible_cells_stand_alone_and_compute_what_the_claims_check(name):
    code = "\n".join(
        cell.source for cell in code_cells(name) if not is_folded(cell) or cell in tagged(name, "setup")
    )
    checks = [
        ast.unparse(keyword.value)
        for cell in tagged(name, "hide-input")
        for call in ast.walk(ast.parse(cell.source))
        if isinstance(call, ast.Call) and getattr(call.func, "id", "") == "claim"
        for keyword in call.keywords
        if keyword.arg == "check"
    ]
    command = [
        sys.executable,
        "-m",
        "ruff",
        "check",
        "--isolated",
        "--select=F821",
        "--output-format=concise",
        "-",
    ]
    linted = subprocess.run(command, input="\n".join([code, *checks]), capture_output=True, encoding="utf-8")
    assert linted.returncode == 0, linted.stdout


@every_chapter
def test_the_visible_cells_are_short_narrow_and_about_half_of_the_code(name):
    cells = [
        cell for cell in code_cells(name) if not {"solution", "setup"} & set(cell.metadata.get("tags", []))
    ]
    shown = [cell.source for cell in cells if not is_folded(cell)]
    assert [source for source in shown if "import " not in source and len(lines(source)) > 18] == []
    assert [line for source in shown for line in lines(source) if len(line) > 80] == []
    assert sum(len(lines(source)) for source in shown) >= 0.45 * sum(len(lines(c.source)) for c in cells)


@every_chapter
def test_it_invites_changes_and_survives_them(name):
    (settings,) = tagged(name, "settings")
    assert not is_folded(settings)
    assert sum(cell.source.count("{admonition} Change this and rerun") for cell in NOTEBOOKS[name].cells) >= 2
    assert not [cell.source for cell in code_cells(name) if re.search(r"(?m)^\s*assert ", cell.source)]


@every_notebook
def test_citations_are_links_that_jupyterlab_can_show(name):
    assert not [cell.source for cell in NOTEBOOKS[name].cells if "{cite" in cell.source]


def test_every_checker_passes_a_solution():
    solved = set()
    for name in CHAPTERS:
        for cell in tagged(name, "solution"):
            exercises = re.findall(r'\bcheck\(\s*"([\w.]+)"', cell.source)
            printed = "".join(output.get("text", "") for output in cell.get("outputs", []))
            assert printed.count("Correct.") == len(exercises)
            solved.update(exercises)
    written = {
        f"{chapter.name}.{exercise}"
        for chapter in pkgutil.iter_modules(checks.__path__)
        for exercise in checks.checkers_in(importlib.import_module(f"{checks.__name__}.{chapter.name}"))
    }
    assert solved == written


def test_a_figures_name_belongs_to_one_chapter():
    names = [
        {facts["figure"] for facts, _ in notebooks.marked_outputs(n, "figure")} for n in NOTEBOOKS.values()
    ]
    assert sum(map(len, names)) == len(set().union(*names))


@every_notebook
def test_experiments_stand_in_visible_cells_and_are_drawn(name):
    cells, code = tagged(name, "experiment"), notebooks.code_of(NOTEBOOKS[name])
    assert not any(map(is_folded, cells))
    assert studies_in([cell.source for cell in cells]) == studies_in([code])
    assert code.count("Experiment(") == code.count(".runs(scale, minutes, size")


@every_chapter
def test_it_opens_with_a_picture_and_keeps_to_a_few_claims(name):
    cells = NOTEBOOKS[name].cells
    first_shown = next(
        at for at, cell in enumerate(cells) if cell.cell_type == "code" and not is_folded(cell)
    )
    assert any(
        "image/png" in o.get("data", {}) for cell in cells[:first_shown] for o in cell.get("outputs", [])
    )
    claims = [facts["claim"] for facts, _ in notebooks.marked_outputs(NOTEBOOKS[name], "claim")]
    assert 1 <= len([key for key in claims if not key.endswith("-book-gpu")]) <= 6


def test_the_claims_page_is_current():
    claims = claims_page.collect()
    assert max(Counter(claim["claim"] for claim in claims).values()) == 1
    assert (BOOK / "claims.md").read_text(encoding="utf-8") == claims_page.claims_page(
        claims, claims_page.headline_keys()
    ), "make refresh"
    assert (BOOK / "results" / "claims.json").read_text(encoding="utf-8") == claims_page.evidence_file(claims)
    assert not [claim["claim"] for claim in claims if claim["status"] == "not yet measured"]
