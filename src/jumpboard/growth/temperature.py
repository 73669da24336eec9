"""Refit one temperature on a model's logits: the cheapest remedy that a new block has to beat."""

import functools
import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn import functional

from jumpboard.growth.plumbing.batches import Batch, read_pieces
from jumpboard.growth.plumbing.losses import LossFn, Scored, call, score
from jumpboard.growth.plumbing.modes import evaluation

LEAST, MOST = 0.01, 100.0
STORED_LOGITS = 2**24  # a language model's would not all fit, and one number needs few
STORED_LABELS = 2000  # but at least so many


class Refit(NamedTuple):
    """The mean loss before and after. Both are None if only a part of the examples was read."""

    temperature: float
    loss: float | None = None
    refitted_loss: float | None = None


def best_temperature(loss_at: Callable[[float], float]) -> float:
    """The T in [0.01, 100] at which `loss_at` is least, to a part in a hundred or better."""
    loss_at = functools.cache(loss_at)
    if not math.isfinite(usual := loss_at(1.0)):
        return 1.0

    def finite_loss(sharpness: float) -> float:  # cross-entropy is convex in 1/T
        inside = min(max(sharpness, LEAST), MOST)
        loss = loss_at(1 / inside)
        if not math.isfinite(loss):
            loss = usual + (1 + abs(usual)) * (1 + abs(math.log(inside)))
        return loss + abs(sharpness - inside)

    # Each value costs a pass over the logits, so the search starts where most models end.
    found = minimize_scalar(finite_loss, bracket=(1.0, 0.9), options={"xtol": 5e-3})
    return 1 / min(max(float(found.x), LEAST), MOST) if found.fun < usual else 1.0


def refit_temperature(model: nn.Module, batches: Iterable[Any], loss_fn: LossFn | None) -> Refit | None:
    """The temperature that suits `batches`, or None if the model's outputs are not logits."""
    stored, entries, labels = list[Scored](), 0, 0

    @functools.cache
    def total(temperature: float) -> float:
        losses = (
            each.changed(lambda x: x / temperature) if temperature != 1 else each.losses for each in stored
        )
        return sum(each.cpu().double().sum().item() for each in losses)

    with evaluation(model):
        for batch in read_pieces(batches, model):
            scored = score(model, batch, call(model, batch), loss_fn)
            if scored.output is None or (not stored and not _are_logits(scored, batch, loss_fn)):
                return None
            stored.append(scored)
            entries, labels = entries + scored.output.numel(), labels + int(scored.labels.sum())
            if entries > STORED_LOGITS and labels > STORED_LABELS:
                return Refit(best_temperature(total))
        temperature = best_temperature(total)
        count = sum(int(each.labels.count_nonzero()) for each in stored)
        return Refit(temperature, total(1.0) / count, total(temperature) / count)


def _are_logits(scored: Scored, batch: Batch, loss_fn: LossFn | None) -> bool:
    """A loss of logits ignores a shift of them all, or else is the logistic loss of each one."""
    logits, targets = scored.output, batch.targets
    if scored.classes is not None or isinstance(loss_fn, nn.BCEWithLogitsLoss):
        return True
    if (
        logits is None or 0 <= logits.min() <= logits.max() <= 1
    ):  # probabilities, whose loss may refuse others
        return False
    others = [scored.changed(lambda x: x + 1)]
    if isinstance(targets, Tensor) and targets.numel() == logits.numel():
        each = functional.binary_cross_entropy_with_logits(
            logits, targets.view_as(logits).to(logits), reduction="none"
        )
        others += [each.reshape(batch.size, -1).mean(1), each.reshape(batch.size, -1).sum(1)]
    return any(torch.allclose(scored.losses, other, 1e-3, 1e-5) for other in others)


def fold_temperature(
    model: nn.Module, temperature: float, batches: Iterable[Any], loss_fn: LossFn | None
) -> bool:
    """Divide the last layer's weights by `temperature`, if that does just the same as dividing the logits.

    A frozen or tied layer stays as it is, and the answer is then False.
    """
    batch, order = next(read_pieces(batches, model)), []
    owners = Counter(p for module in model.modules() for p in module.parameters(recurse=False))
    with evaluation(model):
        with ExitStack() as hooks:
            for module in model.modules():
                if not isinstance(module, torch.jit.ScriptModule):
                    hooks.enter_context(module.register_forward_hook(lambda layer, *_: order.append(layer)))
            wanted = score(model, batch, call(model, batch), loss_fn).changed(lambda x: x / temperature)
        layers = [layer for layer in order if not list(layer.children()) and list(layer.parameters())]
        for layer in layers[:-5:-1]:  # the very last may serve another output
            weights = list(layer.parameters())
            if any(owners[weight] > 1 or not weight.requires_grad for weight in weights):
                return False
            saved = [weight.clone() for weight in weights]
            _assign(weights, [weight / temperature for weight in weights])
            tolerance = max(1e-4, 4 * torch.finfo(weights[0].dtype).eps)
            losses = score(model, batch, call(model, batch), loss_fn, check=False).losses
            if torch.allclose(losses, wanted, tolerance, tolerance):
                return True
            _assign(weights, saved)
    return False


def _assign(weights: list[nn.Parameter], values: list[Tensor]) -> None:
    for weight, value in zip(weights, values, strict=True):
        weight.copy_(value)
    torch.clear_autocast_cache()
