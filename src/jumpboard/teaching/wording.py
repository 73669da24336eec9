"""Numbers in sentences that read well whatever the computation gives."""

import math
from typing import SupportsFloat

import numpy as np


def number(value: SupportsFloat, digits: int = 2) -> str:
    """`value` to `digits` significant digits: 0.0017, 320,000, or 4.1 × 10²⁰."""
    x = float(value) + 0.0  # which turns −0 into 0
    if not math.isfinite(x):
        return "undefined" if math.isnan(x) else "∞" if x > 0 else "−∞"
    mantissa, exponent = f"{x:.{digits - 1}e}".split("e")
    if -5 <= int(exponent) < 9:
        rounded = float(f"{mantissa}e{exponent}")
        text = f"{rounded:,.0f}" if abs(rounded) >= 1000 else np.format_float_positional(rounded, trim="-")
    else:
        text = f"{mantissa} × 10" + str(int(exponent)).translate(str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"))
    return text.replace("-", "−")


def change(value: SupportsFloat, positive: str, negative: str, digits: int = 2) -> str:
    """The words that fit the sign, and then the size: change(-0.3, "lowers it", "raises it")."""
    return f"{negative if float(value) < 0 else positive} by {number(abs(float(value)), digits)}"
