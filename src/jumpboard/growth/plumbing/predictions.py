"""The one place that decides which part of a model's output is its prediction."""

import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

NAMES = ("logits", "out")  # as Hugging Face and torchvision's segmenters call it


def _items(output: Any) -> list[tuple[Any, Any]]:
    if isinstance(output, Mapping):
        return list(output.items())
    if isinstance(output, tuple | list):
        return list(zip(getattr(output, "_fields", range(len(output))), output, strict=True))
    return list(vars(output).items()) if any(hasattr(output, name) for name in NAMES) else []


def candidates(output: Any) -> list[Tensor]:
    """The tensor that is named as the prediction; failing that, every float tensor with an axis."""
    if isinstance(output, Tensor):
        return [output] if output.ndim and output.is_floating_point() else []
    items = _items(output)
    named = [item for name, item in items if name in NAMES and isinstance(item, Tensor)]
    return named[:1] or list(dict.fromkeys(x for _, item in items for x in candidates(item)))


def prediction_in(output: Any, suits: Callable[[Tensor], bool]) -> Tensor | None:
    """The only candidate, or the only one of several that `suits` the loss; else None."""
    found = candidates(output)
    found = [x for x in found if suits(x)] if len(found) > 1 else found
    return found[0] if len(found) == 1 else None


def with_prediction(output: Any, old: Tensor, new: Tensor) -> Any:
    """A copy of `output`, of the same types, that has `new` in the place of `old`."""
    if output is old:
        return new
    changed = {name: with_prediction(item, old, new) for name, item in _items(output)}
    if all(changed[name] is item for name, item in _items(output)):
        return output
    if isinstance(output, tuple | list):
        return (
            type(output)(*changed.values()) if hasattr(output, "_fields") else type(output)(changed.values())
        )
    output = copy.copy(output)
    for name, item in changed.items():
        (output if isinstance(output, Mapping) else vars(output))[name] = item  # type: ignore[index]
    return output


def refuse_probabilities(logits: Tensor, class_axis: int | None) -> None:
    """Logits hardly ever add up to one in every row, or fill the range from 0 to 1 and stay inside it."""
    x = logits.detach()
    least, most = (float(end) for end in x.aminmax())
    if not 0 <= least < most <= 1:
        return
    tolerance = (
        max(1e-5, 2 * torch.finfo(x.dtype).eps) if x.numel() >= 8 else 3e-7
    )  # a few may do so by chance
    adds_up = class_axis is not None and bool(((x.float().sum(class_axis) - 1).abs() < tolerance).all())
    fills = least < 0.05 and most > 0.95 and int(((x > 0) & (x < 1)).sum()) >= 32
    if adds_up or fills:
        raise ValueError(
            "The model's outputs are probabilities, and this loss takes logits. Leave out the last softmax "
            "or sigmoid, or pass a loss for them, such as loss_fn=lambda p, y: "
            'torch.nn.functional.nll_loss(p.log(), y, reduction="none").'
        )
