"""Training a model that is on trial: the user's own `fit` or a short default, and whether it did anything."""

import itertools
import math
import random
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from jumpboard.growth.plumbing.batches import pieces, read_batches
from jumpboard.growth.plumbing.copying import independent_copy
from jumpboard.growth.plumbing.losses import LossFn, NonFiniteLossError, call, mean_loss, score
from jumpboard.growth.plumbing.modes import private_randomness, unwrap

Fit = Callable[[nn.Module, Any, int], nn.Module | None]
STEPS = 300
PILOT_STEPS = 100
RATES = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1)
HALF = (torch.float16, torch.bfloat16)


def require_fit(fit: Any) -> None:
    if not callable(fit) or isinstance(fit, nn.Module):
        raise ValueError(f"fit must be a function that trains a model, not a {type(fit).__name__}.")


def require_trainable(model: nn.Module, name: str = "The model") -> None:
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ValueError(
            f"{name} is frozen, so it cannot train, and anything that can would seem better. Call "
            "requires_grad_() on the layers that may learn."
        )


def fitted(
    model: nn.Module,
    fit: Callable[[nn.Module], nn.Module | None],
    seed: int | None = None,
    watch: Callable[..., None] | None = None,
) -> nn.Module:
    """`fit` may train in place, or return another model, so it gets a copy.

    With a `seed`, the global generators start from it, so that two arms get the same shuffles and dropout.
    `watch(model, args, kwargs)` sees every call.
    """
    start = independent_copy(model)
    for layer in _frozen_statistics(start):
        layer.register_forward_pre_hook(_keep_statistics)
    if watch:
        start.register_forward_pre_hook(watch, with_kwargs=True)
    with private_randomness([model], seed), torch.inference_mode(False), torch.enable_grad():
        result = fit(start)
    if result is not None and not isinstance(result, nn.Module):
        raise ValueError(f"fit must return the trained model or None, not a {type(result).__name__}.")
    trained = start if result is None else unwrap(result)
    for layer in trained.modules():
        for key in [
            key for key, hook in layer._forward_pre_hooks.items() if hook in (_keep_statistics, watch)
        ]:
            del layer._forward_pre_hooks[key]
            layer._forward_pre_hooks_with_kwargs.pop(key, None)
    trained.zero_grad()
    return trained


def _frozen_statistics(module: nn.Module, is_frozen: bool = False) -> Iterator[nn.Module]:
    """A layer with no weights of its own is frozen if the module around it is."""
    flags = [parameter.requires_grad for parameter in module.parameters()]
    is_frozen = not any(flags) if flags else is_frozen
    if is_frozen and getattr(module, "track_running_stats", False):
        yield module
    for child in module.children():
        yield from _frozen_statistics(child, is_frozen)


def _keep_statistics(layer: nn.Module, _: Any) -> None:
    """Even after `model.train()`; but not once `fit` has thawed the layer."""
    if not any(parameter.requires_grad for parameter in layer.parameters()):
        layer.training = False


def idleness(start: nn.Module, trained: nn.Module, within: str = "") -> str:
    """How training failed to move the weights whose names begin with `within`; empty if it moved them."""
    after, shares, is_half = dict(trained.named_parameters()), dict[bool, list[float]](), False
    for name, was in start.named_parameters():
        if name.startswith(within):
            if name not in after or after[name].shape != was.shape:
                return ""
            share = (after[name].detach().to(was) != was).float().mean().item()
            if was.requires_grad or share:
                shares.setdefault(was.ndim > 1, []).append(share)
                is_half = is_half or after[name].dtype in HALF
    if not any(map(any, shares.values())):
        return "changed no weight"
    if is_half and statistics.median(shares.get(True) or shares[False]) < 0.5:
        return "lost most updates to rounding in half precision (train in float32, or under autocast)"
    return ""


def epochs(batches: Iterable[Any], seed: int) -> Iterator[Any]:
    """Without end. A list may be sorted by class, so it is shuffled; a loader shuffles for itself."""
    order = random.Random(seed)
    while True:
        count = 0
        for batch in order.sample(batches, len(batches)) if isinstance(batches, Sequence) else batches:
            count += 1
            yield batch
        if not count:
            raise ValueError("train gave no batch on a second reading. Pass a list or a DataLoader.")


class DefaultFit:
    """Adam in float32 or better. If the training does harm on `held_out`, the model stays as it was."""

    def __init__(
        self,
        model: nn.Module,
        train: Iterable[Any],
        held_out: Iterable[Any],
        loss_fn: LossFn | None,
        steps: int = 0,
    ) -> None:
        """Short pilots with `model` choose the rate. They go on outwards while the best is at an edge."""
        self.held_out, self.loss_fn, self.steps = held_out, loss_fn, steps or STEPS
        length, losses, untried = max(1, steps // 3) if steps else PILOT_STEPS, dict[int, float](), {2, 3, 4}
        while untried:
            for at in sorted(untried):
                pilot = fitted(model, lambda start, at=at: self._train(start, train, RATES[at], length, 0), 0)  # type: ignore[misc]
                losses[at] = self._loss(pilot)
            best = min(sorted(losses), key=losses.__getitem__)
            untried = {best - 1, best + 1}.intersection(range(len(RATES))).difference(losses)
        self.rate = RATES[best]

    def __call__(self, model: nn.Module, batches: Iterable[Any], seed: int) -> nn.Module:
        trained = self._train(independent_copy(model), batches, self.rate, self.steps, seed)
        return trained if self._loss(trained) < self._loss(model) else model

    def _loss(self, model: nn.Module) -> float:
        try:
            return mean_loss(model, self.held_out, self.loss_fn)
        except NonFiniteLossError:  # at this rate it diverges, so another is chosen
            return math.inf

    def _train(
        self, model: nn.Module, batches: Iterable[Any], rate: float, steps: int, seed: int
    ) -> nn.Module:
        modes = {layer: layer.training for layer in model.modules()}
        halves = {x: x.dtype for x in (*model.parameters(), *model.buffers()) if x.dtype in HALF}
        for tensor in halves:
            tensor.data = tensor.data.float()
        optimiser = torch.optim.Adam(
            [x for x in model.train().parameters() if x.requires_grad], rate, foreach=True
        )
        for step, batch in enumerate(read_batches(itertools.islice(epochs(batches, seed), steps), model)):
            done = (step + 0.5) / steps
            optimiser.param_groups[0]["lr"] = rate * min(done / 0.1, (1 - done) / 0.9)
            for piece in pieces(batch, model):
                losses = score(model, piece, call(model, piece), self.loss_fn, check=False).losses
                (losses.sum() / batch.size).backward()
            optimiser.step()
            optimiser.zero_grad()
        for tensor, dtype in halves.items():
            tensor.data = tensor.data.to(dtype)
        for layer, mode in modes.items():
            layer.training = mode
        return model
