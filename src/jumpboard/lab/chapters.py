"""Run the cells that a chapter tags `experiment`, with no Jupyter, to find what they define."""

import ast
import functools
import linecache
import re
import sys
import types

from jumpboard.lab.checkout import experiment_cells
from jumpboard.lab.experiment import Experiment
from jumpboard.lab.store import book_store


@functools.cache
def cells_by_chapter() -> dict[str, list[str]]:
    """A wheel carries notebooks cut down to these cells, beside its records."""
    home = book_store().parent
    found = {path.stem: experiment_cells(path) for path in sorted(home.glob("*.ipynb"))}
    return {chapter: cells for chapter, cells in found.items() if cells}


def studies_in(cells: list[str]) -> list[str]:
    return list(dict.fromkeys(re.findall(r'\bExperiment\(\s*"([\w-]+)"', "\n".join(cells))))


def study_names() -> list[str]:
    return sorted({study for cells in cells_by_chapter().values() for study in studies_in(cells)})


def experiments(study: str | None = None) -> list[Experiment]:
    """Those of one study, or of the whole book."""
    if study not in (None, *study_names()):
        raise ValueError(f"There is no study {study!r}. The studies are {', '.join(study_names())}.")
    return [
        experiment
        for chapter, cells in cells_by_chapter().items()
        if study in (None, *studies_in(cells))
        for experiment in defined_by(cells, chapter)
        if study in (None, experiment.study)
    ]


def defined_by(cells: list[str], chapter: str) -> list[Experiment]:
    module = sys.modules[f"chapter {chapter}"] = types.ModuleType(f"chapter {chapter}")
    for number, source in enumerate(cells, start=1):
        # Tracebacks and the hash of the code read the source from here.
        file = f"{chapter}.ipynb, experiment cell {number}"
        linecache.cache[file] = (len(source), None, f"{source}\n".splitlines(keepends=True), file)
        for statement in ast.parse(source).body:  # one at a time, as IPython compiles them
            exec(compile(ast.Module([statement], []), file, "exec"), vars(module))
    return list(dict.fromkeys(value for value in vars(module).values() if isinstance(value, Experiment)))
