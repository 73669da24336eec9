"""Claims: a sentence, its source, its status, and a check that stops the build when it fails."""

import json
import math
import re

import numpy as np
import pandas as pd
import torch

from jumpboard.lab.statistics import Interval
from jumpboard.lab.store import book_store
from jumpboard.teaching.outputs import publish
from jumpboard.teaching.reader import is_attended
from jumpboard.teaching.recorded import label, own_name, whose

# Each status, and the kind of admonition that colours it.
STATUSES = {
    "proved here": "tip",
    "holds": "tip",
    "holds with conditions": "attention",
    "not reproduced": "error",
    "inconclusive": "note",
    "quoted without proof": "note",
    "not yet measured": "note",
}
_NEED_NO_CHECK = ("proved here", "quoted without proof")


class ClaimFailed(AssertionError):
    """The computation no longer supports what the page says."""


def claim(
    key: str, sentence: str, *, source: str, status: str, evidence: str, check: object | None = None
) -> None:
    """Display a claim, which the appendix "The claims" collects.

    `check` is true when the evidence supports the *status*: for "not reproduced", when the effect is absent.
    If it is false, a reader sees the book's result beside their own; papermill and nbval stop.
    """
    if status not in STATUSES:
        raise ValueError(f"There is no status {status!r}. The statuses are: {', '.join(STATUSES)}.")
    if check is None and status not in _NEED_NO_CHECK:
        raise ValueError(f"The status {status!r} rests on a measurement, so pass its check.")
    if check is None or _truth(check):
        _publish(key, sentence, source, status, evidence, checked=check is not None)
    elif is_attended():
        _publish_difference(key, sentence, status, evidence)
    else:
        raise ClaimFailed(f'The evidence does not support "{status}" for: {sentence}\n{evidence}')


def verdict(
    key: str,
    sentence: str,
    interval: Interval | None,
    *,
    source: str,
    evidence: str,
    threshold: float = 0.0,
    runs: pd.DataFrame | None = None,
) -> None:
    """Display the claim that a quantity exceeds `threshold`, with the status that its `interval` gives.

    It holds if the interval lies above, is not reproduced if it lies below, and is otherwise inconclusive.
    """
    low, high = (math.nan, math.nan) if interval is None else (interval.low, interval.high)
    status = "holds" if low > threshold else "not reproduced" if high < threshold else "inconclusive"
    if runs is not None and whose(runs) != "book":
        key, evidence = own_name(key, runs), f"{label(runs)}: {evidence}"
    _publish(key, sentence, source, status, evidence, checked=True)


def _publish(key: str, sentence: str, source: str, status: str, evidence: str, *, checked: bool) -> None:
    if not re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", key):
        raise ValueError(f"A claim's key is lower-case words joined by hyphens; got {key!r}.")
    box = (
        f":::{{admonition}} {status.capitalize()}\n:class: claim {STATUSES[status]}\n:name: claim-{key}\n\n"
        f"**{sentence}** ({source})\n\n{evidence}\n:::"
    )
    facts = {"claim": key, "sentence": sentence, "source": source, "status": status, "evidence": evidence}
    publish(box, f"<Claim {key}: {status}>", **facts, checked=checked)


def _publish_difference(key: str, sentence: str, status: str, evidence: str) -> None:
    path = book_store() / "claims.json"
    found = json.loads(path.read_bytes()).get(key, "") if path.exists() else ""
    box = (
        f":::{{admonition}} Your result differs from the book's\n:class: note\n\n**{sentence}**\n\n"
        f"*The book found:* {status}. {found}\n\n*You got:* {evidence}\n\n"
        "Other settings can give other answers. The text around this box describes the book's run.\n:::"
    )
    publish(box, f"<Claim {key}: differs>")


def _truth(check: object) -> bool:
    # A list or a number would nearly always be true, and so check nothing.
    value = check.item() if isinstance(check, torch.Tensor | np.ndarray | np.generic) else check
    if not isinstance(value, bool):
        raise ValueError(f"A check is one true or false value; got {type(value).__name__}. Use all(...).")
    return value
