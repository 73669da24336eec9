"""Sentences, figures and tables that read alike on the site and in JupyterLab.

Each output also carries a plain text form with no measured number in it. That is what nbval compares, since
trained numbers differ in their last digits between processors; claims check the numbers with tolerances.
"""

import base64
import re
from collections.abc import Callable
from typing import Any

import pandas as pd
from IPython.display import display
from matplotlib.figure import Figure
from PIL import Image

from jumpboard.teaching.recorded import label, own_name, provenance
from jumpboard.teaching.style import encoded, page_width, picture


def publish(markdown: str, plain: str, **facts: Any) -> None:
    """Display MyST Markdown. `facts` go into the output's metadata, for the book's build to read."""
    metadata = {"jumpboard": facts} if facts else {}
    display({"text/markdown": markdown, "text/plain": plain}, raw=True, metadata=metadata)


def literal(text: str) -> str:
    """Escape text from outside the book, so that Markdown shows it as it is."""
    return re.sub(r"([\\`*_\[\]{}<>$|&#~!])", r"\\\1", " ".join(text.split()))


def say(markdown: str, *, name: str | None = None) -> None:
    """A paragraph whose numbers come from the computation. With a `name`, a slide can show it too."""
    publish(markdown, "<Paragraph>", **({"text": name} if name else {}))


def show(fig: Figure, name: str, caption: str, *, alt: str, runs: pd.DataFrame | None = None) -> None:
    """A figure and its caption, marked as live, or as recorded when it draws `runs`."""
    publish_figure(picture(fig), name, caption, alt, runs)


def show_runs(
    runs: pd.DataFrame,
    draw: Callable[[pd.DataFrame], Figure],
    name: str,
    caption: str,
    *,
    alt: str,
    finding: str = "",
) -> None:
    """`draw(rows)` for the book's runs, and again for the reader's. Diverged runs are counted, not drawn.

    `caption` says what is plotted. `finding` says what to see, and goes with the book's laptop runs alone.
    """
    for owner, rows in runs.groupby("whose", sort=False):
        lost, sound = rows["run"][rows["diverged"]].nunique(), rows[~rows["diverged"]]
        notes = [
            caption,
            finding * (owner == "book"),
            f"Left out, since they diverged: {lost} runs." * bool(lost),
        ]
        if len(sound):
            show(draw(sound), name, " ".join(filter(None, notes)), alt=alt, runs=sound)
        else:
            say(
                f"**{label(rows)}.** All {lost} runs diverged, so there is nothing to draw. Try a lower rate."
            )


def show_table(
    table: pd.DataFrame, caption: str, *, digits: int = 3, runs: pd.DataFrame | None = None
) -> None:
    """A table and its caption. Text cells are Markdown, and the index is shown if it has a name."""
    if any(table.index.names):
        table = table.reset_index()
    rows = [list(table.columns), ["---"] * table.shape[1], *table.itertuples(index=False)]
    lines = ["| " + " | ".join(_cell(value, digits) for value in row) + " |" for row in rows]
    publish("\n".join(lines), f"<Table of {len(table)} rows>")
    _caption(caption, runs)


def publish_figure(
    image: Image.Image,
    name: str,
    caption: str,
    alt: str,
    runs: pd.DataFrame | None,
    richer: dict[str, Any] | None = None,
) -> None:
    """Display a PNG, with `richer` forms of the same figure for the front ends that can show them."""
    if not alt.strip():
        raise ValueError(f"The figure {name!r} needs alt text that says what it shows.")
    png = base64.b64encode(encoded(image, "png")).decode()
    facts = {"figure": own_name(name, runs), "alt": alt, "label": label(runs)}
    display(
        {"image/png": png, "text/plain": f"<Figure {name}>", **(richer or {})},
        raw=True,
        metadata={"image/png": {"width": page_width(image)}, "jumpboard": facts},
    )
    _caption(caption, runs)


def _caption(caption: str, runs: pd.DataFrame | None) -> None:
    source = "" if runs is None else f" *{literal(provenance(runs))}*"
    publish(f"**{label(runs)}.** {caption}{source}", "<Caption>")


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, float):
        if pd.isna(value):
            return "–"
        text = f"{value:,.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"
        return re.sub("^-", "−", text)
    return re.sub(r"(?<!\\)\|", r"\\|", format(value))
