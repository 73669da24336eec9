"""The built site, as a reader's browser meets it."""

import functools
import re
import zipfile
from urllib.parse import unquote, urlsplit

import pytest
from bs4 import BeautifulSoup
from playwright.sync_api import expect

from jumpboard.lab.provenance import commit
from tools import BOOK, notebooks

PAGES = [f"{page}.html" for page in notebooks.pages()]
DECKS = [f"slides/{path.stem}.html" for path in sorted((BOOK / "slides").glob("*.md"))]
RAW_MARKUP = re.compile(r"\$|\\[a-zA-Z]{3,}|:::|\{(prf|cite|ref|eq)[:}]|\*\*|\bnan\b")

PROSE = """selector => {
  const copy = document.querySelector(selector).cloneNode(true);
  copy.querySelectorAll("pre, code, .sig, .autosummary td:first-child, script, style, mjx-container")
    .forEach(element => element.remove());
  return copy.textContent;
}"""
PICTURES = """all => all.map(image => {
  const style = getComputedStyle(image);
  return [image.alt, image.naturalWidth, style.filter, style.backgroundColor];
})"""
# What is wider than its box without saying so, and any statement of a theorem that has to scroll at all.
CUT_OFF = """() => [...document.querySelectorAll("article :is(div, pre, table, mjx-container, span.math)")]
  .filter(e => e.scrollWidth > e.clientWidth + 2 && e.clientWidth)
  .filter(e => getComputedStyle(e).overflowX !== "visible")
  .filter(e => !e.nextElementSibling?.matches(".scroll-cue") || e.closest(".theorem, .lemma, .corollary"))
  .map(e => e.textContent.slice(0, 80))"""
SHOWN_FRAME = "slider => [...slider.querySelectorAll('img')].filter(i => i.offsetHeight).map(i => i.src)"
# The slides whose notes overlap them, or need scrolling.
COVERED = """all => all.filter(section => {
  const slide = section.querySelector(".slide").getBoundingClientRect();
  const notes = section.querySelector("aside");
  return slide.bottom > notes.getBoundingClientRect().top + 1 || notes.scrollHeight > notes.clientHeight;
}).map(section => section.innerText)"""


def visit(page, url):
    page.goto(url)
    page.evaluate("async () => { await window.MathJax?.startup?.promise; await document.fonts.ready; }")


def assert_typeset(page, selector):
    assert page.locator(".math:not(:has(mjx-container))").count() == 0
    assert page.locator("mjx-merror, mjx-mtext[style*='red']").count() == 0
    prose = page.evaluate(PROSE, selector)
    assert not [prose[max(0, raw.start() - 40) : raw.end() + 40] for raw in RAW_MARKUP.finditer(prose)]


def assert_sliders_work(page):
    for slider in page.locator(".slider").all():
        assert "trust it" not in slider.inner_text()
        for control in slider.locator("input").all():
            control.press("Home")
            (first,) = slider.evaluate(SHOWN_FRAME)
            label = control.get_attribute("aria-valuetext")
            control.press("End")
            (last,) = slider.evaluate(SHOWN_FRAME)
            assert last != first
            assert control.get_attribute("aria-valuetext") != label
            control.click(position={"x": 3, "y": control.bounding_box()["height"] / 2})
            assert slider.evaluate(SHOWN_FRAME) == [first]
            control.press("End")


@pytest.mark.parametrize("name", PAGES)
def test_a_page_works_without_a_kernel_or_a_network(page, address, html, name):
    visit(page, f"{address}/{name}")
    assert_typeset(page, "article")
    assert_sliders_work(page)

    page.emulate_media(color_scheme="dark")
    page.wait_for_function("document.documentElement.dataset.theme === 'dark'")
    pictures = page.locator("article img").evaluate_all(PICTURES)
    for alt, width, tint, background in pictures:
        assert len(alt.split()) >= 3
        assert width > 0
        assert (tint, background) == ("none", "rgb(255, 255, 255)")

    page.set_viewport_size({"width": 390, "height": 800})
    page.evaluate("document.querySelectorAll('article details').forEach(fold => fold.open = true)")
    page.evaluate(
        "document.querySelectorAll('.toggle-hidden').forEach(e => e.classList.remove('toggle-hidden'))"
    )
    page.wait_for_function("document.documentElement.scrollWidth <= 390", timeout=5000)
    page.evaluate("fitWideContent()")
    assert page.evaluate(CUT_OFF) == []
    assert page.locator("span.math + .scroll-cue").count() <= 2  # a cue on short formulas would be noise

    figures = {
        (html / name).parent / image["src"] for image in parsed(html / name).select("img:not([src^=data])")
    }
    assert sum(path.stat().st_size for path in {html / name, *figures}) < 3e6
    assert page.problems == []


