"""A copy of a user's model that shares nothing with it."""

import copy
import types
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class _DetachActivations(TorchFunctionMode):
    """deepcopy refuses a tensor with a graph, and hooks keep such tensors in all sorts of places."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.__deepcopy__ and not args[0].is_leaf:
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def independent_copy(model: nn.Module, shared: Iterable[Any] = ()) -> nn.Module:
    """But for the `shared` modules and weights."""
    copies: dict[int, Any] = {id(part): part for part in shared}
    with torch.inference_mode(False), _DetachActivations():
        try:
            twin = copy.deepcopy(model, copies)
        except (TypeError, RuntimeError) as error:
            raise ValueError(
                f"The model cannot be copied ({error}). Remove that attribute, or grow with inplace=True."
            ) from error
    for module in twin.modules():
        for name, value in vars(module).items():
            if isinstance(value, types.FunctionType | types.MethodType):
                vars(module)[name] = _rebound(value, copies)
    return twin


def _rebound(value: Any, copies: dict[int, Any], depth: int = 8) -> Any:
    """deepcopy shares functions, so a `forward` patched by a closure would go on calling the original."""
    if isinstance(value, types.MethodType):
        return types.MethodType(*(_rebound(part, copies, depth) for part in (value.__func__, value.__self__)))
    if not isinstance(value, types.FunctionType) or not depth:
        return copies.get(id(value), value) if isinstance(value, nn.Module | Tensor) else value
    held = [*(value.__defaults__ or ()), *(cell.cell_contents for cell in value.__closure__ or ())]
    moved = [_rebound(item, copies, depth - 1) for item in held]
    if all(new is old for new, old in zip(moved, held, strict=True)):
        return value
    count = len(value.__defaults__ or ())
    cells = tuple(map(types.CellType, moved[count:]))
    twin = types.FunctionType(value.__code__, value.__globals__, value.__name__, tuple(moved[:count]), cells)
    twin.__kwdefaults__, twin.__dict__ = value.__kwdefaults__, dict(vars(value))
    return twin
