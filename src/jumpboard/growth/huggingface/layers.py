"""Grow a Hugging Face transformer by one of its own layers, with the output projections at zero."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from jumpboard.growth.blocks import ADDED_MARK, Layout, stream_of, with_stream
from jumpboard.growth.candidates import Factors, derived_seed
from jumpboard.growth.huggingface.config import Edit, NotNative, Stack, own_configs
from jumpboard.growth.plumbing.batches import tensors_in
from jumpboard.growth.plumbing.losses import call
from jumpboard.growth.plumbing.modes import replaced_forward, seeded
from jumpboard.growth.plumbing.sweep import SiteCall
from jumpboard.growth.plumbing.tracing import Trace, Visit

INHERITED = ("config", "gradient_checkpointing", "_gradient_checkpointing_func")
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

    def slots(self, z: Tensor, args: Any, kwargs: Any, output: Any = None) -> dict[Slot, Any]:
        """Without the site's whole `output`, the site runs again if it hands on more than z."""
        slots = _slots(args, kwargs)
        if self.carried:
            output = _run(self.site, slots) if output is None else output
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
        width = getattr(linear, "nf", None) or linear.out_features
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
    """A fresh layer to follow item `index` of the stack `path`, in the Hugging Face model `owner`."""

    site: str
    layout: Layout
    module: nn.Module
    projections: list[nn.Module]
    wiring: Wiring
    owner: str
    path: str
    index: int
    edits: list[Edit]
    why_generic: str = ""

    def factors(self, called: SiteCall, gradients: list[Tensor]) -> list[list[Factors]]:
        slots = self.wiring.slots(*called)
        found: list[list[Factors]] = []
        for reached in _through_zeros(self.module, self.projections, slots, gradients):
            found.append([])
            for linear in self.projections:
                a, b = (x.reshape(len(gradients[0]), -1, x.shape[-1]) for x in reached[linear])
                found[-1].append((a, b))
                if linear.bias is not None:
                    found[-1].append((a.sum(1, keepdim=True), a.new_ones(len(a), 1, 1)))
        return found

    def follow(self, output: Any, args: Any, kwargs: Any) -> Any:
        slots = self.wiring.slots(stream_of(output), args, kwargs, output)
        return with_stream(output, stream_of(_run(self.module, slots)))

    def insert(self, model: nn.Module) -> None:
        own_configs(model.get_submodule(self.owner))
        site = model.get_submodule(self.site)
        twins = dict(site.named_modules())
        for name, part in self.module.named_modules():
            if (twin := twins.get(name)) is not None:
                vars(part).update({key: vars(twin)[key] for key in INHERITED if key in vars(twin)})
                for hook in twin._forward_hooks.values():  # those behind output_hidden_states
                    if getattr(hook, "__module__", "").startswith("transformers."):
                        part.register_forward_hook(hook)
        setattr(self.module.requires_grad_().train(site.training), ADDED_MARK, True)
        self._splice(model)

    def _splice(self, model: nn.Module) -> None:
        owner: Any = model.get_submodule(self.owner)
        for edit in self.edits:
            setattr(edit.target(owner), edit.attribute, copy.deepcopy(edit.value))
        owner.get_submodule(self.path).insert(self.index + 1, self.module)

    @contextmanager
    def rehearsed(self, model: nn.Module) -> Iterator[None]:
        owner: Any = model.get_submodule(self.owner)
        layers = owner.get_submodule(self.path)
        targets = [layers, *(edit.target(owner) for edit in self.edits)]
        saved = [(target, dict(vars(target))) for target in targets]
        layers._modules = copy.copy(layers._modules)
        try:
            self._splice(model)
            yield
        finally:
            for target, state in saved:
                vars(target).clear()
                vars(target).update(state)


def _fresh(layer: nn.Module, owner: Any, site: nn.Module, z: Tensor, seed: int, purpose: str) -> nn.Module:
    """Give a weightless layer the model's own initialisation. What that omits is copied from the site."""
    layer.to_empty(device="cpu").float().eval().requires_grad_(False)
    tensors = dict(layer.named_parameters()) | dict(layer.named_buffers())
    known = dict(site.named_parameters()) | dict(site.named_buffers())
    known = {name: x for name, x in known.items() if name in tensors and x.shape == tensors[name].shape}
    with seeded(derived_seed(seed, purpose)), torch.device("cpu"), torch.no_grad():
        for name, tensor in tensors.items():
            tensor.copy_(known[name]) if name in known else tensor.zero_()
        for part in layer.modules():
            if hasattr(part, "reset_parameters") and part not in _linears(layer):
                part.reset_parameters()  # type: ignore[operator]
        layer.apply(owner._init_weights)
    dtype = next((p.dtype for p in site.parameters() if p.ndim > 1 and p.is_floating_point()), z.dtype)
    for name, tensor in (dict(layer.named_parameters()) | dict(layer.named_buffers())).items():
        like = known[name].dtype if name in known else dtype if tensor.is_floating_point() else tensor.dtype
        tensor.data = tensor.data.to(z.device, like)
    return layer


def _linears(layer: nn.Module) -> list[nn.Module]:
    return [part for part in layer.modules() if isinstance(part, nn.Linear) or hasattr(part, "nf")]


def _zero_projections(layer: nn.Module, slots: dict[Slot, Any], z: Tensor, u: Tensor) -> list[nn.Module]:
    """Zero the last linear layer of each branch, and check that this leaves the identity."""
    projections = list(_through_zeros(layer, _linears(layer), slots, [u])[0])
    zeroed = {parameter for linear in projections for parameter in linear.parameters()}
    for parameter in zeroed:
        parameter.zero_()
    # Vectors only: a bias or a gain that acts after the projections would have an unmeasured gradient.
    rest = [p.requires_grad_() for p in layer.parameters() if p not in zeroed and p.ndim == 1]
    output = stream_of(_run(layer, slots))
    if output is None or not torch.equal(output, z):
        raise NotNative("zero output projections do not make its layers the identity (post-norm, say)")
    if rest and output.requires_grad:
        grads = torch.autograd.grad(output, rest, u, materialize_grads=True)
        if any(grad.any() for grad in grads):
            raise NotNative("its layers have parameters that act after their output projections")
    layer.requires_grad_(False)
    return projections


class NativeLayers:
    """Makes native candidates for the items of one stack. Use it while `trace` is open."""

    def __init__(self, model: nn.Module, trace: Trace, owner: str, stack: str, seed: int) -> None:
        self.trace, self.owner, self.stack, self.seed = trace, owner, stack, seed
        self.layers = Stack(model.get_submodule(owner), stack.removeprefix(f"{owner}.") if owner else stack)
        # A layer after the first renumbers all the others, so this one trial speaks for the whole stack.
        self.first = self._make(0)
        with self.first.rehearsed(model):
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
        layer, edits = self.layers.plan(index)
        z = visit.z.detach()
        layer = _fresh(layer, self.layers.owner, visit.module, z, self.seed, f"{site}/{self.layers.count}")
        wiring = _wiring(visit, self.trace.by_name.get(f"{self.stack}.{index + 1}", []))
        slots = wiring.slots(z, visit.args, visit.kwargs)
        projections = _zero_projections(layer, slots, z, z.cos())
        path = self.layers.path
        return NativeCandidate(site, layout, layer, projections, wiring, self.owner, path, index, edits)
