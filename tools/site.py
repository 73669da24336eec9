"""Render the book, from the committed notebooks or from a copy under `_build/`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tools import BOOK, BUILD, ROOT, notebooks
from tools.claims_page import write_claims_page

EXECUTED = BUILD / "executed"


def render(source: Path = ROOT, output: Path = ROOT, builder: str = "html", edition: str = "") -> Path:
    """Build into `output/_build/<builder>`, with warnings as errors."""
    command = [sys.executable, "-c", "from jupyter_book.cli.main import main; main()", "build", str(source)]
    command += ["--path-output", str(output), "--builder", builder, "--all", "-W", "--keep-going", "-q"]
    if subprocess.run(command, cwd=ROOT, env=os.environ | {"JUMPBOARD_EDITION": edition}).returncode:
        raise RuntimeError("The book did not render; the warnings above say why.")
    return output / "_build" / builder


def copy_sources(target: Path) -> Path:
    """A fresh copy of everything that the site is rendered from."""
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(BOOK, target / "book", ignore=shutil.ignore_patterns("results", ".ipynb_checkpoints"))
    for name in ("_config.yml", "_toc.yml"):
        shutil.copy(ROOT / name, target)
    return target


def execute_and_render() -> Path:
    """Execute each notebook whose cells or records changed since the last build, then render."""
    cache = EXECUTED / notebooks.requirements_fingerprint()
    for other in EXECUTED.glob("*"):
        if other != cache:
            shutil.rmtree(other)
    built = {path: cache / path.relative_to(BOOK) for path in notebooks.all_paths()}
    notebooks.execute_all((path, built[path]) for path in built if not is_built(path, built[path].parent))
    source = copy_sources(BUILD / "source")
    for path in built:
        shutil.copy(built[path], source / path.relative_to(ROOT))
    write_claims_page(source)
    return render(source)


def is_built(path: Path, cache: Path) -> bool:
    if not (cache / path.name).exists():
        return False
    built = notebooks.read(cache / path.name)
    return notebooks.cells_of(built) == notebooks.cells_of(notebooks.read(path)) and not notebooks.is_stale(
        built
    )
