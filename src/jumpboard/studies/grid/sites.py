"""Is a converged network deep enough? The measurements of the study `sufficiency`, on MNIST-1D.

"fading" probes each depth as trained and after a temperature refit. "contest" sets each site's scores beside
the gain of a block trained there. "scratch" compares growth with training from scratch at equal compute.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd

from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet1d import window_block
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.spec import Spec
from jumpboard.runs.store import Record
from jumpboard.studies import sufficiency
from jumpboard.studies.grid.networks import DEPTH_LINE, SEEDS, cell_spec, network
from jumpboard.studies.sufficiency.depth import calibrated, diagnose
from jumpboard.studies.sufficiency.gains import Protocol, site_gains
from jumpboard.studies.sufficiency.scratch import Deepening, arms

REVISION, SCRATCH_REVISION = 2, 1
BLOCK = partial(window_block, hidden=32)
PROBED = 10_000  # at most so many held-out examples
# The depths that hold the contest, a block's steps, the examples scored, and each (shallow, deep) pair.
PLANS = {"full": ((4, 8), 200, 20_000, ((2, 8),)), "toy": ((2,), 3, 200, ((1, 2),))}


def runs(size: str) -> list[Spec]:
    if size not in PLANS:
        return []
    contested, steps, scored, pairs = PLANS[size]
    block = Recipe(steps=steps, batch_size=100, optimiser="adam", learning_rate=0.01)
    specs: list[Spec] = []
    for seed in SEEDS[size]:
        line = {cell.depth: cell_spec("fading", REVISION, size, cell, seed) for cell in DEPTH_LINE[size]}
        specs += line.values()
        for spec in (line[depth] for depth in contested):
            specs.append(replace(spec, kind="contest", recipe=Protocol(spec.recipe, block, scored)))
        for shallow, deep in pairs:
            recipe = Deepening(line[deep].recipe, shallow)
            specs.append(replace(line[deep], kind="scratch", revision=SCRATCH_REVISION, recipe=recipe))
    return specs


def measure(spec: Spec, workspace: Workspace) -> dict[str, Any]:
    return {"rows": {"fading": _fading, "contest": _contest, "scratch": _scratch}[spec.kind](spec, workspace)}


def table(records: Sequence[Record]) -> pd.DataFrame:
    return sufficiency.table(records)


def _sites(spec: Spec) -> list[str]:
    return ["stem", *(f"blocks.{index}" for index in range(spec.model.depth))]


def _fading(spec: Spec, workspace: Workspace) -> list[dict[str, Any]]:
    model, splits = network(spec, workspace)
    starts = {"as trained": model, "calibrated": calibrated(model, splits.validation, workspace)}
    options = {"sites": _sites(spec), "block": BLOCK, "seed": spec.seed}
    return [
        {"depth": spec.model.depth, "width": spec.model.width, "start": name}
        | diagnose(start, splits.held_out[:PROBED], 250, workspace, **options)
        for name, start in starts.items()
    ]


def _contest(spec: Spec, workspace: Workspace) -> list[dict[str, Any]]:
    model, splits = network(replace(spec, recipe=spec.recipe.old), workspace)
    old = calibrated(model, splits.validation, workspace)
    return site_gains(spec, old, splits.held_out, splits.test, workspace, _sites(spec), BLOCK)


def _scratch(spec: Spec, workspace: Workspace) -> list[dict[str, Any]]:
    splits = spec.data.load(workspace)
    return arms(spec, splits.train, splits.validation, splits.test, workspace)
