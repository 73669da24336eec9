"""Execute the notebooks with papermill, and tell when a stored one is stale."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import nbformat
import yaml
from nbformat import NotebookNode

from tools import BOOK, ROOT

KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}
LANGUAGE = {"name": "python", "file_extension": ".py", "pygments_lexer": "ipython3"}
FOLDED_TAGS = {"hide-input", "remove-input", "hide-cell"}
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
MAX_AT_ONCE = 4


def notebook_paths(names: Sequence[str] = (), folder: Path = BOOK) -> list[Path]:
    """The named notebooks, or else all the chapters."""
    if not names:
        return sorted(folder.glob("*.ipynb"))
    known = {path.stem: path for path in all_paths(folder)}
    for name in names:
        if name not in known:
            raise ValueError(f"There is no chapter {name!r}. The chapters are {', '.join(known)}.")
    return [known[name] for name in names]


def project_paths(folder: Path = BOOK) -> list[Path]:
    """The starter notebooks of the term projects."""
    return sorted(folder.glob("projects/*.ipynb"))


def all_paths(folder: Path = BOOK) -> list[Path]:
    return notebook_paths(folder=folder) + project_paths(folder)


def pages(root: Path = ROOT) -> list[str]:
    """Every page in the table of contents, without its suffix."""
    return re.findall(r"(?:root|file): (\S+)", (root / "_toc.yml").read_text(encoding="utf-8"))


def in_reading_order(root: Path = ROOT) -> list[Path]:
    """The chapters."""
    chapters = notebook_paths(folder=root / "book")
    return [path for page in pages(root) if (path := root / f"{page}.ipynb") in chapters]


def title(notebook: NotebookNode) -> str:
    texts = (cell.source for cell in notebook.cells if cell.cell_type == "markdown")
    return next(text.splitlines()[0].removeprefix("# ") for text in texts if text.startswith("# "))


def read(path: Path) -> NotebookNode:
    return nbformat.read(path, as_version=4)


def write(notebook: NotebookNode, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(nbformat.writes(notebook) + "\n", encoding="utf-8", newline="\n")


def marked_outputs(notebook: NotebookNode, kind: str) -> Iterator[tuple[dict[str, Any], NotebookNode]]:
    """The facts and the output of each `figure`, `claim` or `text` that the teaching kit displayed."""
    for cell in notebook.cells:
        for output in cell.get("outputs", []):
            facts = output.get("metadata", {}).get("jumpboard", {})
            if kind in facts:
                yield facts, output


def cells_of(notebook: NotebookNode) -> list[tuple[str, str, list[str]]]:
    return [(cell.cell_type, cell.source, cell.metadata.get("tags", [])) for cell in notebook.cells]


def code_of(notebook: NotebookNode) -> str:
    """The notebook as one Python program, without its magics."""
    return re.sub(r"(?m)^%.*", "", "\n".join(c.source for c in notebook.cells if c.cell_type == "code"))


def fingerprint(notebook: NotebookNode, results: Path = BOOK / "results") -> str:
    """A hash of the notebook's cells and of the records it draws. nbval and the claims guard the rest."""
    studies = sorted(set(re.findall(r'\b(?:Experiment|book_runs)\(\s*"([\w-]+)"', code_of(notebook))))
    records = [path for study in studies for path in sorted((results / study).glob("*.json"))]
    return _hash([json.dumps(cells_of(notebook)), *_texts(records)])


def is_stale(notebook: NotebookNode, results: Path = BOOK / "results") -> bool:
    return notebook.metadata.get("jumpboard", {}).get("fingerprint") != fingerprint(notebook, results)


def requirements_fingerprint() -> str:
    """A hash of the one other thing that a notebook's outputs depend on."""
    return _hash(_texts([ROOT / "requirements.txt"]))


def papermill(
    source: Path,
    target: Path,
    parameters: dict[str, Any] | None = None,
    *,
    quiet: bool = True,
    results: Path | None = None,
) -> NotebookNode:
    """Execute in an empty folder, so that no notebook comes to rely on its working directory."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "papermill", str(source), str(target), "--cwd", folder]
        command += ["--kernel", "python3", "--no-request-save-on-cell-execute"]
        if parameters:
            command += ["--parameters_yaml", yaml.safe_dump(parameters)]
        environment = os.environ | (ONE_THREAD if quiet else {})
        environment |= {"JUMPBOARD_RESULTS": str(results)} if results else {}
        done = subprocess.run(command, env=environment, capture_output=quiet, text=True, errors="replace")
    if done.returncode:
        details = (done.stderr or "").rpartition("PapermillExecutionError")[2][-3000:]
        raise RuntimeError(f"{source.name} failed. {details}")
    return read(target)


def execute(source: Path, target: Path) -> None:
    """Run at `laptop` scale, and write the tidy result only if every cell passed."""
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:  # with an empty store, so that only the book's runs show
        notebook = papermill(source, Path(folder) / source.name, results=Path(folder) / "results")
    write(tidy(notebook), target)
    print(f"executed {source.name} in {time.perf_counter() - start:.0f} s", flush=True)


def execute_all(jobs: Iterable[tuple[Path, Path]]) -> None:
    # Small tensors gain little from threads, so each core takes a notebook of its own.
    with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_AT_ONCE)) as pool:
        started = [pool.submit(execute, source, target) for source, target in jobs]
    if failures := [str(job.exception()) for job in started if job.exception()]:
        raise RuntimeError("\n\n".join(failures))


def tidy(notebook: NotebookNode) -> NotebookNode:
    """Drop timestamps and progress bars, fold in JupyterLab what the site folds, and add the fingerprint."""
    for position, cell in enumerate(notebook.cells):
        cell.id = f"cell-{position}"
        tags = cell.metadata.get("tags", [])
        cell.metadata = {"tags": tags} if tags else {}
        if cell.cell_type == "code":
            if FOLDED_TAGS & set(tags):
                cell.metadata["jupyter"] = {"source_hidden": True}
            if "setup" in tags:
                cell.metadata["mystnb"] = {"code_prompt_show": "Show the imports"}
            if "solution" in tags:
                cell.metadata["jupyter"] = {"source_hidden": True, "outputs_hidden": True}
                cell.metadata["mystnb"] = {"code_prompt_show": "Solution", "code_prompt_hide": "Solution"}
            if "remove-output" in tags:
                cell.outputs = []
    stamp = {"fingerprint": fingerprint(notebook)}
    notebook.metadata = {"kernelspec": KERNEL, "language_info": LANGUAGE, "jumpboard": stamp}
    return notebook


def _texts(paths: Iterable[Path]) -> list[str]:
    # Read as text, so that a Windows checkout's line endings give the same hash.
    return [path.read_text(encoding="utf-8") for path in paths]


def _hash(texts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()[:16]
