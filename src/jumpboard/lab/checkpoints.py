"""Trained networks, cached outside git and shared by every chapter that asks for the same one."""

import copy
import hashlib
import time
from dataclasses import replace

from torch import nn

from jumpboard.lab.digests import code_digest
from jumpboard.lab.examples import Examples
from jumpboard.lab.locks import claimed
from jumpboard.lab.loop import Job
from jumpboard.lab.losses import LossFunction, cross_entropy
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resuming import Bookmarks
from jumpboard.lab.saving import load_tensors
from jumpboard.lab.trainer import run_job
from jumpboard.lab.tuning import default_tuning
from jumpboard.lab.workspace import current_workspace

REVISION = 2  # raise it when a change to the trainer or to a shared network would change trained weights


class Diverged(ValueError):
    """Training ended in a loss that is not finite. An experiment records that as its result."""


def trained(
    network: nn.Module,
    examples: Examples,
    recipe: Recipe,
    seed: int = 0,
    *,
    until: float = 1.0,
    loss_fn: LossFunction = cross_entropy,
    exact: bool = False,
) -> nn.Module:
    """A trained copy of `network` in evaluation mode, from the cache if this very training has been done.

    `until` is the share of the recipe's updates to take. A later call goes on from there, as it does after a
    stop, and ends with the same weights. On CUDA it computes in bfloat16 unless `exact` is set.
    """
    if not 0 < until <= 1:
        raise ValueError(f"until is a share of the training, above 0 and at most 1; got {until}.")
    workspace, job = current_workspace(), Job(network, examples, recipe, seed, loss_fn)
    tuning = default_tuning(workspace.device)
    tuning = replace(tuning, bfloat16=tuning.bfloat16 and not exact)
    folder = workspace.cache / "checkpoints" / _fingerprint(job, tuning.bfloat16)
    bookmarks = Bookmarks(folder, max(1, round(until * recipe.total_steps(len(examples)))), workspace)
    while True:
        if bookmarks.final.exists():
            if saved := load_tensors(bookmarks.final):
                model = copy.deepcopy(network)
                model.load_state_dict(saved["weights"])
                return model.to(workspace.device).eval()
            bookmarks.final.unlink(missing_ok=True)
        with claimed([bookmarks.final], lambda path: path.exists()) as mine:
            if mine and run_job(job, workspace, tuning, bookmarks=bookmarks).diverged:
                raise Diverged("The training diverged. Lower the learning rate, or set the recipe's `clip`.")
        if not bookmarks.final.exists():  # another process is training it, unless that process dies
            workspace.check_time()
            time.sleep(1)


def _fingerprint(job: Job, bfloat16: bool) -> str:
    """A hash of all that the weights depend on."""
    if not job.recipe.total_steps(len(job.examples)):
        raise ValueError("The recipe has no updates. Give it at least one step.")
    trainable = [parameter.requires_grad for parameter in job.model.parameters()]
    settings = REVISION, job.recipe, job.seed, trainable, bfloat16, job.examples.x.shape
    digest = hashlib.sha256(repr((settings, code_digest(job.model, job.loss_fn))).encode())
    for tensor in (*job.model.state_dict().values(), *job.examples.x.split(1024), job.examples.y):
        digest.update(tensor.detach().cpu().float().numpy().tobytes())
    return digest.hexdigest()[:16]
