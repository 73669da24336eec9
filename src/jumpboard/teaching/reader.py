"""What differs when a person runs a notebook: a progress bar, and solutions that stay folded."""

import contextlib
from collections.abc import Iterable
from typing import TypeVar

import ipywidgets
from IPython import get_ipython
from IPython.display import display
from tqdm import tqdm  # plain text, since a widget is dead once the notebook is reopened

Item = TypeVar("Item")


def is_attended() -> bool:
    """Whether a person is running the notebook. papermill and nbval tell the kernel that nobody can type."""
    request = getattr(get_ipython(), "parent_header", {})
    return bool(request.get("content", {}).get("allow_stdin"))


def progress(items: Iterable[Item], label: str = "") -> Iterable[Item]:
    """`items`, with a progress bar if a person is waiting for them."""
    return tqdm(items, label, leave=False) if is_attended() else items


def solution(line: str, cell: str) -> None:
    """The cell magic %%solution. It runs in a copy of the namespace, so the student's own names stay."""
    shell = get_ipython()
    code = shell.transform_cell(cell)
    fold: contextlib.AbstractContextManager[object] = contextlib.nullcontext()
    if is_attended():  # JupyterLab unfolds a cell's output whenever the cell runs
        fold = ipywidgets.Output()
        display(ipywidgets.Accordion([fold], titles=["Output of the solution"]))
    with fold:
        exec(compile(code, shell.compile.cache(code), "exec"), dict(shell.user_ns))


def register_solution_magic() -> None:
    if (shell := get_ipython()) is not None:
        shell.register_magic_function(solution, "cell")
