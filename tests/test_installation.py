"""The package as a user gets it: installed away from the checkout."""

import ast
import os
import re
import subprocess
import sys

import pytest

from jumpboard.lab.checkout import commit_of
from jumpboard.lab.store import read_record
from tools import ROOT

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-index", "--no-build-isolation"]
OPTIONAL = (
    "IPython",
    "ipywidgets",
    "transformers",
    "timm",
    "submitit",
    "platformdirs",
    "webencodings",
    "mnist1d",
    "nbformat",
)
LAYERS = {
    "growth": 0,
    "guarantees": 0,
    "hermite": 0,
    "ntk": 0,
    "lab": 1,
    "teaching": 2,
}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_readme_and_a_study_without_the_extras(source, tmp_path):
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, ROOT], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("This copy is not a git checkout.")
    subprocess.run([*PIP, "install", *OFFLINE, "--target", tmp_path / "site", requirement], check=True)

    example = "\n".join(
        re.findall(r"(?s)```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"))
    )
    script = f"""
import sys
sys.modules.update(dict.fromkeys({OPTIONAL}))  # importing any of them now fails
{example}
assert result.best != "train on"
assert jb.__file__.startswith(sys.argv[1])
from jumpboard.cli import main
assert main(["study", "scaling", "--size", "toy", "--results", "mine"]) == 0
assert main(["study", "--list"]) == 0
from jumpboard.lab.store import book_store
assert str(book_store()).startswith(sys.argv[1]) and list(book_store().glob("published/*.json"))
"""
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "PYTHONUTF8": "1"}
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "site"], cwd=tmp_path, env=environment, check=True
    )
    record = next((tmp_path / "mine" / "scaling").glob("*.json"))
    assert read_record(record).commit.removesuffix("+changes") == commit_of(ROOT).removesuffix("+changes")


@pytest.mark.parametrize("package", LAYERS)
def test_imports_run_one_way(package):
    imported = {
        name.split(".")[1]
        for path in (ROOT / "src" / "jumpboard" / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        for name in [f"{node.module}.{alias.name}" for alias in node.names]
        if name.startswith("jumpboard.")
    }
    assert {other for other in imported if LAYERS.get(other, 0) > LAYERS[package]} == set()