@pytest.mark.parametrize("name", DECKS)
def test_a_deck_fits_its_screen_and_turns_by_keyboard_from_a_file(page, html, name):
    page.set_viewport_size({"width": 1280, "height": 720})
    visit(page, (html / name).as_uri())
    assert_typeset(page, "body")
    assert page.locator("figure").count() >= 2
    overflowing = "all => all.filter(s => s.scrollHeight > s.clientHeight || s.scrollWidth > s.clientWidth)"
    assert page.locator(".slide").evaluate_all(f"{overflowing}.map(s => s.innerText)") == []
    page.keyboard.press("ArrowRight")
    page.wait_for_function("scrollY === innerHeight")
    page.keyboard.press("N")
    assert page.locator("section aside").nth(1).is_visible()
    assert page.locator("section").evaluate_all(COVERED) == []
    for control in page.locator(".slider input").all()[:1]:
        control.click()
        page.wait_for_function("document.activeElement === document.body")
        before = page.evaluate("scrollY")
        page.keyboard.press("ArrowLeft")
        page.wait_for_function(f"scrollY < {before}")
    assert page.problems == []


def test_the_speakers_window_follows_the_deck_through_a_reload_and_turns_it(page, html):
    page.goto((html / DECKS[0]).as_uri())
    with page.expect_popup() as opened:
        page.keyboard.press("S")
    speaker = opened.value
    speaker.wait_for_load_state()
    page.reload()
    page.keyboard.press("ArrowRight")
    expect(speaker.locator("aside").nth(1)).to_be_in_viewport(ratio=0.9, timeout=60_000)
    speaker.keyboard.press("ArrowRight")
    page.wait_for_function("scrollY === 2 * innerHeight")


def test_search_shows_formulas_and_opens_the_proof_that_has_the_match(page, address, html):
    chapter = parsed(html / "book/jumpboard.html")
    everywhere = chapter.article.get_text().lower()
    word = next(
        word
        for paragraph in chapter.select("div.dropdown p:has(.math)")
        for word in re.findall(r"(?<= )[a-z]{7,}(?= )", paragraph.get_text())
        if everywhere.count(word[:5]) == 1 and word not in ("because", "between", "through")
    )
    page.goto(f"{address}/search.html?q={word}")
    result = page.locator("#search-results li", has=page.locator("a[href*='book/jumpboard.html#passage']"))
    result.locator("mjx-container").first.wait_for()
    assert word in result.inner_text() and "\\" not in result.inner_text()
    result.locator("a").click()
    page.wait_for_url("**/jumpboard.html#*")
    found = page.locator(".dropdown:not(.toggle-hidden) .found", has_text=word)
    expect(found).to_be_in_viewport(timeout=60_000)
    assert page.problems == []


def test_a_claim_leads_back_to_its_figure_and_to_the_list(page, address, html):
    link = parsed(html / "book/jumpboard.html").select_one(".claim .way-back a[href^='#figure']")
    claim = link.find_parent(class_="claim")["id"]
    visit(page, f"{address}/book/jumpboard.html#{claim}")
    expect(page.locator(f"#{claim}")).to_be_in_viewport(timeout=60_000)
    assert page.locator(f"#{claim}").bounding_box()["y"] > 300
    page.locator(f"#{claim}").get_by_role("link", name="the figure").click()
    expect(page.locator(f"{link['href']} img").first).to_be_in_viewport(timeout=60_000)
    page.locator(f"#{claim}").get_by_role("link", name="all the claims").click()
    expect(page.locator(f"tr:target a[href$='#{claim}']")).to_be_in_viewport(timeout=60_000)


