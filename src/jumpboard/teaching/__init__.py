"""What every chapter uses: one figure style, sliders, claims, recorded runs and exercise checks."""

try:
    import IPython  # noqa: F401
except ImportError as error:
    raise ImportError(
        'The chapters need IPython. In a clone of the book\'s repository, run: pip install ".[notebooks]"'
    ) from error

from jumpboard.teaching.checks import check
from jumpboard.teaching.claims import claim, verdict
from jumpboard.teaching.outputs import say, show, show_runs, show_table
from jumpboard.teaching.plots import error_bars, heat_map, log_log
from jumpboard.teaching.reader import progress, register_solution_magic
from jumpboard.teaching.sliders import slider
from jumpboard.teaching.style import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    RED,
    SKY,
    figure,
    poster,
    shades,
    use_style,
)
from jumpboard.teaching.wording import change, number

__all__ = [
    "BLUE",
    "GREEN",
    "GREY",
    "INK",
    "ORANGE",
    "PINK",
    "RED",
    "SKY",
    "change",
    "check",
    "claim",
    "error_bars",
    "figure",
    "heat_map",
    "log_log",
    "number",
    "poster",
    "progress",
    "say",
    "shades",
    "show",
    "show_runs",
    "show_table",
    "slider",
    "use_style",
    "verdict",
]

register_solution_magic()
