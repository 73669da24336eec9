"""Measuring a model, example by example."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from jumpboard.growth.temperature import best_temperature
from jumpboard.lab.examples import Examples
from jumpboard.lab.losses import LossFunction, cross_entropy, zero_one
from jumpboard.lab.workspace import ACTIVE, Workspace


@dataclass(frozen=True, eq=False)
class Evaluation:
    """A classifier's answers, in float64 on the CPU. `losses` and `errors` hold one value an example."""

    logits: Tensor
    labels: Tensor
    loss_fn: LossFunction = cross_entropy

    @property
    def losses(self) -> Tensor:
        return self.loss_fn(self.logits, self.labels)

    @property
    def errors(self) -> Tensor:
        return zero_one(self.logits, self.labels)

    @property
    def loss(self) -> float:
        return self.losses.mean().item()

    @property
    def error(self) -> float:
        return self.errors.mean().item()

    def at_temperature(self, temperature: float) -> "Evaluation":
        return Evaluation(self.logits / temperature, self.labels, self.loss_fn)

    def best_temperature(self) -> float:
        """T = argmin of the loss of logits / T. Fit it on held-out examples, never on the test set."""
        return best_temperature(lambda temperature: self.at_temperature(temperature).loss)


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters(), torch.empty(0)).device


def evaluate(
    model: nn.Module,
    examples: Examples,
    loss_fn: LossFunction = cross_entropy,
    *,
    batch_size: int = 250,
    workspace: Workspace | None = None,
) -> Evaluation:
    """Run a classifier in evaluation mode, on its own device. A workspace supplies the time limit."""
    logits = _over_batches(model, examples, lambda output, _: output, batch_size, workspace)
    return Evaluation(logits, examples.y.cpu(), loss_fn)


def example_losses(
    model: nn.Module,
    examples: Examples,
    loss_fn: LossFunction = cross_entropy,
    *,
    batch_size: int = 250,
    workspace: Workspace | None = None,
) -> Tensor:
    """One loss an example, for any model: it keeps no outputs, which for a language model would not fit."""
    return _over_batches(model, examples, loss_fn, batch_size, workspace)


@torch.no_grad()
def _over_batches(
    model: nn.Module,
    examples: Examples,
    keep: Callable[[Any, Tensor], Tensor],
    batch_size: int,
    workspace: Workspace | None,
) -> Tensor:
    if not len(examples):
        raise ValueError("There are no examples to evaluate on.")
    device, kept, workspace = device_of(model), [], workspace or ACTIVE.get()
    modes = {layer: layer.training for layer in model.modules()}
    try:
        model.eval()
        for x, y in examples.batches(batch_size):
            if workspace:
                workspace.check_time()
            kept.append(keep(model(x.to(device)), y.to(device)))
    finally:
        for layer, mode in modes.items():
            layer.training = mode
    return torch.cat(kept).cpu().double()
