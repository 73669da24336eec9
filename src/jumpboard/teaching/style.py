"""One figure style: Okabe and Ito's colour-blind safe palette on a white card, for light and dark pages."""

import io
from typing import Any

import matplotlib as mpl
import matplotlib.pyplot as plt
import numpy as np
from cycler import cycler
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

BLUE, ORANGE, GREEN, RED, PINK, SKY = "#0072B2", "#E69F00", "#009E73", "#D55E00", "#CC79A7", "#56B4E9"
INK, GREY = "#222222", "#8A8A8A"

WIDTH_INCHES = 7.4
PIXELS_AN_INCH = 150
PAGE_PIXELS_AN_INCH = 100  # drawn larger than shown, to stay sharp on dense screens


def use_style() -> None:
    """Give Matplotlib the book's colours and fonts."""
    settings: dict[Any, Any] = {
        "axes.prop_cycle": cycler(color=[BLUE, ORANGE, GREEN, RED, PINK, SKY, GREY]),
        "axes.edgecolor": GREY,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.spines.right": False,
        "axes.spines.top": False,
        "axes.titlelocation": "left",
        "axes.titlesize": 10.5,
        "errorbar.capsize": 2,
        "figure.constrained_layout.use": True,
        "figure.facecolor": "white",
        "font.size": 10,
        "grid.color": "#ECECEC",
        "image.cmap": "viridis",
        "legend.fontsize": 9,
        "legend.frameon": False,
        "lines.linewidth": 1.8,
        "lines.markersize": 5,
        "xtick.labelsize": 9,
        "ytick.labelsize": 9,
    }
    mpl.rcParams.update(settings)


def figure(columns: int = 1, rows: int = 1, *, height: float = 3.1, **options: Any) -> tuple[Figure, Any]:
    """`plt.subplots` at the width of the page; `height` is in inches a row."""
    return plt.subplots(rows, columns, figsize=(WIDTH_INCHES, height * rows), **options)


def poster() -> tuple[Figure, Any]:
    """One small panel, whose labels stay legible on the front page: for the picture that opens a chapter."""
    return plt.subplots(figsize=(4.4, 2.9))


def shades(count: int) -> list[Any]:
    """Colours from dark to light for an ordered family of curves, such as widths."""
    return list(mpl.colormaps["viridis"](np.linspace(0, 0.85, count)))


def picture(fig: Figure) -> Image.Image:
    """Render and close a figure. A palette of 256 colours makes its file about a third of the size."""
    plt.close(fig)
    fig.set_dpi(PIXELS_AN_INCH)
    canvas = FigureCanvasAgg(fig)
    canvas.draw()
    pixels = Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")
    return pixels.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)


def encoded(image: Image.Image, form: str) -> bytes:
    """The bytes of a lossless `png` or `webp` file."""
    file = io.BytesIO()
    image.save(file, form, lossless=True)
    return file.getvalue()


def page_width(image: Image.Image) -> int:
    return image.width * PAGE_PIXELS_AN_INCH // PIXELS_AN_INCH
