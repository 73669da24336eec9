"""Take the step that the probe predicts, on a few examples, to see how much the real loss bends.

F leaves out how the layers above a site bend. In an overfitted network that can cancel most of F, and the
step gains several times what F's parabola says. Below a normalisation the loss can level off, and the step
gains far less.
"""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from jumpboard.growth.candidates import Candidate, gradient_factors, set_weights
from jumpboard.growth.plumbing.batches import Batch
from jumpboard.growth.plumbing.keeping import Kept
from jumpboard.growth.plumbing.losses import LossFn, call, score
from jumpboard.growth.plumbing.sweep import Sweep
from jumpboard.growth.plumbing.tracing import tapped

BUDGET = 0.75  # in forward passes over all the probed examples; with more, GPT-2 nears two training passes
SWEEP_COST = 3  # of a fold's own gradients, in forward passes over the fold
MIN_FOLDS, MAX_FOLDS = 4, 12
FOLD_EXAMPLES, FOLD_LABELS = 8, 100  # with fewer of both, a pass costs far more than its share
FLOOR = 0.5  # of an example's importance, where the mean ‖u‖ counts 1
REPLAY_TOLERANCE = 0.1  # far above the rounding of bfloat16
DOUBT = 0.25  # counts as one more miss, since a few folds can agree by chance
PRIOR_SPREAD = 0.8  # of the bend's logarithm
BENDS, SHAPES = np.geomspace(1 / 32, 32, 301), np.linspace(0, 1, 21)


class Parabola(NamedTuple):
    """What F says of a step along −Ĝ: the `curvature` ĜᵀFĜ, and the best length."""

    curvature: float
    vertex: float


class ProbedSite(Protocol):
    @property
    def candidate(self) -> Candidate: ...
    @property
    def totals(self) -> list[Tensor]:
        """Σ g_i, for each zeroed weight."""


def apparent_bend(bend: np.ndarray, shape: np.ndarray, length: np.ndarray) -> np.ndarray:
    """The bend of the parabola through the loss at this `length`, in units of F's best one.

    At best the loss falls by 1 / `bend` times what F says. It is a parabola if `shape` is 1. If that is 0, it
    levels off and never rises again.
    """
    return 4 * bend / ((1 + shape) ** 2 + 2 * (1 - shape**2) * bend * length)


def likely_bend(seen: list[tuple[float, float]]) -> float:
    """The posterior's geometric mean, from each fold's length and apparent bend. In doubt, it is near 1."""
    if not seen:
        return 1.0
    lengths, measured = np.array(seen).T
    expected = apparent_bend(BENDS[:, None, None], SHAPES[:, None], lengths)
    misfit = (lengths * (measured - expected) ** 2).sum(-1) + lengths.mean() * DOUBT**2
    # Student's likelihood, which is what remains when the folds' spread is unknown too.
    log_posterior = -len(seen) / 2 * np.log(misfit) - np.log(BENDS[:, None]) ** 2 / (2 * PRIOR_SPREAD**2)
    posterior = np.exp(log_posterior - log_posterior.max()).sum(1)
    return float(np.exp(np.average(np.log(BENDS), weights=posterior)))


