"""A downloaded chapter, on a machine like a hosted one: it has the heavy libraries, but not the package."""

import importlib.metadata
import json
import os
import subprocess
import sysconfig
import venv
import zipfile
from pathlib import Path

import pytest

from jumpboard.lab.checkout import experiment_cells
from jumpboard.lab.provenance import commit
from jumpboard.lab.store import read_record
from tools import notebooks

CHAPTER = "routes"


def write_empty_wheel(folder, name, version, requires):
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as wheel:
        facts = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Dist: {requires}\n"
        files = {"METADATA": facts, "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n", "RECORD": ""}
        for file, text in files.items():
            wheel.writestr(f"{name}-{version}.dist-info/{file}", text)


@pytest.fixture
def host(tmp_path):
    """Its Python, its libraries and its variables. It lacks torchvision, whose newest wants another torch."""
    borrowed, index = tmp_path / "borrowed", tmp_path / "index"
    borrowed.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if not any(name in path.name for name in ("jumpboard", "torchvision", "ipywidgets")):
            (borrowed / path.name).symlink_to(path)
    index.mkdir()
    write_empty_wheel(index, "torch", "99", "numpy")
    write_empty_wheel(index, "torchvision", "99", "torch==99")
    write_empty_wheel(index, "torchvision", "0.1", f"torch=={importlib.metadata.version('torch')}")

    venv.create(tmp_path / "venv", symlinks=True)
    paths = sysconfig.get_paths("venv", {"base": tmp_path / "venv"})
    Path(paths["purelib"], "borrowed.pth").write_text(str(borrowed))
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables |= {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index), "NO_PROXY": "127.0.0.1"}
    variables |= {"PIP_NO_BUILD_ISOLATION": "0"}  # pip reads this one inverted; hatchling is borrowed too
    return Path(paths["scripts"], "python"), Path(paths["purelib"]), variables


def test_a_downloaded_chapter_installs_the_package_and_runs_its_experiment(page, address, host, tmp_path):
    python, libraries, variables = host
    work, drive = tmp_path / "work", tmp_path / "drive"
    page.goto(f"{address}/book/{CHAPTER}.html")
    page.locator(".run-this summary").click()
    line = page.locator(".run-this pre").inner_text()
    with page.expect_download() as download:
        page.get_by_role("link", name="Download the notebook").click()
    path = work / download.value.suggested_filename
    download.value.save_as(path)

    notebook = notebooks.read(path)
    assert line == f'site = "{address}/"' and notebook.cells[0].source.startswith(line)
    assert f"({address}/book/{CHAPTER}.html)" in notebook.cells[1].source
    notebook.cells[0].source = notebook.cells[0].source.replace('keep_in = ""', f"keep_in = {str(drive)!r}")
    notebooks.write(notebook, path)
    settings = json.dumps({"scale": "gpu", "size": "toy"})
    command = [python, "-m", "papermill", path, path, "-y", settings, "--no-request-save-on-cell-execute"]
    done = subprocess.run(command, cwd=work, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]

    installed = {path.name.removesuffix(".dist-info") for path in libraries.glob("*.dist-info")}
    assert {name for name in installed if not name.startswith("jumpboard-")} == {"torchvision-0.1"}
    assert experiment_cells(libraries / "jumpboard" / "_book" / path.name) == experiment_cells(path)
    assert {read_record(record).commit for record in drive.glob("results/*/*.json")} == {commit()}
    outputs = [output for cell in notebooks.read(path).cells for output in cell.get("outputs", [])]
    shown = "\n".join(output.get("data", {}).get("text/markdown", "") for output in outputs)
    assert "**Recorded.**" in shown and "**Your runs of the GPU plan" in shown
    assert "\n> **" in shown and ":::" not in shown and ".ipynb" not in shown
