"""Tell a model that predicts each position from earlier ones, where a block must not look at neighbours."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from jumpboard.growth.plumbing.tracing import Trace, backpropagate, noise_like


def is_causal(trace: Trace, axes: int) -> bool:
    """Whether the middle of an output map with so many `axes` is blind to its own place, or one side."""
    key = "causal", axes
    if key not in trace.memo:
        trace.memo[key] = any(map(_is_one_sided, _fields_of_view(trace, axes)))
    return bool(trace.memo[key])


def masks_channels(trace: Trace) -> bool:
    """Whether outputs see more and more of the input's channels at their own place, but never all.

    So do MADE and a PixelCNN over colours, in which any block that mixes channels would leak.
    """
    if "masks" not in trace.memo:
        x = next((x for x in trace.visits[0].args[:1] if isinstance(x, Tensor) and x.requires_grad), None)
        seen = [] if x is None or x.ndim < 2 or x.shape[1] < 3 else list(_channels_seen(trace, x))
        trace.memo["masks"] = x is not None and len(set(seen)) > 2 and max(seen) < x.shape[1]
    return bool(trace.memo["masks"])


def _channels_seen(trace: Trace, x: Tensor) -> Iterator[int]:
    output, places = trace.predictions[0], x.shape[2:]
    if output.shape[output.ndim - len(places) :] != places or output.numel() % x.numel():
        return
    count = output.numel() // x[:, 0].numel()
    middle: Any = tuple(side // 2 for side in places)
    for channel in sorted({*range(min(count, 3)), count // 3, count // 2, count - 1}):
        weights = torch.zeros_like(output).reshape(len(x), count, *places)
        weights[:, channel, *middle] = 1
        for gradient in _gradients(trace, output, weights.view(output.shape), x):
            yield int(gradient[:, :, *middle].any(0).sum())


def _gradients(trace: Trace, output: Tensor, weights: Tensor, x: Tensor) -> list[Tensor]:
    found: list[Tensor] = []
    with x.register_hook(found.append):
        backpropagate([output], [weights], trace.handle, trace.reentrant, retain=True)
    return found


def _fields_of_view(trace: Trace, axes: int) -> list[Tensor]:
    """For each output that is a map: which positions of the first map in the model its middle depends on."""
    tensors = [x for visit in trace.visits for x in (*visit.args[:1], visit.z) if isinstance(x, Tensor)]
    maps = [x for x in tensors if x.ndim == axes + 2 and x.requires_grad]
    fields = []
    for output in trace.predictions if maps else []:
        layouts = [
            (at, of)
            for at in (2, 1)
            for of in (2, 1)
            if output.shape[of : of + axes] == maps[0].shape[at : at + axes]
        ]
        if not layouts or output.ndim <= axes:
            continue
        at, of = layouts[0]
        middle: Any = (*[slice(None)] * of, *(side // 2 for side in output.shape[of : of + axes]))
        weights = torch.zeros_like(output)
        weights[middle] = noise_like(weights[middle])
        found = _gradients(trace, output, weights, maps[0])
        fields += [(gradient != 0).any(0).any(0 if at == 2 else -1).cpu() for gradient in found]
    return fields


def _is_one_sided(field: Tensor) -> bool:
    middle = torch.zeros_like(field)
    middle[tuple(side // 2 for side in field.shape)] = True
    for seen, here in (field, middle), (field.t(), middle.t()):  # by rows, and by columns
        order, at = seen.flatten(), int(here.flatten().nonzero())
        if (
            order.any()
            and 0 < at < len(order) - 1
            and (not order[at] or order[:at].any() != order[at + 1 :].any())
        ):
            return True
    return False
