"""What `probe` found, for a notebook or a terminal."""

import html
import textwrap
from collections import Counter
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from jumpboard.growth.dependence import dependence_note
from jumpboard.growth.inference import LEVEL

if TYPE_CHECKING:
    from matplotlib.axes import Axes

UNDECIDED = 0.1


def significant(table: pd.DataFrame) -> pd.Series:
    """Which sites show a signal, at the 5% level over all sites together."""
    return (table["p_value"] <= LEVEL) & (table["signal"] > 0)


@dataclass(frozen=True, eq=False, repr=False)
class Report:
    """What `probe` found: one row of `table` a site, from `examples` examples whose mean loss is `loss`.

    The table's columns, to which later releases may add:

    signal
        Unbiased for ‖G‖². It can be negative, and does not depend on the size of the batches.
    low, high
        An approximate 95% interval for ‖G‖² at this site alone.
    p_value
        A test of G = 0, adjusted for all the sites. It is the larger of two: from 1,999 sign flips of the
        gradients, summed in 32 random groups, and from the gradients that the model itself expects.
    gain
        A rough forecast of what the best step along −Ĝ gains on fresh examples, for ranking the sites.
        Rescaling a site does not change it. It is the fall of a parabola, signal² / (2 ĜᵀFĜ), where F is the
        Fisher information. It is missing for a loss without curvature, such as the absolute error.
    gain_high
        What a step along −G would gain if ‖G‖² were `high`.
    bias_signal
        The signal of `bias_block`, as a control.
    plug_in
        ‖Ĝ‖², the rate at which the loss on these very examples falls. It is biased upwards.
    raw_norm
        The mean of ‖u‖. It stays positive at a Bayes-optimal model.

    `why_generic` says why a site of a Hugging Face model cannot take one of its own layers, and `left_out`
    why a block is not among the default sites. `repeats` counts the examples that are copies of earlier
    ones, and `groups` the independent pieces of evidence that all the examples make.
    """

    table: pd.DataFrame
    examples: int
    loss: float
    why_generic: dict[str, str] = field(default_factory=dict)
    repeats: int = 0
    left_out: dict[str, str] = field(default_factory=dict)
    groups: int | None = None

    @property
    def best(self) -> str | None:
        """The site with the largest `gain` among those that show a signal, at the 5% level; or None."""
        scores = self.table.loc[significant(self.table), "gain" if "gain" in self.table else "signal"]
        return None if scores.empty else str(scores.idxmax())

    @property
    def most_promising(self) -> str:
        """`best`, or the site that comes nearest if none shows a signal."""
        return self.best or str(self.table["gain" if "gain" in self.table else "signal"].idxmax())

    @property
    def undecided(self) -> bool:
        """Whether no site shows a signal, although one jump might still remove a tenth of the loss."""
        if "gain_high" not in self.table:
            return self.best is None and bool((self.table["low"] > 0).any())
        return self.best is None and bool(self.table["gain_high"].max() > UNDECIDED * abs(self.loss))

    @property
    def advice(self) -> str:
        """What to do, and what the measurement does not show."""
        if self.undecided:
            return (
                f"Do not grow on this evidence: {self.examples:,} examples cannot decide whether there is a "
                "signal, since they are too few or hold too few of the model's errors, so probe with more."
            )
        if self.best is None:
            return (
                f"Do not grow on this evidence: no site shows a signal in {self.examples:,} examples, which "
                "does not rule out a weaker signal, or one for another family of blocks."
            )
        return (
            f"Try a block after {self.best!r}, where one step can lower the loss; this does not show "
            "that it beats training the old model for longer, which `trial` finds out."
        )

    @property
    def _paragraphs(self) -> list[str]:
        notes = [
            f"At {count} of {len(self.table)} sites the block is the generic one, not one of the model's own "
            f"layers, because {reason}."
            for reason, count in Counter(self.why_generic.values()).items()
        ]
        if self.groups and self.groups < self.examples:
            notes.append(dependence_note(self.examples, self.groups))
        if self.left_out:
            notes.append(f"Left out: {', '.join(self.left_out)}. {next(iter(self.left_out.values()))}")
        return [self.advice, *notes]

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Each site's signal with its 95% interval, beside the bias-only control."""
        from matplotlib import pyplot as plt

        table = self.table
        if ax is None:
            _, ax = plt.subplots(figsize=(6.4, 1.6 + 0.26 * len(table)), layout="constrained")
        rows, found = np.arange(len(table)), significant(table).to_numpy()
        ax.axvline(0, color="0.5", linewidth=0.8)
        ax.hlines(rows, table["low"], table["high"], color="C0")
        for chosen, face, label in (
            (found, "C0", "signal, 95% interval"),
            (~found, "none", "not significant"),
        ):
            if chosen.any():
                ax.plot(table["signal"][chosen], rows[chosen], "o", color="C0", mfc=face, label=label)
        ax.plot(table["bias_signal"], rows, "x", color="C1", label="bias only")
        ax.set_yticks(rows, table.index, parse_math=False)
        ax.set(xlabel="squared gradient of a new block, ‖G‖²", ylabel="site", ylim=(len(table) - 0.5, -0.5))
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False)
        return ax

    def __repr__(self) -> str:
        table = self.table.to_string(float_format="{:.3g}".format)
        return "\n\n".join([table, *(textwrap.fill(text, 100) for text in self._paragraphs)])

    def _repr_html_(self) -> str:
        table = self.table.to_html(float_format="{:.3g}".format)
        return table + "".join(f"<p>{html.escape(text)}</p>" for text in self._paragraphs)
