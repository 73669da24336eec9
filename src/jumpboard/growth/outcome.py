"""What `trial` found, for a notebook or a terminal."""

import html
import textwrap
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd
from torch import nn

from jumpboard.growth.contest import Lead
from jumpboard.growth.report import Report

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class TableWithAdvice:
    table: pd.DataFrame

    @property
    def advice(self) -> str:
        raise NotImplementedError

    def __repr__(self) -> str:
        return f"{self.table.to_string(float_format='{:.4g}'.format)}\n\n{textwrap.fill(self.advice, 100)}"

    def _repr_html_(self) -> str:
        return self.table.to_html(float_format="{:.4g}".format) + f"<p>{html.escape(self.advice)}</p>"


@dataclass(frozen=True, eq=False, repr=False)
class Outcome(TableWithAdvice):
    """The grown model's lead over the control on test data: `gain`, in a 95% interval `low` to `high`.

    `table` has the rows old, temperature only, more training, grown and twice the training, as means over the
    seeds. `runs` has a row for each single model. `obstacle` says what, if anything, keeps that lead from
    being credited to depth.

    `model` is the one to keep: a grown one if `depth_helps`, and otherwise the best of the rest, chosen on
    the held-out examples. As it is, it has the `loss` in `runs`, so `temperature` is 1. `rebuild` says how to
    make its architecture again. The block follows `site`, which the probe's `report` chose.
    """

    gain: float
    low: float
    high: float
    table: pd.DataFrame
    runs: pd.DataFrame
    model: nn.Module
    temperature: float
    site: str
    report: Report
    obstacle: str = ""
    rebuild: str = ""

    @property
    def depth_helps(self) -> bool:
        """Whether the model lacked depth: the interval lies above zero, and there is no `obstacle`."""
        return self.low > 0 and not self.obstacle

    @property
    def advice(self) -> str:
        """One sentence on what to do."""
        lead = Lead(self.gain, self.low, self.high)
        if self.obstacle:
            return self.obstacle
        if self.depth_helps:
            return (
                f"Keep the block after {self.site!r}: it leads equal training by {lead}, and stays ahead of "
                "twice the training."
            )
        if self.high < 0:
            return f"Do not grow: a block after {self.site!r} trails equal training, with a lead of {lead}."
        return (
            f"Do not grow on this evidence: the lead of a block after {self.site!r} is {lead}, which more "
            "seeds or test examples would narrow."
        )

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each model's refitted test loss, and the interval for the lead, set off from the control's mean."""
        from matplotlib import pyplot as plt

        if ax is None:
            _, ax = plt.subplots(figsize=(6.4, 2.8), layout="constrained")
        arms, losses = list(self.table.index), self.runs["refitted_loss"]
        ax.plot(losses, [arms.index(arm) for arm in self.runs["arm"]], "o", alpha=0.7, label="one model")
        if "grown" in arms:
            control, place = losses[self.runs["arm"] == "more training"].mean(), arms.index("grown") + 0.25
            ax.axvline(control, color="0.5", linewidth=0.8)
            ends = control - self.high, control - self.low
            ax.plot(ends, [place, place], "|-", color="C1", label="95% interval against more training")
        ax.set_yticks(range(len(arms)), arms)
        ax.set(xlabel="test loss", ylim=(len(arms) - 0.4, -0.5))
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False)
        return ax
