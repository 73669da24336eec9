"""One trainer for the CPU, CUDA and Apple GPUs."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import torch
from torch import nn

from jumpboard.lab.evaluation import device_of
from jumpboard.lab.examples import Examples
from jumpboard.lab.graphs import recorded_update
from jumpboard.lab.loop import Job, Loop, Training
from jumpboard.lab.losses import LossFunction, cross_entropy
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resuming import Bookmarks
from jumpboard.lab.seeding import seeded
from jumpboard.lab.tuning import Tuning, default_tuning
from jumpboard.lab.workspace import ACTIVE, OutOfTime, Workspace

EpochHook = Callable[[nn.Module, int], object]


def train(
    model: nn.Module,
    examples: Examples,
    recipe: Recipe,
    *,
    seed: int = 0,
    loss_fn: LossFunction = cross_entropy,
    workspace: Workspace | None = None,
    after_epoch: EpochHook | None = None,
) -> Training:
    """Train a copy of `model`: those of its parameters that require a gradient.

    It never rounds to bfloat16, in which a new block's first updates would vanish. In an experiment, or with
    a `workspace`, it trains on that device and stops at that deadline. Otherwise it takes the plain path
    where the model is. `after_epoch(model, epochs_done)` sees the copy in evaluation mode.
    """
    workspace = workspace or ACTIVE.get()
    tuning = replace(default_tuning(workspace.device), bfloat16=False) if workspace else Tuning()
    job = Job(model, examples, recipe, seed, loss_fn)
    return run_job(job, workspace or Workspace(device_of(model)), tuning, after_epoch=after_epoch)


def run_job(
    job: Job,
    workspace: Workspace,
    tuning: Tuning,
    *,
    after_epoch: EpochHook | None = None,
    bookmarks: Bookmarks | None = None,
) -> Training:
    """Launch the updates. The host waits for the device only at the end of an epoch."""
    workspace.check_time()
    with _ready(job, workspace.device, tuning) as (loop, update), ExitStack() as stack:
        if bookmarks:
            bookmarks.restore(loop)
        start, stop = int(loop.step), bookmarks.stop if bookmarks else loop.total_steps
        bar = stack.enter_context(workspace.bar("training", start, stop, delay=5))
        for step in range(start, stop):
            epoch, within = divmod(step, loop.steps_an_epoch)
            if not within:
                loop.plan_epoch()
            update()
            bar.update()
            if within + 1 == loop.steps_an_epoch or step + 1 == stop:
                if not loop.losses[step - within : step + 1].isfinite().all():
                    break
                if after_epoch:
                    after_epoch(loop.model.eval(), epoch + 1)
                    loop.set_training_mode()
                if bookmarks and step + 1 < stop and bookmarks.is_due:
                    bookmarks.save(loop, bookmarks.latest)
            if step + 1 < stop and workspace.is_out_of_time:
                if bookmarks:
                    bookmarks.save(loop, bookmarks.latest)
                raise OutOfTime
        result = loop.result()
        if bookmarks and not result.diverged:
            bookmarks.finish(loop)
    return result


@contextmanager
def _ready(job: Job, device: torch.device, tuning: Tuning) -> Iterator[tuple[Loop, Callable[[], None]]]:
    """A loop and its update. However the block ends, the device has finished with them."""
    with seeded(job.seed, device), torch.enable_grad(), ExitStack() as stack:
        loop = Loop(job, device, bfloat16=tuning.bfloat16)
        if tuning.compile:
            torch.compiler.reset()  # or it would give up after eight architectures
            loop.batch_loss = torch.compile(loop.batch_loss, dynamic=False)
        if not (device.type == "cuda" and tuning.graph and loop.total_steps):
            yield loop, loop.update
            return
        stack.enter_context(torch.cuda.device(device))
        stack.callback(torch.cuda.synchronize, device)
        stack.callback(setattr, torch.backends.cudnn, "benchmark", torch.backends.cudnn.benchmark)
        torch.backends.cudnn.benchmark = True
        stream = torch.cuda.Stream(device)  # the default stream cannot record a graph
        stream.wait_stream(torch.cuda.current_stream(device))
        stack.enter_context(torch.cuda.stream(stream))
        yield loop, recorded_update(loop, stream)