def test_on_a_phone_back_closes_an_enlarged_figure_and_then_leaves(page, address):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"{address}/book/bibliography.html")
    page.goto(f"{address}/book/index.html")
    for close in page.go_back, page.get_by_role("button", name="Close").click:
        page.locator("article img").first.click()
        assert page.locator("dialog.enlarged img").bounding_box()["width"] > 500
        close()
        page.wait_for_function("!document.querySelector('dialog.enlarged') && !history.state?.enlarged")
        assert page.url.endswith("/index.html")
    page.go_back()
    assert page.url.endswith("/bibliography.html")


def test_papers_are_cited_through_the_bibliography(html):
    direct = {
        (name, link["href"])
        for name in PAGES
        for link in parsed(html / name).select("article a[href*='arxiv.org/'], article a[href*='doi.org/']")
        if name != "book/bibliography.html"
    }
    assert direct == set(), "Add these to book/references.bib."
    link = parsed(html / "book/jumpboard.html").select_one("a[href='bibliography.html#cite-cheng2026']")
    assert "test-risk mechanism" in link["title"].lower()
    assert parsed(html / "book/bibliography.html").select("#cite-cheng2026 a[href='jumpboard.html']")


def test_a_click_anywhere_on_a_solutions_title_opens_that_solution(page, address):
    visit(page, f"{address}/book/jumpboard.html")
    solution, hidden = page.locator(".admonition.solution").first, page.locator(".toggle-hidden")
    before = hidden.count()
    solution.locator(".admonition-title a").click(force=True)
    assert "toggle-hidden" not in solution.get_attribute("class") and hidden.count() == before - 1
    assert page.problems == []


def test_the_site_offers_a_source_that_has_all_it_needs(html):
    with zipfile.ZipFile(html / "jumpboard-source.zip") as archive:
        names = {name.removeprefix("jumpboard/") for name in archive.namelist()}
        assert archive.read("jumpboard/src/jumpboard/_commit").decode() == commit()
    assert names >= {
        "Makefile",
        "hatch_build.py",
        "requirements.txt",
        "src/jumpboard/cli.py",
        "book/routes.ipynb",
    }
    assert names >= {path.relative_to(BOOK.parent).as_posix() for path in BOOK.glob("results/*/*.json")}


@functools.cache
def parsed(path):
    return BeautifulSoup(path.read_text(encoding="utf-8"), "html.parser")


@functools.cache
def anchors(path):
    return {element["id"] for element in parsed(path).select("[id]")}


def test_no_link_within_the_site_is_broken(html):
    broken = []
    for name in PAGES:
        for link in parsed(html / name).select("a[href]"):
            url = urlsplit(link["href"])
            if url.scheme:
                continue
            target = ((html / name).parent / unquote(url.path)).resolve() if url.path else html / name
            if not target.exists() or (url.fragment and unquote(url.fragment) not in anchors(target)):
                broken.append((name, link["href"]))
    assert broken == []


@pytest.mark.parametrize("path", notebooks.all_paths(), ids=lambda path: path.stem)
def test_a_notebook_is_offered_in_plain_markdown_whose_links_lead_to_the_site(html, path):
    page = html / path.relative_to(BOOK.parent).with_suffix(".html")
    download = (page.parent / parsed(page).select_one(".run-this a[download]")["href"]).resolve()
    cells = notebooks.read(download).cells
    texts = [cell.source for cell in cells if cell.cell_type == "markdown"]
    texts += [o.get("data", {}).get("text/markdown", "") for cell in cells for o in cell.get("outputs", [])]
    assert [text for text in texts if re.search(r"(?m):::|\{[\w:]+\}`|^[> ]*(:\w+:|```\{)", text)] == []
    prose = re.sub(r"\$\$[^$]+\$\$|\$[^$]+\$|`[^`]+`", "", "\n".join(texts))
    for link in map(urlsplit, re.findall(r"\]\(([^)\s]+)\)", prose)):
        if not link.scheme:
            found = anchors((download.parent / link.path).resolve())
            assert not link.fragment or link.fragment in found, link.geturl()
