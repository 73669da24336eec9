"""Each notebook as one that runs anywhere: it installs the package, and needs no MyST."""

import copy
import re
import textwrap
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template

from nbformat import NotebookNode, v4

from jumpboard.teaching.plain import Page
from tools import ROOT, notebooks, source_archive

FIRST_CELL = Template(Path(__file__).with_name("first_cell.txt").read_text(encoding="utf-8"))
USES_MODELS = re.compile(r"(?i)transformers|timm|pythia|hugging")
ASK_FOR_A_GPU = {
    "accelerator": "GPU",
    "colab": {"gpuType": "T4"},
    "kaggle": {"accelerator": "nvidiaTeslaT4", "isGpuEnabled": True, "isInternetEnabled": True},
}

OPENING = """\
*A copy of [a page of Jumpboard]({name}.ipynb) that runs anywhere. The cell above installs the package, \
so run all the cells. Kaggle needs "Internet" switched on in the notebook's settings.*"""
ON_A_GPU = """

- **To train on a GPU,** choose one: in Colab under Runtime, "Change runtime type", and in Kaggle under \
Settings, "Accelerator". Then set `scale = "gpu"` in the cell of settings below, and run all the cells.
- **To keep your runs,** set `keep_in` above, since a hosted machine loses its disk. In Colab, \
`"/content/drive/MyDrive/jumpboard"` mounts your Drive. In Kaggle, take `"/kaggle/working/jumpboard"`, and \
set "Persistence" to files. The next session then goes on where this one stopped."""


def portable(
    notebook: NotebookNode, name: str, site: str, labels: Mapping[str, Sequence[str]]
) -> NotebookNode:
    """`name` is the page's path. With no `site`, links are relative, until the browser fills it in."""
    page = Page(site or "../", name, labels)
    cells = [_plain(cell, page) for cell in notebook.cells if "remove-cell" not in _tags(cell)]
    opening = OPENING.format(name=Path(name).name) + ON_A_GPU * any("experiment" in _tags(c) for c in cells)
    start = v4.new_code_cell(_first_cell(notebook, name, site, labels), id="install")
    cells = [start, v4.new_markdown_cell(page.plain(opening), id="how-to-run"), *cells]
    metadata = {"kernelspec": notebooks.KERNEL, "language_info": notebooks.LANGUAGE} | ASK_FOR_A_GPU
    return v4.new_notebook(cells=cells, metadata=metadata)


def _first_cell(notebook: NotebookNode, name: str, site: str, labels: Mapping[str, Sequence[str]]) -> str:
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    uses_models = any(USES_MODELS.search(cell.source) for cell in notebook.cells)
    needs = [*project["dependencies"], *project["optional-dependencies"]["models"] * uses_models]
    (torch,) = (need.removeprefix("torch>=") for need in needs if need.startswith("torch>="))
    others = " ".join(need for need in needs if not need.startswith("torch"))
    code = notebooks.code_of(notebook)
    text = FIRST_CELL.substitute(
        archive=source_archive.NAME,
        modules=["jumpboard", *["transformers", "timm"] * uses_models],
        requirements=textwrap.fill(others, 90, subsequent_indent=" " * 8, break_on_hyphens=False),
        page=name,
        labels={label: labels[label] for label in re.findall(r"[`#<]([\w-]+)[`)>]", code) if label in labels},
        torch=torch,
    )
    return text.strip().replace('site = ""', f'site = "{site}"', 1)


def _plain(cell: NotebookNode, page: Page) -> NotebookNode:
    cell = copy.deepcopy(cell)
    cell.metadata.pop("mystnb", None)
    if cell.cell_type == "markdown":
        cell.source = page.plain(cell.source).strip()
        return cell
    if notebooks.FOLDED_TAGS & _tags(cell):
        cell.metadata |= {"cellView": "form", "_kg_hide-input": True}  # Colab's fold, and Kaggle's
    outputs = []
    for output in cell.outputs * ("solution" not in _tags(cell)):  # GitHub folds no output
        data = output.get("data", {})
        outputs.append(output)
        if "text/markdown" in data:
            data["text/markdown"] = page.plain(data["text/markdown"])
        if "image/png" in data and data.pop("text/html", None):
            outputs.append(
                v4.new_output("display_data", {"text/markdown": "*Run the notebook for the slider.*"})
            )
    cell.outputs = outputs
    return cell


def _tags(cell: NotebookNode) -> set[str]:
    return set(cell.metadata.get("tags", []))
