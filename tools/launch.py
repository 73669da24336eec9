"""The site's "Run this chapter": a notebook to download, and buttons for Colab and Kaggle."""

import html
import os
import re
from pathlib import Path
from typing import Any

from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment

from tools import notebooks, source_archive
from tools.links import labels_of
from tools.portable import portable

# Colab opens a notebook from GitHub alone, so the workflow pushes the site's notebooks to this branch.
BRANCH = "notebooks"

PANEL = """
<div class="run-this">
<strong>Run this {kind}</strong> {buttons}
<a class="button" href="{root}notebooks/{name}.ipynb" download>Download the notebook</a>
<details><summary>How</summary>
<p>Open the notebook in Colab, Kaggle, VS Code or Jupyter, and run all its cells. The first installs the
package from this site, and leaves the machine's PyTorch alone. If it asks for the site's address, paste this
over its first line:</p>
<div class="highlight"><pre>site = "<span class="address">{site}</span>"</pre></div>
<p>If that machine cannot reach this site, put <a href="{root}{archive}">the source</a> beside the notebook.
<a href="{root}book/reference/building.html#a-notebook-anywhere">The manual</a> has more.</p>
</details>
</div>
"""


def repository() -> str:
    on_github = "/".join(os.environ.get(name, "") for name in ("GITHUB_SERVER_URL", "GITHUB_REPOSITORY"))
    return (os.environ.get("JUMPBOARD_REPOSITORY") or on_github).strip("/").removesuffix(".git")


def site_address() -> str:
    """Where this build will be served, if it is told."""
    address = os.environ.get("JUMPBOARD_SITE", "")
    if address and not re.fullmatch(r"https?://[^\s\"'()<>\\]+", address):
        raise ValueError(f"JUMPBOARD_SITE must be an address that starts with https://; got {address!r}.")
    return address and address.rstrip("/") + "/"


def is_for_students() -> bool:
    return os.environ.get("JUMPBOARD_EDITION") == "student"


def hosts(name: str) -> dict[str, str]:
    """The addresses at which each service opens a notebook."""
    found = re.fullmatch(r"https://github\.com/([\w.-]+/[\w.-]+)", repository())
    if not found:
        return {}
    path = f"{found[1]}/blob/{BRANCH}/{'student/' * is_for_students()}{name}.ipynb"
    return {
        "Colab": f"https://colab.research.google.com/github/{path}",
        "Kaggle": f"https://www.kaggle.com/kernels/welcome?src=https://github.com/{path}",
    }


def panel(page: str) -> str:
    name = Path(page).name
    return PANEL.format(
        kind="project" if "/projects/" in page else "chapter",
        buttons=" ".join(f'<a class="button" href="{url}">Open in {x}</a>' for x, url in hosts(name).items()),
        root="../" * page.count("/"),
        name=name,
        site=html.escape(site_address()),
        archive=source_archive.NAME,
    )


def add_panel(app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    if page in _notebook_pages(app.env):
        context["body"] = context["body"].replace("</h1>", "</h1>" + panel(page), 1)


def write_notebooks(app: Sphinx) -> None:
    labels = labels_of(app.env)
    for page in _notebook_pages(app.env):
        source = Path(app.env.doc2path(page))
        notebook = portable(notebooks.read(source), page, site_address(), labels)
        notebooks.write(notebook, Path(app.outdir) / "notebooks" / source.name)


def _notebook_pages(env: BuildEnvironment) -> list[str]:
    return [page for page in sorted(env.found_docs) if str(env.doc2path(page)).endswith(".ipynb")]
