"""Watch one small forward pass, to learn what each module hands on and along which axes."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from jumpboard.growth.blocks import Layout, RunBlock, stream_of, with_stream
from jumpboard.growth.huggingface.calling import shortened
from jumpboard.growth.plumbing.batches import Batch, map_tensors, tensors_in
from jumpboard.growth.plumbing.losses import call
from jumpboard.growth.plumbing.modes import differentiable, replaced_forward

CONVOLUTIONS = nn.modules.conv._ConvNd
CHANNELS_FIRST = (CONVOLUTIONS, nn.modules.batchnorm._NormBase, nn.GroupNorm)


class SiteError(ValueError):
    """No block can follow this module."""


@dataclass
class Visit:
    """One call of a module. `z` is what it handed on."""

    name: str
    module: nn.Module
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    z: Tensor | None
    extras: tuple[Any, ...] = ()  # the rest of a tuple that starts with z
    reached: bool = False  # by a gradient from the model's output
    batch_axis: int | None = None
    is_settled: bool = False  # later backward passes have other purposes


@dataclass
class Trace:
    """The calls of a forward pass on `batch`, in the order in which they ended."""

    batch: Batch
    handle: Tensor  # a zero that is added to every output, so that its gradient passes through them all
    output: Any = None
    visits: list[Visit] = field(default_factory=list)
    by_name: dict[str, list[Visit]] = field(default_factory=dict)
    memo: dict[Any, Any] = field(default_factory=dict)  # work that several sites share
    reentrant: bool = False  # whether the model uses reentrant checkpointing
    can_cut: bool = False  # whether `Batch.take` cuts the model's batches between examples

    @property
    def predictions(self) -> list[Tensor]:
        return [x for x in tensors_in(getattr(self.output, "logits", self.output)) if x.requires_grad]

    def visit(self, site: str) -> Visit:
        visits = self.by_name.get(site, [])
        if not visits:
            raise SiteError(
                f"Site {site!r} is never called in a forward pass, so nothing can follow it. "
                "Name a module that runs once; for a ModuleList, one of its items."
            )
        if len(visits) > 1:
            raise SiteError(
                f"Site {site!r} is called more than once ({len(visits)} times) in a forward pass, so a block "
                "after it would be shared between the calls. Name a module that runs once."
            )
        return visits[0]

    def layout(self, site: str) -> Layout:
        """The axes of a site's output. Raises SiteError where they cannot be told."""
        visit = self.visit(site)
        z = visit.z
        if z is None or z.ndim < 2:
            raise SiteError(
                f"Site {site!r} does not return a float tensor with a batch and a feature axis, alone or "
                "first in a tuple. Name a module that does."
            )
        if not visit.reached:
            raise SiteError(
                f"No gradient reaches site {site!r}: its output is unused, detached, or made under no_grad() "
                "inside the model. Name a later module."
            )
        if (batch_axis := visit.batch_axis) is None:
            raise SiteError(
                f"Cannot find the batch axis at site {site!r}: no axis of its output {tuple(z.shape)} holds "
                f"the {self.batch.size} examples apart. Put the batch axis first in inputs and targets, and "
                "name a site after which examples are not merged or mixed (as by batch statistics)."
            )
        axis = self._channel_axis(visit, z, [a for a in range(z.ndim) if a != batch_axis])
        return Layout(z.shape[axis], z.ndim, -1 if axis == z.ndim - 1 else axis, batch_axis)

    def _channel_axis(self, visit: Visit, z: Tensor, axes: list[int]) -> int:
        """The axis that carries the features of the last layer to shape this output."""
        if len(axes) == 1:
            return axes[0]
        end = next(i for i, other in enumerate(self.visits) if other is visit)
        for layer in reversed(self.visits[: end + 1]):
            if layer.z is None or (own := _feature_axis(layer.module, layer.z)) is None:
                continue
            fits = [axis for axis in axes if z.shape[axis] == layer.z.shape[own]]
            if len(fits) > 1:
                fits = [axis for axis in fits if _carries(z, axis, layer.z, own)]
            elif not fits and own in axes and _without(z.shape, own) == _without(layer.z.shape, own):
                fits = [own]  # features were concatenated or gated
            if len(fits) == 1:
                return fits[0]
        widths = {width for parameter in visit.module.parameters() for width in parameter.shape}
        fits = [axis for axis in axes if z.shape[axis] in widths]
        if len(fits) == 1:
            return fits[0]
        raise SiteError(
            f"Cannot tell which axis holds the features at site {visit.name!r}, whose output has shape "
            f"{tuple(z.shape)}. Name a site that ends in a linear, convolution or normalisation layer."
        )


