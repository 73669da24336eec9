"""Checks on the numbers that a call is given."""

import math
from collections.abc import Sequence
from numbers import Integral, Rational, Real


def whole_number(name: str, value: object, least: int, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or not least <= int(value) <= most:
        limits = f"from {least} to {most:,}" if most < math.inf else f"of at least {least}"
        raise ValueError(f"{name} must be a whole number {limits}; got {shown(value)}.")
    return int(value)


def require_delta(delta: float) -> None:
    if not (_is_number(delta) and 0 < delta < 1):
        raise ValueError(
            f"delta is the probability of failure, so it lies strictly between 0 and 1, such as 0.05; "
            f"got {delta!r}."
        )


def require_count(name: str, value: float) -> None:
    """A whole number of at least 1, which may be written as a float such as 1e6."""
    if not (_is_number(value) and 1 <= value < math.inf and value == int(value)):
        raise ValueError(f"{name} must be a whole number of at least 1; got {value!r}.")


def require_positive(name: str, value: float) -> None:
    if not (_is_number(value) and 0 < value < math.inf):
        raise ValueError(f"{name} must be a positive, finite number; got {value!r}.")


def require_non_negative(name: str, value: float, *, finite: bool = True) -> None:
    if not (_is_number(value) and value >= 0 and (value < math.inf or not finite)):
        raise ValueError(f"{name} must be a {'finite ' * finite}number of at least 0; got {value!r}.")


def require_gain(name: str, value: float, bound: float) -> None:
    if not (_is_number(value) and abs(value) <= bound):
        raise ValueError(
            f"{name} is a difference of two risks, so it is a number between {-bound:g} and {bound:g}; "
            f"got {value!r}. If the loss has a larger bound, pass that as `bound`."
        )


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def real_number(value: object) -> float:
    """`value` as a float, or NaN, which fails every comparison, if no float can hold it."""
    try:
        return float(value) if isinstance(value, Real) else math.nan
    except OverflowError:
        return math.nan


def entries(values: object) -> int:
    """How many numbers an array or nested sequence holds, found without copying it."""
    if hasattr(values, "shape"):
        return math.prod(values.shape)
    count = 1
    for _ in range(3):  # one more axis than any call accepts
        if isinstance(values, range):
            return count * max(0, -((values.start - values.stop) // values.step))
        if not isinstance(values, Sequence) or not values:
            break
        count, values = count * len(values), values[0]
    return count * math.prod(getattr(values, "shape", ()))


def shown(value: object) -> str:
    # Python refuses to print an integer of thousands of digits.
    if isinstance(value, Rational) and max(abs(int(value.numerator)), int(value.denominator)) > 10**30:
        return "a number of more than 30 digits"
    return repr(value)
