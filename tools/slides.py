"""Turn each deck in `book/slides` into one HTML page, with figures and numbers from the executed chapters."""

import html
import re
from pathlib import Path
from string import Template
from typing import Any

from markdown_it import MarkdownIt
from mdit_py_plugins.dollarmath import dollarmath_plugin

from tools import notebooks

PAGE = Template(Path(__file__).with_name("slides.html").read_text(encoding="utf-8"))
EXHIBIT = re.compile(r'<p><img src="((?:figure|claim|text):[^"]+)"[^>]*>\s*')
NOTES = re.compile(r"(?ms)^Notes:(.*?)(?=^---\s*$|\Z)")
LINK = re.compile(r"\[([^\[\]]+)\]\([^)\s]+\)")


def _mathematics(tex: str, options: dict[str, Any]) -> str:
    return (r"\[{}\]" if options["display_mode"] else r"\({}\)").format(html.escape(tex))


PARSER = MarkdownIt().enable("table").use(dollarmath_plugin, double_inline=True, renderer=_mathematics)


def write_decks(book: Path, target: Path) -> None:
    exhibits: dict[str, str] = {}
    for path in notebooks.notebook_paths(folder=book):
        notebook = notebooks.read(path)
        for kind, draw in ("figure", _figure), ("claim", _claim), ("text", _text):
            for facts, output in notebooks.marked_outputs(notebook, kind):
                exhibits.setdefault(f"{kind}:{facts[kind]}", draw(facts, output.data))
    target.mkdir(parents=True, exist_ok=True)
    for source in sorted((book / "slides").glob("*.md")):
        page = deck(source.read_text(encoding="utf-8"), exhibits)
        (target / f"{source.stem}.html").write_text(page, encoding="utf-8")


def split_slides(markdown: str) -> list[str]:
    return re.split(r"(?m)^---\s*$", markdown)


def deck(markdown: str, exhibits: dict[str, str]) -> str:
    """`![](figure:NAME)`, `![](claim:KEY)` and `![](text:NAME)` insert a chapter's outputs."""
    title = markdown.splitlines()[0].removeprefix("# ")

    def insert(match: re.Match[str]) -> str:
        if match[1] not in exhibits:
            raise ValueError(f"The deck {title!r} shows {match[1]!r}, and no chapter has that.")
        return exhibits[match[1]] + "<p>"

    def section(slide: str) -> str:
        shown = EXHIBIT.sub(insert, PARSER.render(NOTES.sub("", slide))).replace("<p></p>", "")
        notes = "".join(f"<aside>{PARSER.render(text.strip())}</aside>" for text in NOTES.findall(slide))
        return f'<section><div class="slide">{shown}</div>{notes}</section>'

    return PAGE.substitute(title=html.escape(title), sections="\n".join(map(section, split_slides(markdown))))


def _figure(facts: dict[str, Any], data: dict[str, str]) -> str:
    still = f'<img alt="{html.escape(facts["alt"])}" src="data:image/png;base64,{data["image/png"]}">'
    return f"<figure>{data.get('text/html', still)}<figcaption>{facts['label']}</figcaption></figure>"


def _claim(facts: dict[str, Any], data: dict[str, str]) -> str:
    parts = (
        f"**{facts['sentence']}**",
        f"*{facts['status'].capitalize()}* ({facts['source']})",
        facts["evidence"],
    )
    return f'<div class="claim">{_unlinked(*parts)}</div>'


def _text(facts: dict[str, Any], data: dict[str, str]) -> str:
    return _unlinked(data["text/markdown"])


def _unlinked(*paragraphs: str) -> str:
    """A chapter's links lead nowhere from a deck."""
    return str(PARSER.render(LINK.sub(r"\1", "\n\n".join(paragraphs))))
