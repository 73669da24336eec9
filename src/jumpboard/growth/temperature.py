"""Refit one temperature on a model's logits: the cheapest remedy that a new block has to beat."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from scipy.optimize import minimize_scalar
from torch import Tensor, nn
from torch.nn import functional

from jumpboard.growth.plumbing.batches import Batch, read_pieces
from jumpboard.growth.plumbing.losses import LossFn, Scored, call, score
from jumpboard.growth.plumbing.modes import evaluation

RANGE = (0.01, 100.0)
STORED_LOGITS = 2**24  # a language model's would not all fit, and one number needs few
STORED_LABELS = 2000  # but at least so many


def best_temperature(loss_at: Callable[[float], float]) -> float:
    """The T in [0.01, 100] at which `loss_at` is least, to a part in a thousand or better."""
    if not math.isfinite(usual := loss_at(1.0)):
        return 1.0

    def finite_loss(log_temperature: float) -> float:
        loss = loss_at(math.exp(log_temperature))
        return loss if math.isfinite(loss) else usual + (1 + abs(usual)) * (1 + abs(log_temperature))

    bounds = [math.log(end) for end in RANGE]
    found = minimize_scalar(finite_loss, bounds=bounds, method="bounded", options={"xatol": 1e-3})
    return math.exp(found.x) if found.fun < usual else 1.0


def refit_temperature(model: nn.Module, batches: Iterable[Any], loss_fn: LossFn | None) -> float | None:
    """The temperature that suits `batches`, or None if the model's outputs are not logits."""
    stored, entries, labels = list[Scored](), 0, 0
    with evaluation(model):
        for batch in read_pieces(batches, model):
            scored = score(model, batch, call(model, batch), loss_fn)
            if scored.output is None or (not stored and not _are_logits(scored, batch, loss_fn)):
                return None
            stored.append(scored)
            entries, labels = entries + scored.output.numel(), labels + int(scored.labels.sum())
            if entries > STORED_LOGITS and labels > STORED_LABELS:
                break
        return best_temperature(lambda t: sum(each.changed(lambda x: x / t).sum().item() for each in stored))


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
