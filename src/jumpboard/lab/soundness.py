"""Try the trainer's tuned path against the plain one, before any run relies on it."""

import functools
import os

import torch

from jumpboard.lab.datasets import ImageData
from jumpboard.lab.loop import Job
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.trainer import run_job
from jumpboard.lab.tuning import Tuning, default_tuning
from jumpboard.lab.workspace import Workspace

TOLERANCE = 0.1  # nats, between the losses of bfloat16 and float32 over two dozen updates


def tuned_path_fault(device: torch.device) -> str:
    """How the tuned path departs from the plain one on this device; empty if it does not."""
    workspace = Workspace(device)
    recipe = Recipe(epochs=3, batch_size=32, learning_rate=0.05, weight_decay=5e-4, augment=True)
    job = Job(ResNet(8, 8).build(10), ImageData("toy10", train=256).load(workspace).train, recipe)
    plain = run_job(job, workspace, Tuning())
    try:
        tuned = run_job(job, workspace, default_tuning(device))
    except RuntimeError as error:
        return f"it fails with {error}"
    if tuned.diverged:
        return "it diverges"
    gap = (plain.losses - tuned.losses).abs().mean().item()
    return f"its losses differ by {gap:.2g} nats" if gap > TOLERANCE else ""


@functools.cache
def check_tuned_path(device: torch.device) -> None:
    """Once a process. If the two disagree, the process takes the plain path from then on."""
    if default_tuning(device) == Tuning():
        return
    if fault := tuned_path_fault(device):
        os.environ["JUMPBOARD_TUNING"] = "plain"
        print(f"The trainer's tuned path is unsound here: {fault}. The runs take the plain, slower one.")
    else:
        print("The trainer's tuned path agrees with the plain one.")
