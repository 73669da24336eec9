"""Every site's scores, beside the gain that a block there delivers when it trains alone on fresh examples.

The old network is frozen, with its temperature refitted. All is done twice, and the two repeats share no
block, no training example and no test example: their agreement shows how much there is to predict.
"""

from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor, nn

from jumpboard.growth import added_blocks, grow, probe
from jumpboard.growth.blocks import BlockFactory
from jumpboard.lab.evaluation import evaluate
from jumpboard.lab.examples import Examples
from jumpboard.lab.loop import Job
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.trainer import train_many
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.checkpoints import trained
from jumpboard.runs.spec import Spec
from jumpboard.studies.standard import standard
from jumpboard.studies.sufficiency.depth import calibrated, in_time

REVISION = 3
REPEATS = 2


@dataclass(frozen=True)
class Protocol:
    """`old` trains the network, and `block` a new block. `scored` held-out examples give the scores."""

    old: Recipe
    block: Recipe
    scored: int


# The (depth, base width) cells, the number of seeds, a block's steps and batch size, and the images scored.
PLANS = {
    "full": ([(14, 8), (14, 16), (20, 8), (20, 16)], 2, 100, 128, 4000),
    "short": ([(8, 8)], 3, 30, 32, 1000),
    "toy": ([(8, 2)], 1, 2, 32, 64),
}


def runs(size: str) -> list[Spec]:
    cells, seeds, steps, batch, scored = PLANS[size]
    block = Recipe(steps=steps, batch_size=batch, optimiser="adam", learning_rate=0.003)
    specs = [
        standard("gains", REVISION, size, ResNet(*cell), seed) for seed in range(seeds) for cell in cells
    ]
    return [replace(spec, recipe=Protocol(spec.recipe, block, scored)) for spec in specs]


def checkpoints(spec: Spec) -> list[Spec]:
    return [replace(spec, recipe=spec.recipe.old)]


def measure(spec: Spec, workspace: Workspace) -> list[dict[str, Any]]:
    splits = spec.data.load(workspace)
    old = trained(checkpoints(spec)[0], workspace).model
    old = calibrated(old, splits.held_out[spec.recipe.scored :], workspace)
    return site_gains(spec, old, splits.held_out, splits.test, workspace)


def site_gains(
    spec: Spec,
    old: nn.Module,
    held_out: Examples,
    test: Examples,
    workspace: Workspace,
    sites: list[str] | None = None,
    block: BlockFactory | None = None,
) -> list[dict[str, Any]]:
    """One row a repeat and site, with `probe`'s scores and the `real_gain` of the block that it measured."""
    scored, fresh = held_out.split(spec.recipe.scored)
    rows = []
    for repeat in range(REPEATS):
        seed, share = REPEATS * spec.seed + repeat, slice(repeat, None, REPEATS)
        scores = probe(old, in_time(scored, 250, workspace), sites=sites, block=block, seed=seed).table
        grown = [grow(old, site, scored[:8].batches(), block=block, seed=seed) for site in scores.index]
        jobs = [Job(BlockAlone(model), fresh[share], spec.recipe.block, seed) for model in grown]
        models = [old, *(result.model for result in train_many(jobs, workspace))]
        before, *after = (evaluate(model, test[share], workspace=workspace).loss for model in models)
        rows += [
            {"depth": spec.model.depth, "width": spec.model.width, "repeat": repeat, "position": position}
            | scores.iloc[position][["raw_norm", "signal", "gain", "p_value"]].to_dict()
            | {"real_gain": before - loss}
            for position, loss in enumerate(after)
        ]
    return rows


class BlockAlone(nn.Module):
    """A grown model in which only the new block learns: even BatchNorm's statistics stay as they are."""

    def __init__(self, grown: nn.Module) -> None:
        super().__init__()
        self.grown = grown.requires_grad_(False)
        for block in added_blocks(grown).values():
            block.requires_grad_()

    def train(self, mode: bool = True) -> "BlockAlone":
        return super().train(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.grown(x)
