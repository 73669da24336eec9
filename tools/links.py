"""Links that the site adds: citations through the bibliography, and the way back from a claim."""

import itertools
import re
from collections.abc import Iterator
from urllib.parse import unquote

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.util.nodes import make_refnode

BIBLIOGRAPHY, CLAIMS = "book/bibliography", "book/claims"
PROVABLE = ("theorem", "proposition", "lemma", "corollary")


def labels_of(env: BuildEnvironment) -> dict[str, tuple[str, str]]:
    """Each label's page, and the name that the site gives a theorem or an exercise."""
    labels = {label: ("", page) for label, (page, _) in env.domaindata["std"]["anonlabels"].items()}
    for page, kinds in env.toc_fignumbers.items():
        for kind, numbers in kinds.items():
            for label, number in numbers.items():
                labels[label] = f"{kind.capitalize()} {'.'.join(map(str, number))}", page
    return labels


def name_headings(app: Sphinx, doctree: nodes.document) -> None:
    """Let a heading answer to the name that Markdown links give it, as a portable notebook's links do."""
    for slug, (_, target, _) in app.env.metadata[app.env.docname].get("myst_slugs", {}).items():
        if slug not in doctree.ids and target in doctree.ids:
            doctree.ids[target]["ids"].append(slug)


def note_citations(app: Sphinx, doctree: nodes.document) -> None:
    roles = [role for role in app.env.domaindata["cite"]["citation_refs"] if role.docname == app.env.docname]
    by_role = {target.key for role in roles for target in role.targets}
    app.env.metadata[app.env.docname]["cites"] = by_role | {key for _, key in _citations(app, doctree)}


def cite(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """A plain link to a work, which JupyterLab can show, leads to its entry, and the entry leads back."""
    if app.builder.format != "html":
        return
    entries = {each.key: each for each in app.env.domaindata["cite"]["citations"]}
    if page != BIBLIOGRAPHY:
        for link, key in _citations(app, doctree):
            link["refuri"] = f"{app.builder.get_relative_uri(page, BIBLIOGRAPHY)}#cite-{key}"
            link["reftitle"] = entries[key].formatted_entry.text.render_as("text").partition(" URL:")[0]
            link["internal"] = True
        return
    keys = {each.citation_id: key for key, each in entries.items()}
    for entry in doctree.findall(nodes.citation):
        key = keys[entry["ids"][0]]
        entry["ids"].insert(0, f"cite-{key}")
        citing = [
            name for name in app.env.collect_relations() if key in app.env.metadata[name].get("cites", ())
        ]
        links = [make_refnode(app.builder, page, name, "", _title(app, name)) for name in citing]
        if links:
            entry += _line("Cited in: ", links, "cited-in")


def lead_back_from_claims(app: Sphinx, doctree: nodes.document, page: str) -> None:
    """A claim follows its evidence, so a reader who lands on it needs to be shown where that starts."""
    if app.builder.format != "html":
        return
    if page == CLAIMS:
        for row in doctree.findall(nodes.row):
            targets = [
                link.get("refuri", "").partition("#claim-")[2] for link in row.findall(nodes.reference)
            ]
            row["ids"] += [f"verdict-{key}" for key in targets[-1:] if key]
        return
    section, figure, statement = None, None, None
    names, numbers = labels_of(app.env), itertools.count(1)
    for node in list(doctree.findall(nodes.Element)):
        if isinstance(node, nodes.section) and isinstance(node[0], nodes.title):
            section, figure = (f"“{node[0].astext()}”", node["ids"][0]), None
        elif node.get("realtype") in PROVABLE:
            statement = names.get(node["ids"][0], (f"the {node['realtype']}",))[0], node["ids"][0]
        elif _is_figure(node):
            node.parent["ids"] = node.parent["ids"] or [f"figure-{next(numbers)}"]
            figure = "the figure", node.parent["ids"][0]
        elif "claim" in node["classes"] and node["ids"]:
            above = [statement if node[0].astext() == "Proved here" else None, figure, section]
            links = [nodes.reference("", words, refid=to) for words, to in filter(None, above)]
            if "/projects/" not in page:
                verdict = node["ids"][0].replace("claim-", "verdict-", 1)
                links.append(make_refnode(app.builder, page, CLAIMS, verdict, nodes.Text("all the claims")))
            node += _line("Back to ", links, "way-back")


def _is_figure(node: nodes.Element) -> bool:
    is_slider = isinstance(node, nodes.raw) and 'class="slider"' in node.astext()
    return is_slider or (isinstance(node, nodes.image) and "cell_output" in node.parent["classes"])


def _citations(app: Sphinx, doctree: nodes.document) -> Iterator[tuple[nodes.reference, str]]:
    entries = app.env.domaindata["cite"]["bibdata"].data.entries
    keys = {
        _work(entry.fields[field]): key
        for key, entry in entries.items()
        for field in ("url", "doi")
        if field in entry.fields
    }
    for link in doctree.findall(nodes.reference):
        if key := keys.get(_work(link.get("refuri", ""))):
            yield link, key


def _work(address: str) -> str:
    return re.sub(r"^https://doi\.org/|/$", "", unquote(address)).lower()


def _title(app: Sphinx, page: str) -> nodes.Text:
    return nodes.Text(app.env.titles[page].astext())


def _line(opening: str, links: list[nodes.reference], name: str) -> nodes.paragraph:
    parts = [part for link in links for part in (nodes.Text(" · "), link)][1:]
    return nodes.paragraph("", opening, *parts, classes=[name])
