"""A slider of plain HTML, which needs no kernel, and so still moves when a saved notebook is reopened."""

import base64
import html
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image

from jumpboard.teaching.outputs import publish_figure
from jumpboard.teaching.style import encoded, page_width, picture

MAX_FRAMES = 40

# Inline, so that the output works wherever it is pasted. Frames are in row-major order of the controls.
_ON_INPUT = """
let frame = 0;
for (const input of this.querySelectorAll('input')) {
  const labels = JSON.parse(input.dataset.labels), label = labels[input.value];
  frame = frame * labels.length + Number(input.value);
  input.nextElementSibling.textContent = label;
  input.setAttribute('aria-valuetext', label);
}
this.querySelector('img').src = this.dataset.frames.split(' ')[frame];
"""
# Jupyter strips handlers and style sheets from a notebook that it does not trust, which uncovers these words.
_IF_DISABLED = (
    "<style>.slider[oninput] .disabled { display: none; }</style>"
    '<div class="disabled"><em>Run the notebook, or trust it, to move this slider.</em></div>'
)


def slider(
    draw: Callable[..., Figure],
    controls: Mapping[str, Iterable[Any]],
    name: str,
    caption: str,
    *,
    alt: str,
    start: Sequence[int] | None = None,
    runs: pd.DataFrame | None = None,
) -> None:
    """Show `draw(*values)` for every setting of `controls`, which maps a label to the values it takes.

    `start` holds each control's first position; the default is the middle.
    """
    values = {label: list(options) for label, options in controls.items()}
    shape = [len(options) for options in values.values()]
    if not 2 <= math.prod(shape) <= MAX_FRAMES:
        raise ValueError(
            f"A slider has 2 to {MAX_FRAMES} frames, and these controls make {math.prod(shape)}."
        )
    start = [length // 2 for length in shape] if start is None else list(start)
    if len(start) != len(shape) or not all(0 <= at < length for at, length in zip(start, shape, strict=True)):
        raise ValueError(f"start needs one position for each control, below {shape}; got {start}.")
    pictures = [picture(draw(*setting)) for setting in itertools.product(*values.values())]
    labels = {label: [_label(value) for value in options] for label, options in values.items()}
    first = int(np.ravel_multi_index(tuple(start), shape))
    page = _html(pictures, first, "".join(map(_control, labels, labels.values(), start)), alt)
    publish_figure(pictures[first], name, caption, alt, runs, {"text/html": page})


def _label(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float | np.floating) else str(value)


def _control(label: str, options: list[str], at: int) -> str:
    shown = html.escape(options[at])
    return (
        f'<div><label><span>{html.escape(label)}</span> <input type="range" min="0" max="{len(options) - 1}" '
        f'value="{at}" autocomplete="off" aria-valuetext="{shown}" data-lm-suppress-shortcuts '
        f'data-labels="{html.escape(json.dumps(options))}"> <output>{shown}</output></label></div>'
    )


def _html(pictures: list[Image.Image], first: int, controls: str, alt: str) -> str:
    frames = [f"data:image/webp;base64,{base64.b64encode(encoded(p, 'webp')).decode()}" for p in pictures]
    handler = html.escape(" ".join(_ON_INPUT.split()))
    return (
        f'<div class="slider" oninput="{handler}" data-frames="{" ".join(frames)}">{controls}{_IF_DISABLED}'
        f'<img alt="{html.escape(alt)}" width="{page_width(pictures[first])}" src="{frames[first]}"></div>'
    )
