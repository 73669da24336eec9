"""The gain that one step along −Ĝ should bring at each site, in units of the loss."""

from collections.abc import Callable

import pandas as pd

from jumpboard.growth.rehearsal import Parabola
from jumpboard.growth.report import significant


def with_gains(
    table: pd.DataFrame, most: float, bends_of: Callable[[dict[str, Parabola]], dict[str, float]]
) -> pd.DataFrame:
    """The probe's table with `gain`, `gain_high` and `bend`. Its `curvature` is ĜᵀFĜ.

    No step gains more than `most`. `bends_of` tries the steps of the sites that show a signal.
    """
    signal, curvature = table["signal"], table["curvature"]
    vertices = 2 * _fall(signal, curvature, most) / signal
    tried = table.index[significant(table) & (vertices > 0)]
    found = (
        bends_of({site: Parabola(curvature[site], vertices[site]) for site in tried}) if len(tried) else {}
    )
    table = table.assign(bend=[found.get(site, 1.0) for site in table.index])
    real = curvature * table["bend"]
    table.insert(4, "gain", _fall(signal, real, most))
    table.insert(5, "gain_high", _fall(table["high"], real * table["high"] / table["plug_in"], most))
    return table


def _fall(slope: pd.Series, curvature: pd.Series, most: float) -> pd.Series:
    """From zero to the vertex of a parabola."""
    return (slope**2 / (2 * curvature)).where((slope > 0) & (curvature > 0), 0.0).clip(upper=most)
