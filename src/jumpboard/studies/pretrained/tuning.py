"""Fine-tuning until it stops helping, and the further training that both arms of the trial get."""

import copy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from jumpboard.growth import added_blocks
from jumpboard.growth.plumbing.answers import answers_of
from jumpboard.growth.temperature import refit_temperature
from jumpboard.lab import augmentation
from jumpboard.lab.datasets import Splits
from jumpboard.lab.examples import Examples
from jumpboard.lab.loop import Job
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.saving import load_tensors, save_tensors
from jumpboard.lab.trainer import train_many
from jumpboard.lab.tuning import Tuning
from jumpboard.lab.workspace import Workspace

TOLERANCE = 0.001  # a round that removes a smaller share of the held-out loss has failed
RATE_CUT = 4
FAILURES = 3
MAX_ROUNDS = 20
ROUND_SEEDS = 1000  # above the trial's, so that its arms do not replay a round


@dataclass(frozen=True)
class Schedule:
    """Adam for so many `epochs` with the peak `rate`, and then in rounds of so many `steps`."""

    rate: float
    batch_size: int
    epochs: float
    steps: int
    augment: bool = False


def _losses(output: Any, targets: Tensor) -> Tensor:
    """The batch's mean loss over its labels, which is all that the trainer needs."""
    logits = getattr(output, "logits", output)
    return functional.cross_entropy(logits.flatten(0, -2), targets.flatten())


def one_round(
    model: nn.Module, examples: Examples, schedule: Schedule, rate: float, seed: int, workspace: Workspace
) -> nn.Module:
    """Train in place. The old parameters get the peak `rate`, and a new block gets the schedule's own."""
    new = {parameter for block in added_blocks(model).values() for parameter in block.parameters()}
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [{"params": [p for p in trained if (p in new) == is_new]} for is_new in (False, True)]
    optimiser = torch.optim.Adam(groups, fused=True)
    shares = Recipe(steps=schedule.steps, learning_rate=1).rates(len(examples)).tolist()
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(examples), generator=generator).split(schedule.batch_size)
    model.train()
    for share, rows in zip(shares, order, strict=False):
        workspace.check_time()
        for group, peak in zip(optimiser.param_groups, (rate, schedule.rate), strict=True):
            group["lr"] = share * peak
        x, y = examples.x[rows], examples.y[rows]
        if schedule.augment:
            x = augmentation.move(x, augmentation.draw_moves((len(x),), generator).to(x.device))
        _losses(model(x), y).backward()
        nn.utils.clip_grad_norm_(trained, 1.0)
        optimiser.step()
        optimiser.zero_grad()
    return model.eval()


def _main_training(
    checkpoint: nn.Module, examples: Examples, schedule: Schedule, workspace: Workspace
) -> nn.Module:
    recipe = Recipe(
        schedule.epochs,
        batch_size=schedule.batch_size,
        optimiser="adam",
        learning_rate=schedule.rate,
        augment=schedule.augment,
        clip=1.0,
    )
    # The plain path: the models choose their own precision, and were not written for CUDA graphs.
    job = Job(checkpoint, examples, recipe, ROUND_SEEDS, _losses)
    return train_many([job], replace(workspace, resumable=True), tuning=Tuning())[0].model


def next_rate(schedule: Schedule, rounds: list[dict[str, Any]]) -> float:
    return float(schedule.rate / RATE_CUT ** sum(row["failed"] for row in rounds))


def fine_tune(
    checkpoint: nn.Module, data: Splits, schedule: Schedule, workspace: Workspace, path: Path
) -> tuple[nn.Module, list[dict[str, Any]]]:
    """The best model, and a row for each round: 0 is the checkpoint, and 1 the main training.

    Every round starts from the best model so far, as judged by the held-out loss at its best temperature. A
    round that fails cuts the rate, and the third ends the fine-tuning. All is saved at `path` after each.
    """
    held_out = data.held_out.batches(schedule.batch_size)

    def judged(model: nn.Module) -> float:
        temperature = refit_temperature(model, held_out, None)
        return float(answers_of([model], held_out, None, [temperature]).losses.mean())

    best = copy.deepcopy(checkpoint)
    if saved := path.exists() and load_tensors(path):
        best.load_state_dict(saved["weights"])
        rows = saved["rows"]
    else:
        rows = [{"round": 0, "rate": schedule.rate, "loss": judged(best), "failed": False}]
    while sum(row["failed"] for row in rows) < FAILURES and len(rows) <= MAX_ROUNDS:
        rate, least = next_rate(schedule, rows), min(row["loss"] for row in rows)
        if len(rows) == 1:
            model = _main_training(best, data.train, schedule, workspace)
        else:
            seed = ROUND_SEEDS + len(rows)
            model = one_round(copy.deepcopy(best), data.train, schedule, rate, seed, workspace)
        loss = judged(model)
        rows.append(
            {"round": len(rows), "rate": rate, "loss": loss, "failed": loss > (1 - TOLERANCE) * least}
        )
        if loss < least:
            best.load_state_dict(model.state_dict())
        save_tensors(path, {"weights": best.state_dict(), "rows": rows})
    return best, rows
