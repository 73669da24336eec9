"""Measure the first-order value of one more block, at every site, in one pass over the data."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from jumpboard.growth import inference
from jumpboard.growth.blocks import BlockFactory
from jumpboard.growth.candidates import Candidate, by_position, derived_seed, gradient_factors
from jumpboard.growth.choice import candidate_for
from jumpboard.growth.curvature import OutputNoise
from jumpboard.growth.moments import GROUPS, NOISE_GROUPS, GradientSums
from jumpboard.growth.plumbing.batches import read_pieces
from jumpboard.growth.plumbing.losses import LossFn, at_least_float32, require_labels, require_loss_fn
from jumpboard.growth.plumbing.modes import differentiable, unwrap
from jumpboard.growth.plumbing.repeats import Repeats
from jumpboard.growth.plumbing.sites import default_sites, left_out, named_sites
from jumpboard.growth.plumbing.sweep import SiteCall, sweeping
from jumpboard.growth.plumbing.tracing import traced
from jumpboard.growth.report import Report

MIN_EXAMPLES = 8  # with fewer, sign flips can hardly reach the 5% level


class _Dealer:
    """Deals examples to groups by their running index alone, so that batch sizes do not matter.

    Draws are independent: dealing in turn would balance sorted classes, and noise would pass for signal.
    """

    def __init__(self, seed: int) -> None:
        self.generator = np.random.default_rng(derived_seed(seed, "groups"))
        self.sizes = np.zeros(GROUPS, dtype=int)

    def deal(self, labelled: np.ndarray) -> Tensor:
        """Each example's group and noise group. One without labels has no gradient, and may go anywhere."""
        index = self.sizes.sum() + np.arange(labelled.sum())
        groups = np.where(
            index < MIN_EXAMPLES, index, (self.generator.random(len(index)) * GROUPS).astype(int)
        )
        self.sizes += np.bincount(groups, minlength=GROUPS)
        dealt = np.zeros((len(labelled), 2), dtype=np.int64)
        dealt[labelled] = np.stack([groups, index % NOISE_GROUPS], axis=1)
        return torch.from_numpy(dealt)


class _SiteSums:
    """Everything that the table needs from one site."""

    def __init__(self, candidate: Candidate, seed: int) -> None:
        self.candidate = candidate
        self.generator = torch.Generator().manual_seed(derived_seed(seed, "sketch"))
        self.parameters: list[GradientSums] = []
        self.controls: Any = 0  # Σ‖u‖, then Σ‖s‖² and Σs for the gradient s of a bias

    def add(self, called: SiteCall, u: Tensor, noise: Tensor | None, groups: Tensor) -> None:
        with torch.no_grad(), torch.autocast(u.device.type, enabled=False):
            for index, (a, b, a_noise) in enumerate(
                gradient_factors(self.candidate, called, u, noise, len(groups))
            ):
                if index == len(self.parameters):
                    self.parameters.append(GradientSums(a, b, self.generator))
                self.parameters[index].add(a, b, a_noise, groups.to(a.device))
            u = at_least_float32(
                by_position(u.movedim(self.candidate.layout.channel_axis, -1), self.candidate.layout)
            )
            shift, norms = u.sum(1), torch.linalg.vector_norm(u, dim=(1, 2))
            self.controls += torch.cat([torch.stack([norms.sum(), shift.square().sum()]), shift.sum(0)])

    def summary(
        self, sizes: np.ndarray, dispersion: float
    ) -> tuple[dict[str, float], np.ndarray, np.ndarray]:
        """The site's row with ĜᵀFĜ, and the Gram matrices of its group sums: measured, and under the null."""
        site, count = self.candidate.site, int(sizes.sum())
        if not self.parameters:
            raise ValueError(f"The loss does not depend on site {site!r}. Name others with sites=[...].")
        squared_total = sum(sums.squared_total() for sums in self.parameters)
        signal = inference.unbiased_signal(
            squared_total, sum(s.squares.item() for s in self.parameters), count
        )
        if not np.isfinite(signal):
            raise ValueError(
                f"The gradient at site {site!r} is NaN or infinite although the loss is finite. Look for "
                "a root or a logarithm at zero; in float16, try bfloat16 or float32."
            )
        parts = zip(*(sums.grams() for sums in self.parameters), strict=True)
        gram, noise_gram, along = (torch.stack(part).sum(0).numpy() for part in parts)
        low, high = inference.interval(signal, inference.estimate_noise(gram, sizes))
        controls = self.controls.cpu().double().numpy()
        row = {
            "signal": signal,
            "low": low,
            "high": high,
            "bias_signal": inference.unbiased_signal(controls[2:] @ controls[2:], controls[1], count),
            "plug_in": squared_total / count**2,
            "raw_norm": controls[0] / count,
            "curvature": along @ along / (count * (count - 1) ** 2),
        }
        return row, gram, dispersion * noise_gram


