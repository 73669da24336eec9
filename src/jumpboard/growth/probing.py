"""Measure the first-order value of one more block, at every site, in one pass over the data."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from torch import nn

from jumpboard.growth import inference
from jumpboard.growth.blocks import BlockFactory
from jumpboard.growth.candidates import derived_seed
from jumpboard.growth.choice import candidate_for
from jumpboard.growth.curvature import OutputNoise
from jumpboard.growth.dependence import MIN_GROUPS, SAY_SO, Reading, require_fixed_order
from jumpboard.growth.moments import NOISE_GROUPS
from jumpboard.growth.plumbing.batches import read_pieces
from jumpboard.growth.plumbing.losses import LossFn, require_labels, require_loss_fn
from jumpboard.growth.plumbing.modes import differentiable, unwrap
from jumpboard.growth.plumbing.sites import default_sites, left_out, named_sites
from jumpboard.growth.plumbing.sweep import sweeping
from jumpboard.growth.plumbing.tracing import traced
from jumpboard.growth.report import Report
from jumpboard.growth.site_sums import NARROWEST, SiteSums

SKETCHED_NUMBERS = 2**26  # over all sites and examples


def probe(
    model: nn.Module,
    batches: Iterable[Any],
    *,
    loss_fn: LossFn | None = None,
    sites: Iterable[str] | None = None,
    block: BlockFactory | None = None,
    seed: int = 0,
    groups: Any = None,
) -> Report:
    """signal = mean of g_iᵀ g_j over independent pairs, an unbiased estimate of ‖G‖² at each site.

    g_i is the gradient of example i's loss in the parameters of the block that `grow` would insert with the
    same `block` and `seed`, and G its mean. Use examples that the model was not trained on: at least 8, and
    preferably hundreds. Copies, and neighbours that share their luck, are one piece of evidence; so are
    examples with one label in `groups`, if that is given. By default the `sites` are the model's repeated
    blocks, and the loss is cross-entropy.
    """
    model = unwrap(model)
    require_loss_fn(loss_fn)
    require_fixed_order(batches, groups)
    names = None if sites is None else named_sites(model, sites)
    reading, noise, total_loss, count = Reading(groups), OutputNoise(derived_seed(seed, "curvature")), 0.0, 0
    with differentiable(model):
        stream = read_pieces(batches, model)
        first = next(stream)
        with traced(model, first) as trace:
            chosen = names or default_sites(model, trace)
            skipped, room = {} if names else left_out(model, trace, chosen), SKETCHED_NUMBERS // len(chosen)
            sums = {
                name: SiteSums(candidate_for(model, trace, name, block, seed), seed, room) for name in chosen
            }
        with sweeping(model, chosen, trace.reentrant) as sweep:
            for batch in itertools.chain([first], stream):
                scored = sweep.forward(batch, loss_fn)
                labelled = (scored.labels > 0).cpu()
                reading.add(batch, labelled.numpy())
                # By the running index alone, so that batch sizes do not matter.
                noise_groups = (count + labelled.cumsum(0) - 1) % NOISE_GROUPS
                total_loss, count = total_loss + scored.losses.sum().item(), count + int(labelled.sum())
                v = noise.draw(scored, batch.targets)
                noises = {} if v is None or scored.output is None else sweep.gradients(scored.output, v)
                del v
                gradients = sweep.gradients(scored.losses.sum(), last=True)
                for site, each in sums.items():
                    if (u := gradients.pop(site, None)) is None:
                        each.add_unreached(int(labelled.sum()))
                    else:
                        each.add(sweep.calls.pop(site), u, noises.pop(site, None), noise_groups, labelled)
    require_labels(count)
    joined = reading.groups(np.hstack([_unit(each.rows(NARROWEST)) for each in sums.values()]))
    if (independent := int(joined.max()) + 1) < MIN_GROUPS:
        why = f" These {count:,} are copies of {independent}, or lie in as many groups. {SAY_SO}"
        raise ValueError(
            f"Too few examples: probe needs at least {MIN_GROUPS} independent ones, and hundreds are better."
            + why * (independent < count)
        )
    table = _table(sums, joined, noise.dispersion, seed)
    if noise.is_curvature:
        _add_gains(table, total_loss / count if noise.is_cross_entropy else np.inf)
    del table["curvature"]
    reasons = {name: why for name, site in sums.items() if (why := site.candidate.why_generic)}
    return Report(table, count, total_loss / count, reasons, reading.repeats, skipped, independent)


def _unit(rows: np.ndarray) -> np.ndarray:
    return (rows / (np.linalg.norm(rows) or 1)).astype(np.float32)


def _table(sums: dict[str, SiteSums], groups: np.ndarray, dispersion: float, seed: int) -> pd.DataFrame:
    hands = inference.deal(int(groups.max()) + 1, np.random.default_rng(derived_seed(seed, "groups")))[groups]
    rows, grams, null_grams = zip(
        *(site.summary(groups, hands, dispersion) for site in sums.values()), strict=True
    )
    table = pd.DataFrame(rows, index=pd.Index(list(sums), name="site"))
    flips = np.random.default_rng(derived_seed(seed, "flips"))
    p_values = inference.family_p_values(grams, flips), inference.fisher_p_values(grams, null_grams, flips)
    table.insert(3, "p_value", np.maximum(*p_values))
    return table


def _add_gains(table: pd.DataFrame, most: float) -> None:
    """The fall from zero to the vertex of a parabola with curvature ĜᵀFĜ, but no more than `most`."""

    def fall(slope: pd.Series, curvature: pd.Series) -> pd.Series:
        return (slope**2 / (2 * curvature)).where((slope > 0) & (curvature > 0), 0.0).clip(upper=most)

    table.insert(4, "gain", fall(table["signal"], table["curvature"]))
    table.insert(5, "gain_high", fall(table["high"], table["curvature"] * table["high"] / table["plug_in"]))
