"""One more layer for a stack of a Hugging Face model, built as `from_pretrained` would build it."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from jumpboard.growth.blocks import ADDED_MARK
from jumpboard.growth.huggingface.config import Edit, Stack, own_configs
from jumpboard.growth.plumbing.modes import private_randomness

INHERITED = ("config", "gradient_checkpointing", "_gradient_checkpointing_func")


def is_linear(module: nn.Module) -> bool:
    return isinstance(module, nn.Linear) or hasattr(module, "nf")  # GPT-2's Conv1D


@dataclass(frozen=True)
class Insertion:
    """`layer` is to follow item `index` of the stack `path`, in the Hugging Face model `owner`."""

    layer: nn.Module
    owner: str
    path: str
    index: int
    edits: list[Edit]

    def carry_out(self, model: nn.Module) -> None:
        own_configs(owner := model.get_submodule(self.owner))
        site = owner.get_submodule(f"{self.path}.{self.index}")
        twins = dict(site.named_modules())
        for name, part in self.layer.named_modules():
            if (twin := twins.get(name)) is not None:
                vars(part).update({key: vars(twin)[key] for key in INHERITED if key in vars(twin)})
                for hook in twin._forward_hooks.values():  # those behind output_hidden_states
                    if getattr(hook, "__module__", "").startswith("transformers."):
                        part.register_forward_hook(hook)
        setattr(self.layer.requires_grad_().train(site.training), ADDED_MARK, True)
        self._splice(model)

    def _splice(self, model: nn.Module) -> None:
        owner: Any = model.get_submodule(self.owner)
        for edit in self.edits:
            setattr(edit.target(owner), edit.attribute, copy.deepcopy(edit.value))
        owner.get_submodule(self.path).insert(self.index + 1, self.layer)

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


class Insertions:
    """Plans them for the stack named `stack` in `model`, which lies within the Hugging Face model `owner`."""

    def __init__(self, model: nn.Module, owner: str, stack: str) -> None:
        self.owner = owner
        self.stack = Stack(model.get_submodule(owner), stack.removeprefix(f"{owner}.") if owner else stack)

    def after(self, index: int, like: nn.Module, seed: int | None) -> Insertion:
        """The layer is a copy of `like`. With a `seed`, it then gets the model's own initialisation."""
        layer, edits = self.stack.plan(index)
        layer.to_empty(device="cpu").float().eval().requires_grad_(False)
        tensors, known = _tensors(layer), _tensors(like)
        first = next(x for x in known.values() if x.ndim > 1 and x.is_floating_point())
        known = {name: x for name, x in known.items() if name in tensors and x.shape == tensors[name].shape}
        with private_randomness(seed=seed), torch.device("cpu"), torch.no_grad():
            for name, tensor in tensors.items():
                tensor.copy_(known[name]) if name in known else tensor.zero_()
            if seed is not None:
                for part in layer.modules():
                    if hasattr(part, "reset_parameters") and not is_linear(part):
                        part.reset_parameters()  # type: ignore[operator]
                layer.apply(self.stack.owner._init_weights)
        for name, tensor in _tensors(layer).items():
            dtype = known.get(name, first if tensor.is_floating_point() else tensor).dtype
            tensor.data = tensor.data.to(first.device, dtype)
        return Insertion(layer, self.owner, self.stack.path, index, edits)


def _tensors(layer: nn.Module) -> dict[str, torch.Tensor]:
    return {**dict(layer.named_parameters()), **dict(layer.named_buffers())}