def weighted_sample(pulls: np.ndarray, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Up to `size` evenly spread rows, with weights under which their sum stands for the mean of all.

    `pulls` has each example's ‖u‖ at each site. One that the model is sure of hardly bends the loss, so those
    that pull hard are preferred.
    """
    importance = FLOOR + (pulls / pulls.mean(0).clip(min=np.finfo(float).tiny)).mean(1)
    chances = (size * importance / importance.sum()).clip(max=1)
    rows = np.flatnonzero(np.diff(np.floor(0.5 + chances.cumsum()), prepend=0))
    return rows, 1 / (chances[rows] * len(pulls))


@dataclass(frozen=True)
class Rehearsal:
    """The probe's pass over `count` examples with so many `labels`.

    Each example that was `kept` has its loss as its first note, and then its ‖u‖ at each site.
    """

    sites: Mapping[str, ProbedSite]
    kept: Kept
    count: int
    labels: int
    sweep: Sweep
    loss_fn: LossFn | None

    def bends(self, parabolas: dict[str, Parabola]) -> dict[str, float]:
        """The real curvature as a multiple of F's; nothing, if the examples cannot be scored apart."""
        notes = self.kept.notes
        usual = np.abs(notes[:, 0]).mean()
        pulls = notes[:, 1:][:, [site in parabolas for site in self.sites]]
        rows, weights = weighted_sample(pulls, BUDGET * self.count / (SWEEP_COST + len(parabolas)))
        least = min(FOLD_EXAMPLES, math.ceil(FOLD_LABELS * self.count / self.labels))
        if (folds := min(len(rows) // least, MAX_FOLDS)) < MIN_FOLDS:
            return {}
        seen: dict[str, list[tuple[float, float]]] = {site: [] for site in parabolas}
        # The user's code has run on whole batches, and may fail in any way on parts of them.
        with contextlib.suppress(Exception):
            for fold in np.array_split(np.arange(len(rows)), folds):
                batches, shares = self.kept.batches(rows[fold]), folds * weights[fold]
                before, sums = self._measure(list(parabolas), batches, shares)
                first = notes[rows[fold], 0]
                if np.abs(before - first).mean() > REPLAY_TOLERANCE * (np.abs(first).mean() + usual):
                    return {}  # a loss depends on the rest of its batch, or on chance
                for site, (curvature, vertex) in parabolas.items():
                    eta = vertex / likely_bend(seen[site])
                    after, slope = self._step(site, eta, sums.pop(site), batches)
                    above_tangent = shares @ (after - before) + eta * slope
                    seen[site].append((eta / vertex, above_tangent / (eta**2 * curvature / 2)))
            return {site: likely_bend(each) for site, each in seen.items()}
        return {}

    def _measure(
        self, sites: list[str], batches: list[Batch], shares: np.ndarray
    ) -> tuple[np.ndarray, dict[str, list[Tensor]]]:
        """The losses; and for each zeroed weight two sums of gradients, plain and times their `shares`."""
        sums = {site: [x.new_zeros(2, *x.shape) for x in self.sites[site].totals] for site in sites}
        losses, sizes = [], [batch.size for batch in batches]
        for batch, share in zip(batches, torch.from_numpy(shares).float().split(sizes), strict=True):
            losses.append(self.sweep.forward(batch, self.loss_fn).losses)
            for site, u in self.sweep.gradients(losses[-1].sum(), last=True).items():
                if site not in sums:
                    continue
                with torch.no_grad(), torch.autocast(u.device.type, enabled=False):
                    called = self.sweep.calls.pop(site)
                    factors = gradient_factors(self.sites[site].candidate, called, u, None, batch.size)
                    for (plain, weighted), (a, b, _) in zip(sums[site], factors, strict=True):
                        plain.addmm_(a.flatten(0, 1).T, b.flatten(0, 1))
                        weighted.addmm_((a * share.to(a)[:, None, None]).flatten(0, 1).T, b.flatten(0, 1))
        return torch.cat(losses).detach().cpu().double().numpy(), sums

    @torch.no_grad()
    def _step(
        self, site: str, eta: float, sums: list[Tensor], batches: list[Batch]
    ) -> tuple[np.ndarray, float]:
        """The fold's losses after a step of this length, and the rate at which they start to fall."""
        candidate, model = self.sites[site].candidate, self.sweep.model
        others = self.count - sum(batch.size for batch in batches)
        # Without the fold's own gradients, so that its examples are fresh to the step.
        direction = [
            (total - own) / others for total, (own, _) in zip(self.sites[site].totals, sums, strict=True)
        ]
        slope = sum((weighted * x).sum().item() for (_, weighted), x in zip(sums, direction, strict=True))
        set_weights(candidate, [-eta * x for x in direction])
        with tapped(model.get_submodule(site), candidate.follow):
            losses = [score(model, batch, call(model, batch), self.loss_fn).losses for batch in batches]
        return torch.cat(losses).cpu().double().numpy(), slope
