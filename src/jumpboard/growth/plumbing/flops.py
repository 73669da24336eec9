"""The arithmetic that training spends, by PyTorch's own counter."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from jumpboard.growth.plumbing.batches import map_tensors, tensors_in
from jumpboard.growth.plumbing.copying import independent_copy
from jumpboard.growth.plumbing.modes import private_randomness
from jumpboard.growth.plumbing.predictions import candidates


def _attention(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(query[:-1]) * key[-2] * (query[-1] + value[-1])


FORMULAS = {  # which PyTorch lacks
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: lambda _, *x, **__: (
        2 * _attention(*x)
    ),
}


def training_flops(model: nn.Module, args: Any, kwargs: Any) -> int:
    """Of one forward and backward pass, on a copy. It is several times slower than training."""
    twin = independent_copy(model)
    args, kwargs = map_tensors(lambda x: x.detach().clone(), (args, kwargs))
    is_recurrent = any(isinstance(layer, nn.RNNBase) for layer in twin.modules())
    backends: list[Any] = [torch.backends.mkldnn, torch.backends.cudnn] if is_recurrent else []
    enabled = [backend.enabled for backend in backends]
    try:
        for backend in backends:  # the counter cannot see into their fused recurrent layers
            backend.enabled = False
        with (
            private_randomness([twin]),
            torch.inference_mode(False),
            torch.enable_grad(),
            FlopCounterMode(display=False, custom_mapping=FORMULAS) as counter,
        ):
            output = twin.forward(*args, **kwargs)
            if outputs := [x for x in candidates(output) or tensors_in(output) if x.requires_grad]:
                torch.stack([x.float().sum() for x in outputs]).sum().backward()
    finally:
        for backend, was in zip(backends, enabled, strict=True):
            backend.enabled = was
    return int(counter.get_total_flops())


class Meter:
    """Counts one architecture once for each shape of batch, and adds that up over the calls that train it."""

    def __init__(self) -> None:
        self._known: dict[Any, int] = {}
        self.flops = self.calls = 0

    def cost(self, model: nn.Module, args: Any, kwargs: Any) -> int:
        inputs = tensors_in((args, {name: x for name, x in kwargs.items() if name != "labels"}))
        key = tuple(x.shape for x in inputs), tuple((x.numel(), x.requires_grad) for x in model.parameters())
        if key not in self._known:
            self._known[key] = training_flops(model, args, kwargs)
        return self._known[key]

    def hook(self, before_call: Callable[[nn.Module], None]) -> Callable[..., None]:
        """A forward pre-hook that counts from zero. Calls without gradients are free."""
        self.flops = self.calls = 0

        @torch.compiler.disable
        def count(called: nn.Module, args: Any, kwargs: Any) -> None:
            if torch.is_grad_enabled():
                before_call(called)
                self.flops, self.calls = self.flops + self.cost(called, args, kwargs), self.calls + 1

        return count
