"""A slider that is a widget in JupyterLab, plain HTML on the site, and a still picture in the PDF."""

import base64
import html
import itertools
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import ipywidgets
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from jumpboard.teaching.outputs import publish_figure
from jumpboard.teaching.style import encoded, page_width, picture

MAX_FRAMES = 40
WIDGET = "application/vnd.jupyter.widget-view+json"

# Inline, so that the output works wherever it is pasted. Frames are in row-major order of the controls.
_ON_INPUT = """
let frame = 0;
for (const input of this.querySelectorAll('input')) {
  const labels = JSON.parse(input.dataset.labels), label = labels[input.value];
  frame = frame * labels.length + Number(input.value);
  input.nextElementSibling.textContent = label;
  input.setAttribute('aria-valuetext', label);
}
this.querySelectorAll('img').forEach((image, index) => image.style.display = index === frame ? '' : 'none');
"""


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
    frames = [encoded(image, "webp") for image in pictures]
    labels = {label: [_label(value) for value in options] for label, options in values.items()}
    first = pictures[_frame(start, labels)]
    widget = _widget(frames, labels, start, page_width(first))
    richer = {
        WIDGET: {"version_major": 2, "version_minor": 0, "model_id": widget.model_id},
        "text/html": _html(frames, labels, start, page_width(first), alt),
    }
    publish_figure(first, name, caption, alt, runs, richer)


def _label(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float | np.floating) else str(value)


def _frame(positions: Sequence[int], labels: Mapping[str, list[str]]) -> int:
    return int(np.ravel_multi_index(tuple(positions), [len(options) for options in labels.values()]))


def _widget(frames: list[bytes], labels: Mapping[str, list[str]], start: list[int], width: int) -> Any:
    image = ipywidgets.Image(
        value=frames[_frame(start, labels)], format="webp", width=width, layout={"max_width": "100%"}
    )
    controls = [
        ipywidgets.SelectionSlider(
            options=options,
            index=at,
            description=label,
            style={"description_width": "initial"},
            layout={"width": "28em", "max_width": "100%"},
        )
        for (label, options), at in zip(labels.items(), start, strict=True)
    ]

    def update(_: Any) -> None:
        image.value = frames[_frame([control.index for control in controls], labels)]

    for control in controls:
        control.observe(update, "index")
    return ipywidgets.VBox([*controls, image])


def _html(
    frames: list[bytes], labels: Mapping[str, list[str]], start: list[int], width: int, alt: str
) -> str:
    controls = [
        f'<label><span>{html.escape(label)}</span> <input type="range" min="0" max="{len(options) - 1}" '
        f'value="{at}" autocomplete="off" aria-valuetext="{html.escape(options[at])}" '
        f'data-labels="{html.escape(json.dumps(options))}"><output>{html.escape(options[at])}</output></label>'
        for (label, options), at in zip(labels.items(), start, strict=True)
    ]
    styles = ["display: none"] * len(frames)
    styles[_frame(start, labels)] = ""
    images = [
        f'<img alt="{html.escape(alt)}" width="{width}" style="{style}" '
        f'src="data:image/webp;base64,{base64.b64encode(frame).decode()}">'
        for frame, style in zip(frames, styles, strict=True)
    ]
    handler = html.escape(" ".join(_ON_INPUT.split()))
    return f'<div class="slider" oninput="{handler}">{" ".join(controls)}<div>{"".join(images)}</div></div>'
