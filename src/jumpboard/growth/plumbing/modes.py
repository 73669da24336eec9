"""Borrow a user's model for a measurement, and hand it back as it was."""

import functools
import random
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


def unwrap(model: nn.Module) -> nn.Module:
    """The model inside any `torch.compile`, `DataParallel` or `DistributedDataParallel` wrappers."""
    if not isinstance(model, nn.Module):
        raise ValueError(f"model must be a torch.nn.Module, not a {type(model).__name__}.")
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return unwrap(model.module)
    inner = model._modules.get("_orig_mod")
    return model if inner is None else unwrap(inner)


@contextmanager
def private_randomness(models: Iterable[nn.Module] = (), seed: int | None = None) -> Iterator[None]:
    """Restore every global random state afterwards; and start each from `seed`, if there is one.

    Even a DataLoader that does not shuffle draws a number.
    """
    devices = {p.device for model in models for p in model.parameters() if p.device.type in ("cuda", "mps")}
    python_state, numpy_state, cpu_state = random.getstate(), np.random.get_state(), torch.get_rng_state()
    states = {device: torch.get_device_module(device).get_rng_state(device) for device in devices}
    try:
        if seed is not None:
            random.seed(seed)
            np.random.seed(seed % 2**32)
            torch.set_rng_state(torch.Generator().manual_seed(seed).get_state())
            for device in devices:
                state = torch.Generator(device).manual_seed(seed).get_state()
                torch.get_device_module(device).set_rng_state(state, device)
        yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
        torch.set_rng_state(cpu_state)
        for device, state in states.items():
            torch.get_device_module(device).set_rng_state(state, device)


@contextmanager
def replaced_forward(module: nn.Module, replacement: Callable[..., Any]) -> Iterator[None]:
    """Call `replacement(forward, *args, **kwargs)` in place of the module's `forward`.

    Unlike a hook, this also sees a parent's direct call of `child.forward(...)`, and acts where a block
    would.
    """
    own, forward = vars(module).get("forward"), module.forward
    vars(module)["forward"] = functools.update_wrapper(functools.partial(replacement, forward), forward)
    try:
        yield
    finally:
        del vars(module)["forward"]
        if own is not None:
            vars(module)["forward"] = own


class _NoFusedAttention(TorchFunctionMode):
    """Under any mode, in this thread alone, nn.Transformer leaves its fused path, which has no gradients."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return func(*args, **(kwargs or {}))


def _is_compiled(module: nn.Module) -> bool:
    """Whether it, its `forward`, or a function that this names has been through torch.compile."""
    forward = module.forward
    named = (
        [forward.__globals__.get(name) for name in forward.__code__.co_names]
        if hasattr(forward, "__code__")
        else []
    )
    functions = [
        forward,
        module._compiled_call_impl,
        *filter(callable, named),
        *filter(callable, vars(module).values()),
    ]
    return any("_torchdynamo_orig_callable" in getattr(function, "__dict__", ()) for function in functions)


@contextmanager
def evaluation(*models: nn.Module) -> Iterator[None]:
    """Evaluation mode, eager and without gradients. Modes and random states are restored afterwards."""
    modes = {module: module.training for model in models for module in model.modules()}
    with ExitStack() as stack:
        stack.enter_context(private_randomness(models))
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.no_grad())
        if any(_is_compiled(module) for module in modes if not isinstance(module, torch.jit.ScriptModule)):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        if any(isinstance(module, nn.MultiheadAttention) for module in modes):
            stack.enter_context(_NoFusedAttention())
        try:
            for model in models:
                model.eval()
            yield
        finally:
            for model in models:  # through train(), which some layers override to merge weights
                model.train(modes[model])
            for module, mode in modes.items():
                module.training = mode


def _kept_activations(holder: Any, depth: int = 3) -> Iterator[tuple[Any, Any, Tensor]]:
    """Each tensor with a graph in nested lists and dicts, with its container and its place there."""
    for place, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        if isinstance(value, Tensor) and not value.is_leaf:
            yield holder, place, value
        elif depth and isinstance(value, list | dict) and value:
            yield from _kept_activations(value, depth - 1)


@contextmanager
def differentiable(model: nn.Module, parameters: Iterable[nn.Parameter] = ()) -> Iterator[None]:
    """As `evaluation`, but with gradients for activations and for `parameters` alone."""
    flags = [(parameter, parameter.requires_grad) for parameter in model.parameters()]
    wanted, attributes = set(parameters), [vars(module) for module in model.modules()]
    earlier = {value for _, _, value in _kept_activations(attributes)}
    with evaluation(model), torch.enable_grad(), ExitStack() as stack:
        for layer in model.modules():
            if isinstance(layer, nn.RNNBase):  # cuDNN has no backward pass in evaluation mode
                stack.callback(setattr, layer, "dropout", layer.dropout)
                layer.training, layer.dropout = True, 0.0
        try:
            for parameter, _ in flags:
                parameter.requires_grad_(parameter in wanted)
            yield
        finally:
            for parameter, flag in flags:
                parameter.requires_grad_(flag)
            for holder, place, value in list(_kept_activations(attributes)):
                if value not in earlier:  # our graph must not stay alive on the user's model
                    holder[place] = value.detach()
