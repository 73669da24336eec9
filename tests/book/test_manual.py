"""The seminar and the reference are complete."""

import inspect
import pkgutil
import re

import pytest
import torch

from tools import BOOK, ROOT, notebooks, public_names
from tools.slides import NOTES, split_slides

WEEKS = [
    ROOT / f"{page}.md" for page in notebooks.pages() if re.match("book/seminar/(?!index|projects)", page)
]
SECTIONS = ["Reading", "Goals", "Plan", "Discussion", "Misconceptions", "GPU time"]


@pytest.mark.parametrize("week", range(1, 13))
def test_a_week_has_every_part_and_fills_ninety_minutes(week):
    path = WEEKS[week - 1]
    text = path.read_text(encoding="utf-8")
    assert text.startswith(f"# Week {week}: ")
    assert re.findall("(?m)^## (.+)", text) == SECTIONS
    assert text.count("For the teacher") >= 3
    plan = re.findall(r"(?m)^\| *(\d+)–(\d+) *\| *(?:(\d+)(?:–(\d+))?|–) *\|", text)
    starts, ends, _, _ = zip(*plan, strict=True)
    assert (*starts, "90") == ("0", *ends)
    assert f'href="../../slides/{path.stem}.html"' in text

    slides = split_slides((BOOK / "slides" / path.name).read_text(encoding="utf-8"))
    planned = [at for _, _, first, last in plan if first for at in range(int(first), int(last or first) + 1)]
    assert planned == list(range(1, len(slides) + 1)) and len(slides) >= 20
    assert all(NOTES.search(slide) for slide in slides)
    assert sum("## Question" in slide for slide in slides) >= 3


def test_every_public_name_is_there_and_documented():
    found = {name: pkgutil.resolve_name(name) for name in public_names.public_names()}
    assert [name for name, value in found.items() if callable(value) and not value.__doc__] == []


def test_the_reference_shows_every_public_name(html):
    pages = " ".join(
        path.read_text(encoding="utf-8") for path in (html / "book" / "reference").glob("*.html")
    )
    names = [name for name in public_names.public_names() if name.count(".") > 1]
    assert [
        name
        for name in names
        if f'id="{name}"' not in pages and not inspect.ismodule(pkgutil.resolve_name(name))
    ] == []


def test_the_examples_on_models_and_batches_run():
    text, scope = (BOOK / "reference" / "models.md").read_text(encoding="utf-8"), {}
    with torch.random.fork_rng():
        exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)), scope)
    assert torch.equal(scope["restored"](scope["x"]), scope["jumped"](scope["x"]))


def test_every_work_in_the_bibliography_has_a_link():
    entries = (BOOK / "references.bib").read_text(encoding="utf-8").split("\n@")
    assert [entry.split(",")[0] for entry in entries if not re.search(r"\b(url|doi|isbn) *=", entry)] == []
