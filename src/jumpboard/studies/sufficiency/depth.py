"""The largest raw norm and signal of CIFAR ResNets, against their depth."""

import copy
import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from jumpboard.growth import probe
from jumpboard.lab.evaluation import evaluate
from jumpboard.lab.examples import Examples
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.workspace import Workspace
from jumpboard.runs.checkpoints import trained
from jumpboard.runs.spec import Spec
from jumpboard.studies.standard import standard

REVISION = 3
PROBED = 5000  # at most so many held-out images
# The (depth, base width) cells, and the number of seeds.
PLANS = {
    "full": (list(itertools.product((8, 14, 20, 32, 56), (8, 16, 32))), 2),
    "short": ([(8, 8), (20, 8)], 3),
    "toy": ([(8, 2), (14, 2)], 1),
}


def runs(size: str) -> list[Spec]:
    cells, seeds = PLANS[size]
    return [standard("depth", REVISION, size, ResNet(*cell), seed) for seed in range(seeds) for cell in cells]


def checkpoints(spec: Spec) -> list[Spec]:
    return [spec]


def measure(spec: Spec, workspace: Workspace) -> list[dict[str, Any]]:
    splits, model = spec.data.load(workspace), trained(spec, workspace).model
    facts = diagnose(model, splits.held_out[:PROBED], 250, workspace, seed=spec.seed)
    return [{"family": "ResNet", "depth": spec.model.depth, "width": spec.model.width, **facts}]


def diagnose(
    model: nn.Module, held_out: Examples, batch: int, workspace: Workspace, **options: Any
) -> dict[str, Any]:
    """The largest scores over the sites, whether any is significant, and the loss. `probe` gets `options`."""
    report = probe(model, in_time(held_out, batch, workspace), **options)
    largest = {score: float(report.table[score].max()) for score in ("raw_norm", "signal", "gain")}
    return largest | {
        "raw_norm_at": int(report.table["raw_norm"].argmax()),
        "found": report.best is not None,
        "held_out_loss": report.loss,
    }


def in_time(examples: Examples, batch: int, workspace: Workspace) -> Iterator[tuple[Tensor, Tensor]]:
    for pair in examples.batches(batch):
        workspace.check_time()
        yield pair


def calibrated(model: Any, examples: Examples, workspace: Workspace) -> nn.Module:
    """A copy whose linear `head` is divided by the temperature that suits `examples`."""
    temperature = evaluate(model, examples, workspace=workspace).best_temperature()
    model = copy.deepcopy(model)
    with torch.no_grad():
        for parameter in model.head.parameters():
            parameter /= temperature
    return model
