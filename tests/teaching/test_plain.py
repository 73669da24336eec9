import pytest

from jumpboard.teaching.plain import Page

SITE = "https://example.org/"
LABELS = {
    "descent": ("Theorem 1.2", "book/one"),
    "try": ("Exercise 2.1", "book/two"),
    "claim-a": ("", "book/one"),
}
PAGE = Page(SITE, "book/two", LABELS)


@pytest.mark.parametrize(
    ("myst", "plain"),
    [
        ("[a](one.ipynb#the-law)", f"[a]({SITE}book/one.html#the-law)"),
        ("[$x$ `y`](reference/lab.md)", f"[$x$ `y`]({SITE}book/reference/lab.html)"),
        ("[a](#claim-a), [b](#below)", f"[a]({SITE}book/one.html#claim-a), [b]({SITE}book/two.html#below)"),
        ("{prf:ref}`descent`", f"[Theorem 1.2]({SITE}book/one.html#descent)"),
        ("{prf:ref}`the rate <descent>`", f"[the rate]({SITE}book/one.html#descent)"),
        (":::{note}\nMind.\n:::", "> **Note**\n> \n> Mind."),
        (
            ":::{prf:theorem} Descent\n:label: descent\nSo\n\n$$\na >\nb\n$$\n:::",
            "> **Theorem 1.2 (Descent)**\n> \n> So\n> \n> $$ a > b $$",
        ),
        (
            "::::{solution} try\n:class: dropdown\n:::{tip}\nHalve it.\n:::\n::::",
            "<details><summary><b>Solution to Exercise 2.1</b></summary>\n\n"
            "> **Tip**\n> \n> Halve it.\n\n</details>",
        ),
    ],
)
def test_myst_becomes_plain_markdown(myst, plain):
    assert PAGE.plain(myst).strip() == plain


@pytest.mark.parametrize(
    "text",
    [
        "$f[x](y)$",
        "`rows[0](x)`",
        "```python\nf[0](x)\n```",
        "[a](https://example.com/b.md)",
        r"\$1" + "\n" + r"\$2",
    ],
)
def test_mathematics_code_and_outside_links_stay(text):
    assert PAGE.plain(text) == text