def probe(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    loss_fn: LossFn | None = None,
    sites: Iterable[str] | None = None,
    block: BlockFactory | None = None,
    seed: int = 0,
) -> Report:
    """signal = mean of g_iᵀ g_j over i ≠ j, an unbiased estimate of ‖G‖² at each site.

    g_i is the gradient of example i's loss in the parameters of the block that `grow` would insert with the
    same `block` and `seed`, and G its mean. Use examples that the model was not trained on: at least 8, and
    preferably hundreds. One that comes again counts once. By default the `sites` are the model's repeated
    blocks, and the loss is cross-entropy.
    """
    model = unwrap(model)
    require_loss_fn(loss_fn)
    names = None if sites is None else named_sites(model, sites)
    measure, repeats = partial(_measure, model, batches, loss_fn, names, block, seed), Repeats()
    report = measure(repeats)
    if repeats.by_chance:
        if isinstance(batches, Iterator):
            raise ValueError(
                "The same inputs recur with different targets, so every draw must count, and that takes a "
                "second reading. A generator can be read only once: pass a list or a DataLoader."
            )
        report = measure(None)
    if report is None:
        raise ValueError(
            f"Too few examples: probe needs at least {MIN_EXAMPLES} different ones. Hundreds are better."
        )
    return report


def _measure(
    model: nn.Module,
    batches: Iterable[Any],
    loss_fn: LossFn | None,
    names: list[str] | None,
    block: BlockFactory | None,
    seed: int,
    repeats: Repeats | None,
) -> Report | None:
    dealer, noise, total_loss = _Dealer(seed), OutputNoise(derived_seed(seed, "curvature")), 0.0
    with differentiable(model):
        stream = read_pieces(batches, model)
        first = next(stream)
        with traced(model, first) as trace:
            chosen = names or default_sites(model, trace)
            skipped = {} if names else left_out(model, trace, chosen)
            sums = {name: _SiteSums(candidate_for(model, trace, name, block, seed), seed) for name in chosen}
        with sweeping(model, chosen, trace.reentrant) as sweep:
            for batch in itertools.chain([first], stream):
                if repeats and not (new := repeats.is_new(batch)).all():
                    if not new.any():
                        continue
                    batch = replace(batch, counted=new)
                scored = sweep.forward(batch, loss_fn)
                groups = dealer.deal((scored.labels > 0).cpu().numpy())
                total_loss += scored.losses.sum().item()
                v = noise.draw(scored, batch.targets)
                noises = {} if v is None or scored.output is None else sweep.gradients(scored.output, v)
                del v
                for site, u in sweep.gradients(scored.losses.sum(), last=True).items():
                    sums[site].add(sweep.calls.pop(site), u, noises.pop(site, None), groups)
            count = int(dealer.sizes.sum())
            require_labels(count)
            if count < MIN_EXAMPLES:
                return None
            table = _table(sums, dealer.sizes, noise.dispersion, seed)
            if noise.is_curvature:
                most = total_loss / count if noise.is_cross_entropy else np.inf
                _add_gains(table, most)
    del table["curvature"]
    reasons = {name: why for name, site in sums.items() if (why := site.candidate.why_generic)}
    return Report(table, count, total_loss / count, reasons, repeats.count if repeats else 0, skipped)


def _add_gains(table: pd.DataFrame, most: float) -> None:
    """The fall from zero to the vertex of a parabola with curvature ĜᵀFĜ, but no more than `most`."""

    def fall(slope: pd.Series, curvature: pd.Series) -> pd.Series:
        return (slope**2 / (2 * curvature)).where((slope > 0) & (curvature > 0), 0.0).clip(upper=most)

    table.insert(4, "gain", fall(table["signal"], table["curvature"]))
    table.insert(5, "gain_high", fall(table["high"], table["curvature"] * table["high"] / table["plug_in"]))


def _table(sums: dict[str, _SiteSums], sizes: np.ndarray, dispersion: float, seed: int) -> pd.DataFrame:
    rows, grams, null_grams = zip(*(site.summary(sizes, dispersion) for site in sums.values()), strict=True)
    table = pd.DataFrame(rows, index=pd.Index(list(sums), name="site"))
    flips = np.random.default_rng(derived_seed(seed, "flips"))
    p_values = inference.family_p_values(grams, flips), inference.fisher_p_values(grams, null_grams, flips)
    table.insert(3, "p_value", np.maximum(*p_values))
    return table
