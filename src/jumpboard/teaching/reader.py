"""What differs when a person runs a notebook: a progress bar, and solutions that stay folded."""

import base64
import re
import sys
from collections.abc import Iterable
from typing import TypeVar

from IPython import get_ipython
from IPython.display import display
from IPython.utils.capture import CapturedIO, capture_output
from tqdm import tqdm  # plain text, since a widget is dead once the notebook is reopened

Item = TypeVar("Item")


def is_attended() -> bool:
    """Whether a person is running the notebook. papermill and nbval tell the kernel that nobody can type."""
    request = getattr(get_ipython(), "parent_header", {})
    return bool(request.get("content", {}).get("allow_stdin"))


def progress(items: Iterable[Item], label: str = "") -> Iterable[Item]:
    """`items`, with a progress bar if a person is waiting for them. Jupyter would colour stderr red."""
    return tqdm(items, label, leave=False, file=sys.stdout) if is_attended() else items


def solution(line: str, cell: str) -> None:
    """The cell magic %%solution. It runs in a copy of the namespace, so the student's own names stay."""
    shell = get_ipython()
    source = shell.transform_cell(cell)
    code = compile(source, shell.compile.cache(source), "exec")
    if not is_attended():
        exec(code, dict(shell.user_ns))
        return
    with capture_output(stderr=False) as captured:  # JupyterLab unfolds a cell's output whenever it runs
        exec(code, dict(shell.user_ns))
    display({"text/markdown": _folded(captured), "text/plain": "<Output of the solution>"}, raw=True)


def _folded(captured: CapturedIO) -> str:
    """Markdown, since a widget would be dead once the notebook is reopened."""
    printed = re.sub(r".*\r", "", captured.stdout).rstrip()  # without progress bars
    parts = [f"```text\n{printed}\n```"] * bool(printed)
    for output in captured.outputs:
        if "image/png" in output.data:
            parts.append(
                f"![A figure of the solution](data:image/png;base64,{_text(output.data['image/png'])})"
            )
        else:
            parts.append(output.data.get("text/markdown") or f"```text\n{output.data.get('text/plain')}\n```")
    return "::::{admonition} Output of the solution\n:class: dropdown\n\n" + "\n\n".join(parts) + "\n::::"


def _text(png: str | bytes) -> str:
    return png.strip() if isinstance(png, str) else base64.b64encode(png).decode()


def register_solution_magic() -> None:
    if (shell := get_ipython()) is not None:
        shell.register_magic_function(solution, "cell")
