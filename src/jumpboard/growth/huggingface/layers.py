"""Grow a Hugging Face transformer by one of its own layers, with the output projections at zero."""

from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from jumpboard.growth.blocks import Layout, stream_of
from jumpboard.growth.candidates import Factors, derived_seed
from jumpboard.growth.huggingface.config import NotNative
from jumpboard.growth.huggingface.inserting import Insertion, Insertions, is_linear
from jumpboard.growth.plumbing.batches import tensors_in
from jumpboard.growth.plumbing.losses import call
from jumpboard.growth.plumbing.modes import replaced_forward
from jumpboard.growth.plumbing.sweep import SiteCall
from jumpboard.growth.plumbing.tracing import Trace, Visit
from jumpboard.growth.silencing import is_norm, silence

Slot = int | str  # an argument's position or keyword


def _slots(args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[Slot, Any]:
    return {**dict(enumerate(args)), **kwargs}  # type: ignore[dict-item]


def _run(layer: nn.Module, slots: dict[Slot, Any]) -> Any:
    """Call a layer without its own hooks, and without the key-value cache, which is not its to fill."""
    slots = {slot: None if hasattr(value, "get_seq_length") else value for slot, value in slots.items()}
    args = [value for slot, value in slots.items() if isinstance(slot, int)]
    return layer.forward(*args, **{slot: value for slot, value in slots.items() if isinstance(slot, str)})


@dataclass(frozen=True)
class Wiring:
    """How a layer after `site` is called: as the site was, but with z and whatever else the site hands on."""

    site: nn.Module
    stream: Slot
    carried: dict[Slot, int]  # as T5's first layer hands its position bias to the rest

    def slots(self, z: Tensor, args: Any, kwargs: Any) -> dict[Slot, Any]:
        """The site runs again if it hands on more than z."""
        slots = _slots(args, kwargs)
        if self.carried:
            output = _run(self.site, slots)
            slots |= {slot: output[item] for slot, item in self.carried.items()}
        return slots | {self.stream: z.detach().clone()}


def _wiring(visit: Visit, following: list[Visit]) -> Wiring:
    own = _slots(visit.args, visit.kwargs)
    stream = next((slot for slot, value in own.items() if stream_of(value) is not None), None)
    if stream is None:
        raise NotNative("its layers take no hidden state")
    carried = {
        slot: item
        for later in following
        for slot, value in _slots(later.args, later.kwargs).items()
        for item, extra in enumerate(visit.extras, start=1)
        if isinstance(value, Tensor) and value is extra and own.get(slot) is not value
    }
    return Wiring(visit.module, stream, carried)


def _through_zeros(
    layer: nn.Module, linears: list[nn.Module], slots: dict[Slot, Any], gradients: list[Tensor]
) -> list[dict[nn.Module, tuple[Tensor, Tensor]]]:
    """Run `layer` with `linears` giving zero. For each u: their output gradients and inputs."""
    seen: dict[nn.Module, tuple[Tensor, Tensor]] = {}

    def zero(linear: Any, _: Any, x: Tensor) -> Tensor:
        width = getattr(linear, "nf", None) or len(linear.weight)
        seen[linear] = x.new_zeros(*x.shape[:-1], width, requires_grad=True), x.detach()
        return seen[linear][0].clone()

    with torch.enable_grad(), ExitStack() as stack:
        for linear in linears:
            stack.enter_context(replaced_forward(linear, partial(zero, linear)))
        output = stream_of(_run(layer, slots))
    if output is None or not output.requires_grad or output.shape != gradients[0].shape:
        raise NotNative("its layers have no output projection")
    leaves = [leaf for leaf, _ in seen.values()]
    found = [torch.autograd.grad(output, leaves, u, retain_graph=True, allow_unused=True) for u in gradients]
    return [
        {linear: (g, seen[linear][1]) for linear, g in zip(seen, grads, strict=True) if g is not None}
        for grads in found
    ]


@dataclass(frozen=True)
class NativeCandidate:
    """A fresh layer of the model's own class, whose `silent` layers make it the identity."""

    site: str
    layout: Layout
    insertion: Insertion
    silent: dict[nn.Module, float]
    wiring: Wiring
    why_generic: str = ""

    def factors(self, called: SiteCall, gradients: list[Tensor]) -> list[list[Factors]]:
        slots = self.wiring.slots(*called)
        found: list[list[Factors]] = []
        for reached in _through_zeros(self.insertion.layer, list(self.silent), slots, gradients):
            found.append([])
            for layer, rest in self.silent.items():
                a, b = (x.reshape(len(gradients[0]), -1, x.shape[-1]) for x in reached[layer])
                if is_linear(layer):
                    found[-1].append((a, b))
                else:  # a gain scales each channel of the normalised input
                    a = a * torch.func.functional_call(
                        layer, {"weight": b.new_full(b.shape[-1:], rest + 1)}, b
                    )
                if not is_linear(layer) or layer.bias is not None:
                    found[-1].append((a.sum(1, keepdim=True), a.new_ones(len(a), 1, 1)))
        return found

    def insert(self, model: nn.Module) -> None:
        self.insertion.carry_out(model)


def _silenced(layer: nn.Module, slots: dict[Slot, Any], z: Tensor) -> dict[nn.Module, float]:
    """Make `layer` the identity, in a way whose gradient `factors` can measure."""
    silent = silence(layer, layer.parameters(), lambda: [stream_of(_run(layer, slots))], [z])
    if not silent or not torch.equal(stream_of(_run(layer, slots)), z):
        raise NotNative("zero output projections do not make its layers the identity (post-norm, say)")
    if not all(is_linear(x) or (is_norm(x) and getattr(x, "bias", None) is None) for x in silent):
        raise NotNative("a branch of its layers does not end in a linear layer")
    if set(_through_zeros(layer, list(silent), slots, [z.cos()])[0]) != set(silent):
        raise NotNative("its layers do not call their output projections")
    return silent


class NativeLayers:
    """Makes native candidates for the items of one stack. Use it while `trace` is open."""

    def __init__(self, model: nn.Module, trace: Trace, owner: str, stack: str, seed: int) -> None:
        self.trace, self.stack, self.seed = trace, stack, seed
        self.insertions = Insertions(model, owner, stack)
        # A layer after the first renumbers all the others, so this one trial speaks for the whole stack.
        self.first = self._make(0)
        with self.first.insertion.rehearsed(model):
            output = call(model, trace.batch)
        before, after = (tensors_in(getattr(out, "logits", out))[0] for out in (trace.output, output))
        if not torch.equal(before, after):
            raise NotNative("renumbering its layers changes what it computes")

    def candidate(self, index: int) -> NativeCandidate:
        return self._make(index) if index else self.first

    def _make(self, index: int) -> NativeCandidate:
        site = f"{self.stack}.{index}"
        visit, layout = self.trace.visit(site), self.trace.layout(site)
        assert visit.z is not None
        if layout.batch_axis != 0:
            raise NotNative("its layers do not put the batch axis first")
        if not any(map(is_linear, visit.module.modules())):
            raise NotNative("a branch of its layers does not end in a linear layer")
        seed = derived_seed(self.seed, f"{site}/{self.insertions.stack.count}")
        insertion, z = self.insertions.after(index, visit.module, seed), visit.z.detach()
        wiring = _wiring(visit, self.trace.by_name.get(f"{self.stack}.{index + 1}", []))
        silent = _silenced(insertion.layer, wiring.slots(z, visit.args, visit.kwargs), z)
        return NativeCandidate(site, layout, insertion, silent, wiring)