def _without(shape: torch.Size, axis: int) -> tuple[int, ...]:
    return (*shape[:axis], *shape[axis + 1 :])


def _feature_axis(layer: nn.Module, output: Tensor) -> int | None:
    if isinstance(layer, CHANNELS_FIRST):
        return 1
    if isinstance(layer, nn.MultiheadAttention | nn.RNNBase):
        return output.ndim - 1
    weight = getattr(layer, "weight", None)
    if not isinstance(weight, Tensor) or output.ndim < 2:
        return None
    if weight.ndim == 2 and output.shape[-1] in weight.shape:
        return output.ndim - 1
    axes = (
        [axis for axis in range(1, output.ndim) if output.shape[axis] == len(weight)]
        if weight.ndim == 1
        else []
    )
    return axes[0] if len(axes) == 1 else None


def noise_like(x: Tensor) -> Tensor:
    return torch.randn(x.shape, generator=torch.Generator().manual_seed(0), device="cpu").to(x)


def _carries(z: Tensor, axis: int, source: Tensor, source_axis: int) -> bool:
    """Whether the even slices of `z` along `axis` come from the even slices of `source`."""
    if source is z:
        return axis == source_axis
    weights = noise_like(z)
    weights.movedim(axis, 0)[1::2] = 0
    try:
        (grad,) = torch.autograd.grad(z, source, weights, retain_graph=True, allow_unused=True)
    except RuntimeError:  # a reentrant checkpoint lies between them
        return False
    if grad is None:
        return False
    energy = grad.movedim(source_axis, 0).cpu().double().square()
    return bool(energy[1::2].sum() < 0.25 * energy[::2].sum())


@contextmanager
def tapped(module: nn.Module, listener: Callable[[Any, Any, Any], Any]) -> Iterator[None]:
    """Pass the module's output through `listener(output, args, kwargs)`, where a new block would stand."""
    if isinstance(module, torch.jit.ScriptModule):
        yield
    elif any(isinstance(hook, RunBlock) for hook in module._forward_hooks.values()):
        with module.register_forward_hook(lambda _, a, k, output: listener(output, a, k), with_kwargs=True):
            yield
    else:
        with replaced_forward(module, lambda forward, /, *a, **k: listener(forward(*a, **k), a, k)):
            yield


def tied_to(handle: Tensor, batch: Batch) -> Batch:
    """The batch, with the zero `handle` added to its float inputs, so that they ask for a gradient."""
    args, kwargs = map_tensors(
        lambda x: x + handle if x.is_floating_point() else x, (batch.args, batch.kwargs)
    )
    return replace(batch, args=args, kwargs=kwargs)


def backpropagate(
    outputs: list[Tensor], weights: list[Any], handle: Tensor, reentrant: bool, retain: bool
) -> None:
    """Go backward for the sake of hooks. A reentrant checkpoint cannot be told which gradients to find."""
    torch.autograd.backward(outputs, weights, retain_graph=retain, inputs=None if reentrant else [handle])


def _has_reentrant_checkpoint(outputs: list[Tensor]) -> bool:
    seen, waiting = set(), [x.grad_fn for x in outputs]
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return any(node.name() == "CheckpointFunctionBackward" for node in seen)


