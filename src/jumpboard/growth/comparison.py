"""What `compare` found, for a notebook or a terminal."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
from torch import nn

from jumpboard.growth.contest import Lead
from jumpboard.growth.outcome import TableWithAdvice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(TableWithAdvice):
    """`table` has a row a candidate, with means over the seeds, and `runs` a row for each single model.

    `gain` is a candidate's lead over the first in test loss. The intervals from `low` to `high` hold together
    with 95% confidence. `updates` counts the batches of its share, and `flops` what its fit really spent.

    `best` names the first candidate, unless another clearly leads it; among several that do, the held-out
    examples choose. If there is an `obstacle` to a verdict, the first stands. `model` is the best one's best
    run, and as it is has the `loss` in `runs`. `curves` has the loss on a few held-out batches along each
    run.
    """

    table: pd.DataFrame
    runs: pd.DataFrame
    curves: pd.DataFrame
    best: Any
    model: nn.Module
    obstacle: str = ""

    @property
    def advice(self) -> str:
        """One sentence on what to do."""
        if self.obstacle:
            return self.obstacle
        (first, *names), others = self.table.index.tolist(), self.table.iloc[1:]
        name = names[others["gain"].argmax()] if self.best == first else self.best
        lead = Lead(*(others.at[name, column] for column in Lead._fields))
        if self.best != first:
            rest = [repr(other) for other in others.index[others["low"] > 0].tolist() if other != name]
            also = f"; {' and '.join(rest)} also {'lead' if rest[1:] else 'leads'} it" if rest else ""
            return f"Choose {name!r}: for the same compute it leads {first!r} by {lead}{also}."
        if (others["high"] < 0).all():
            return (
                f"Stay with {first!r}: for the same compute every other trails it, even {name!r}, at {lead}."
            )
        return f"Stay with {first!r} on this evidence: the largest lead over it, that of {name!r}, is {lead}."

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Held-out loss against compute, with a line for each run."""
        from matplotlib import pyplot as plt

        if ax is None:
            _, ax = plt.subplots(figsize=(6.4, 3.4), layout="constrained")
        handles = {}
        for at, (name, curves) in enumerate(self.curves.groupby("arm", sort=False)):
            for _, curve in curves.groupby("seed"):
                style: dict[str, Any] = {
                    "color": f"C{at}",
                    "alpha": 0.7,
                    "marker": "os^Dv"[at % 5],
                    "markevery": [-1],
                }
                (handles[str(name)],) = ax.plot(curve["flops"], curve["loss"], linewidth=1.2, **style)
        later = self.curves["loss"][self.curves["flops"] > 0].dropna()
        if later.nunique() > 1:  # the start of a run from scratch would flatten all the rest
            ax.set_ylim(later.min() - 0.05 * (span := later.max() - later.min()), later.max() + 0.15 * span)
        ax.set(xlabel="training compute (FLOPs)", ylabel="held-out loss")
        for text in ax.legend(handles.values(), list(handles), frameon=False).get_texts():
            text.set_parse_math(False)
        return ax
