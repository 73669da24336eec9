"""Make a block the identity by setting as few of its weights to zero as will do."""

import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn


def is_norm(module: nn.Module) -> bool:
    weight = getattr(module, "weight", None)
    return (
        isinstance(weight, Tensor)
        and weight.ndim == 1
        and any("Norm" in c.__name__ for c in type(module).mro())
    )


@torch.no_grad()
def silence(
    block: nn.Module, own: Iterable[nn.Parameter], run: Callable[[], list[Tensor]], wanted: list[Tensor]
) -> dict[nn.Module, float]:
    """Silence the last layer of each branch, among `own` weights, so that `run()` gives `wanted`.

    Everything is silenced first, and then given back in the order of the forward pass, unless that changes
    the result. Where a branch ends in a normalisation, its gain stays silent and not the layer before it,
    whose first tiny step the normalisation would blow up to full size.

    Returns the silent layers, each with the value of its weight; none, if no weights make the block idle.
    """
    inputs: dict[nn.Module, Any] = {}

    def note(module: nn.Module, args: Any) -> None:
        inputs.setdefault(module, args)

    with ExitStack() as hooks:
        for module in block.modules():
            hooks.enter_context(module.register_forward_pre_hook(note))
        run()
    names, mine = {module: name for name, module in block.named_modules()}, set(own)
    weights = {
        weight: (module, weight.clone())
        for module in dict.fromkeys([*inputs, *names])
        for name, weight in module.named_parameters(recurse=False)
        if weight in mine and (weight.ndim > 1 or name.endswith("bias") or is_norm(module))
    }
    rests = {weight: _rest(module, weight, inputs.get(module)) for weight, (module, _) in weights.items()}

    def outputs() -> list[Tensor]:
        torch.clear_autocast_cache()
        return run()

    idle, silent = outputs(), dict[nn.Module, float]()
    if not are_close(wanted, idle):
        return {}
    for weight, (module, value) in weights.items():
        # An expert that these examples never reach is treated as its fellows were.
        if module in inputs or _role(names[module]) not in {_role(names[other]) for other in silent}:
            weight.copy_(value)
            if module not in silent and all(
                torch.equal(*map(Tensor.nan_to_num, x)) for x in zip(idle, outputs(), strict=True)
            ):
                continue
        weight.fill_(rests[weight])
        silent.setdefault(module, rests[weight])
    torch.clear_autocast_cache()
    return silent


def _role(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _rest(module: nn.Module, weight: Tensor, args: Any) -> float:
    """Set `weight` to the value that silences it. Gemma's normalisations multiply by 1 + weight."""
    weight.zero_()
    if is_norm(module) and getattr(module, "bias", None) is None and args and module(*args).any():
        weight.fill_(-1)
        return -1.0
    return 0.0


def are_close(before: list[Tensor], after: list[Tensor]) -> bool:
    """Equal but for rounding, which another memory layout may change."""

    def agree(was: Tensor, now: Tensor) -> bool:
        tolerance = torch.finfo(was.dtype).eps ** 0.5 * was.nan_to_num(0, 0, 0).abs().max().item()
        return was.shape == now.shape and torch.allclose(was, now, 0, tolerance, equal_nan=True)

    return len(before) == len(after) and all(map(agree, before, after))