def _with_graph(forward: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A module's own graph shows its axes, so make one even where a checkpoint has turned gradients off."""
    if torch.is_grad_enabled():
        return forward(*args, **kwargs)
    with torch.enable_grad():
        output = forward(*args, **kwargs)
    return output if (z := stream_of(output)) is None else with_stream(output, z.detach())


def _watch(model: nn.Module, batch: Batch, stack: ExitStack) -> Trace:
    trace = Trace(batch, torch.zeros((), requires_grad=True))

    def record(name: str, module: nn.Module, output: Any, args: Any, kwargs: Any) -> Any:
        z = stream_of(output)
        if z is not None:
            z = z + trace.handle.to(z.device)  # a node of its own, even where the module returns its input
            output = with_stream(output, z.clone())  # the next layer may work in place
        if trace.output is None:  # later calls are a checkpoint's replays
            extras = tuple(output[1:]) if isinstance(output, tuple | list) else ()
            trace.visits.append(Visit(name, module, args, kwargs, z, extras))
            trace.by_name.setdefault(name, []).append(trace.visits[-1])
        if z is not None and z.requires_grad and name in trace.by_name:
            z.register_hook(partial(_find_batch_axis, weakref.ref(trace.by_name[name][-1]), batch.size))
        return output

    for name, module in model.named_modules():
        if name and not isinstance(module, torch.jit.ScriptModule):
            stack.enter_context(tapped(module, partial(record, name, module)))
            stack.enter_context(replaced_forward(module, _with_graph))
    trace.output = call(model, tied_to(trace.handle, batch))
    return trace


def _example_outputs(trace: Trace, batch_first: bool) -> list[Tensor]:
    """The part of each output tensor that belongs to the middle example."""
    size = trace.batch.size
    return [
        x.select(x.shape.index(size), size // 2)
        for x in trace.predictions
        if size in (x.shape[:1] if batch_first else x.shape)
    ]


def _find_batch_axis(reference: weakref.ref[Visit], size: int, grad: Tensor) -> None:
    """It is the axis along which the middle example's output depends on its own slice alone."""
    if (visit := reference()) is None or visit.reached or visit.is_settled:
        return
    visit.reached = True
    for axis in range(grad.ndim):
        if grad.shape[axis] == size:
            reach = grad.movedim(axis, 0).reshape(size, -1).abs().float().sum(1)
            if not reach.sum() - reach[size // 2] > 1e-3 * reach[size // 2]:
                visit.batch_axis = axis
                return


@contextmanager
def traced(model: nn.Module, batch: Batch) -> Iterator[Trace]:
    """Trace three examples of `batch`, or all if it cannot be cut. Use the trace within the context."""
    if isinstance(model, torch.jit.ScriptModule):
        raise ValueError("A TorchScript model takes no hooks and no new block. Pass the original nn.Module.")
    three = batch.take([row % batch.size for row in range(3)])
    with differentiable(model), ExitStack() as stack:
        for sample in (shortened(model, three), three, batch):
            stack.close()
            try:
                trace = _watch(model, sample, stack)
            except (ValueError, AssertionError):
                if sample is batch:
                    raise
                continue  # this model's batches cannot be cut so
            # A cut along the first axis was a cut between examples only if the output shows it too.
            if outputs := _example_outputs(trace, batch_first=sample is not batch):
                break
        else:
            raise ValueError(
                f"The model returns no differentiable tensor with an axis for the {batch.size} examples. "
                "It must have submodules, and return its predictions: not a loss, and not under no_grad()."
            )
        trace.reentrant, trace.can_cut = _has_reentrant_checkpoint(outputs), sample is not batch
        backpropagate(outputs, list(map(noise_like, outputs)), trace.handle, trace.reentrant, retain=True)
        for visit in trace.visits:
            visit.is_settled = True
        try:
            yield trace
        finally:  # free the graph now, and not at some later garbage collection
            trace.visits, trace.by_name, trace.memo, trace.output = [], {}, {}, ()
