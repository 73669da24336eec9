"""Find the stacks of like blocks in a model, and keep its own count of them right when one grows."""

import itertools
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import nn

from jumpboard.growth.blocks import Block, stream_of
from jumpboard.growth.plumbing.attachment import original_class
from jumpboard.growth.plumbing.tracing import Trace

COUNTER = re.compile(r"_?((n|num)_?(hidden_)?(layers?|blocks?)|depth)")
LAYERS = re.compile(r"(layers?|blocks?|\.h)$")
Numbering = dict[tuple[str, str], int]  # a block's submodule and attribute, which is its position plus this


class CannotDeepen(ValueError):
    """None of the model's own blocks can be added here."""

    def __init__(self, reason: str, hint: str = "") -> None:
        super().__init__(reason, hint)
        self.reason, self.hint = reason, hint

    def __str__(self) -> str:
        return f"deepen cannot do this, because {self.reason}. {self.hint}`grow` inserts a generic block."


@dataclass(frozen=True)
class Stack:
    """Neighbouring items of the container `path`: like blocks, which keep their input's shape."""

    path: str
    positions: list[int]

    def name(self, position: int) -> str:
        return f"{self.path}.{position}".lstrip(".")


def _shape(block: nn.Module) -> Any:
    return original_class(block), [
        (name, x.shape) for name, x in block.named_parameters() if "grown" not in name
    ]


def stacks_in(model: nn.Module, trace: Trace) -> list[Stack]:
    """The longest first. What lies within one of their blocks, as experts do, is no stack."""

    def is_repeatable(container: nn.Module, name: str, item: nn.Module) -> bool:
        is_layer = not list(item.children()) and isinstance(container, nn.Sequential)
        if isinstance(item, Block) or is_layer or not any(x.ndim > 1 for x in item.parameters()):
            return False
        if isinstance(item, nn.ModuleList | nn.ModuleDict):  # parts, which the parent calls one by one
            return True
        if len(visits := trace.by_name.get(name, [])) != 1 or visits[0].z is None:
            return False
        given = (stream_of(x) for x in (*visits[0].args, *visits[0].kwargs.values()))
        return any(x is not None and x.shape == visits[0].z.shape for x in given)

    def search(path: str, module: nn.Module) -> Iterator[Stack]:
        children = {f"{path}.{key}".lstrip("."): child for key, child in module.named_children()}
        is_list = isinstance(module, nn.ModuleList | nn.Sequential) and all(map(str.isdigit, module._modules))
        shapes = [
            _shape(child)
            if is_list and len(children) == len(module._modules) and is_repeatable(module, name, child)
            else None
            for name, child in children.items()
        ]
        for shape, run in itertools.groupby(enumerate(children), lambda item: shapes[item[0]]):
            positions, names = zip(*run, strict=True)
            inner = [stack for name in names for stack in search(name, children[name])]
            if shape and not isinstance(children[names[0]], nn.Sequential):
                # A lone "block" that holds layers of its own is an encoder or a stage.
                inner = [stack for stack in inner if len(names) == 1 and LAYERS.search(stack.path)]
            yield from inner
            if shape and (len(names) > 1 or not inner):
                yield Stack(path, list(positions))

    def size(stack: Stack) -> tuple[int, int]:
        block = model.get_submodule(stack.name(stack.positions[0]))
        return len(stack.positions), sum(x.numel() for x in block.parameters())

    return sorted(search("", model), key=size, reverse=True)


def require_plain_repeat(model: nn.Module, stack: Stack) -> None:
    """A lone block that comes again further on is part of a longer pattern, such as attention and an MLP."""
    items: Any = model.get_submodule(stack.path)
    shapes = list(map(_shape, items))
    if len(stack.positions) == 1 and shapes.count(shapes[stack.positions[0]]) > 1:
        hint = "Put one period into a block of its own, or name a block with after=. "
        raise CannotDeepen(f"the items of {stack.path or 'the model'!r} take turns", hint)


def numbering(model: nn.Module, stack: Stack) -> Numbering:
    """The attributes by which the blocks know their place. Any other difference among them is refused."""
    options = [dict(_options(model.get_submodule(stack.name(at)))) for at in stack.positions]
    offsets = {}
    for key, first in options[0].items():
        values = [each.get(key) for each in options]
        if type(first) is int and values == list(range(first, first + len(values))):
            if len(values) > 1 or re.fullmatch("(layer|block)_(idx|id|index|num|number)", key[1]):
                offsets[key] = first - stack.positions[0]
        elif any(value != first for value in values):
            raise CannotDeepen(f"a block's {key[1]} depends on its position")
    return offsets


def _options(block: nn.Module) -> Iterator[tuple[tuple[str, str], Any]]:
    for name, module in block.named_modules():
        for attribute, value in vars(module).items():
            is_plain = all(
                isinstance(x, int | float) for x in (value if isinstance(value, tuple | list) else [value])
            )
            is_rate = re.search("drop|stochastic", f"{name} {type(module).__name__} {attribute}".lower())
            if is_plain and not is_rate and attribute[0] != "_" and attribute != "training":
                yield (name, attribute), value


def insert(model: nn.Module, stack: Stack, position: int, block: nn.Module, offsets: Numbering) -> None:
    """Put `block` at `position`, and raise the attributes, also of configs, that count the stack's blocks."""
    items: Any = model.get_submodule(stack.path)
    parts, counts = stack.path.split("."), (len(stack.positions), len(items))
    owners = [model.get_submodule(".".join(parts[:end])) for end in range(len(parts) + 1)]
    configs = [x for owner in owners for name, x in vars(owner).items() if name in ("config", "cfg", "args")]
    tables = [x if isinstance(x, dict) else getattr(x, "__dict__", {}) for x in (*owners, *configs)]
    for table in {id(table): table for table in tables}.values():
        for name, value in table.items():
            if COUNTER.fullmatch(str(name)) and type(value) is int and value in counts:
                table[name] = value + 1
    items.insert(position, block)
    for at in range(position, stack.positions[-1] + 2):
        for (name, attribute), offset in offsets.items():
            setattr(items[at].get_submodule(name), attribute, at + offset)
