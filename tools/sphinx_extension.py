"""What the book needs beyond Jupyter Book: alt text, the reference, decks, downloads and a lean PDF."""

import base64
import hashlib
import inspect
import pkgutil
import re
from pathlib import Path
from typing import Any

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.config import Config

from tools import launch, links
from tools.notebooks import marked_outputs, notebook_paths, read
from tools.public_names import API_LINE, names_in
from tools.slides import write_decks
from tools.source_archive import write_source_archive


def describe_figures(app: Sphinx, doctree: nodes.document) -> None:
    """myst-nb names a figure's file by its hash, and has no way to take alt text from an output."""
    source = Path(app.env.doc2path(app.env.docname))
    if source.suffix != ".ipynb":
        return
    descriptions = {
        hashlib.sha256(base64.b64decode(output.data["image/png"])).hexdigest(): facts["alt"]
        for facts, output in marked_outputs(read(source), "figure")
    }
    for image in doctree.findall(nodes.image):
        if alt := descriptions.get(Path(image["uri"]).stem):
            image["alt"] = alt


def borrow_figures(app: Sphinx, doctree: nodes.document) -> None:
    """On any page, `![](figure:NAME)` is a chapter's figure of that name."""
    wanted = [image for image in doctree.findall(nodes.image) if image["uri"].startswith("figure:")]
    paths = notebook_paths(folder=Path(app.srcdir) / "book") if wanted else []
    figures = {
        f"figure:{facts['figure']}": {
            "alt": facts["alt"],
            "uri": f"data:image/png;base64,{output.data['image/png']}",
        }
        for path in paths
        for facts, output in marked_outputs(read(path), "figure")
    }
    for image in wanted:
        image.attributes.update(figures.get(image["uri"], {}))  # Sphinx reports one that is missing


def list_public_names(app: Sphinx, page: str, source: list[str]) -> None:
    """A line `% api: NAME ...` becomes a summary of those names, and then their docstrings."""

    def reference(match: re.Match[str]) -> str:
        found = {name: pkgutil.resolve_name(name) for name in names_in(match[1])}
        found = {name: value for name, value in found.items() if not inspect.ismodule(value)}
        lines = [".. currentmodule:: None", "", ".. autosummary::", "   :nosignatures:", ""]
        lines += [f"   ~{name}" for name, value in found.items() if callable(value)]
        for name, value in found.items():
            if inspect.isclass(value):
                lines += ["", f".. autoclass:: {name}", "   :members:"]
            else:
                lines += ["", f".. {'autofunction' if callable(value) else 'py:data'}:: {name}"]
        return "\n".join(["```{eval-rst}", *lines, "```"])

    source[0] = API_LINE.sub(reference, source[0])


def keep_bars(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """In a docstring, |x| is an absolute value and not one of reStructuredText's substitutions."""
    lines[:] = [line.replace("|", r"\|") for line in lines]


def link_repository(app: Sphinx, config: Config) -> None:
    if address := launch.repository():
        link = {"name": "The book's repository", "url": address, "icon": "fa-brands fa-git-alt"}
        config.html_theme_options.setdefault("icon_links", []).append(link)


def drop_thebe(app: Sphinx, page: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    """Jupyter Book always adds thebe, which runs code on a remote kernel; this site has none."""
    for kind in ("script_files", "css_files"):
        context[kind][:] = [
            asset
            for asset in context[kind]
            if "thebe" not in f"{asset.filename} {asset.attributes.get('body', '')}".lower()
        ]


def fit_to_paper(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """Leave the folded code out of the PDF, and keep the opening page's sections from becoming chapters."""
    if app.builder.format != "latex":
        return
    for part in list(doctree.findall(nodes.container)):
        if "cell_input" in part["classes"] and "tag_hide-input" in part.parent["classes"]:
            part.parent.remove(part)
    for section in list(doctree.next_node(nodes.section).children):
        if isinstance(section, nodes.section):
            section.parent.replace(section, [nodes.rubric(text=section[0].astext()), *section[1:]])


def add_slides_and_downloads(app: Sphinx, error: Exception | None) -> None:
    if error is None and app.builder.name == "html":
        write_decks(Path(app.srcdir) / "book", Path(app.outdir) / "slides")
        write_source_archive(
            Path(app.srcdir) / "book", Path(app.outdir), with_tests=not launch.is_for_students()
        )
        launch.write_notebooks(app)


def setup(app: Sphinx) -> dict[str, bool]:
    app.setup_extension("sphinx.ext.autodoc")
    app.connect("autodoc-process-docstring", keep_bars)
    app.connect("config-inited", link_repository)
    app.connect("source-read", list_public_names)
    app.connect("doctree-read", borrow_figures, priority=100)
    app.connect("doctree-read", describe_figures, priority=100)
    app.connect("doctree-read", links.name_headings)
    app.connect("doctree-read", links.note_citations)
    app.connect("doctree-resolved", links.cite)
    app.connect("doctree-resolved", links.lead_back_from_claims)
    app.connect("html-page-context", launch.add_panel)
    app.connect("html-page-context", drop_thebe, priority=900)
    app.connect("doctree-resolved", fit_to_paper)
    app.connect("build-finished", add_slides_and_downloads)
    return {"parallel_read_safe": True, "parallel_write_safe": True}
