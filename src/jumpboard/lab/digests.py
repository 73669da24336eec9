"""A hash of a reader's own code, so that an edited function or network is never taken for the old one."""

import ast
import dataclasses
import dis
import functools
import inspect
import sys
import textwrap
import types
from collections.abc import Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from jumpboard.lab.spec import digest


def code_digest(*values: Any) -> str:
    """It covers the functions and classes among `values`, and the helpers and constants that these name.

    Comments and layout make no difference. Code of an installed library counts by its name alone.
    """
    return digest(list(_parts(values, {})))


def _parts(value: Any, seen: dict[int, Any]) -> Iterator[str]:
    if isinstance(value, types.FunctionType | type):
        yield value.__qualname__
        if id(value) not in seen and not _is_installed(value.__module__):
            seen[id(value)] = value
            yield from _parts(_members(value) if isinstance(value, type) else _contents(value), seen)
    elif isinstance(value, dict):
        yield from _parts(list(value.items()), seen)
    elif isinstance(value, list | tuple):
        yield f"{len(value)} items"
        for item in value:
            yield from _parts(item, seen)
    elif isinstance(value, set | frozenset):
        yield from sorted(map(repr, value))
    elif isinstance(value, str | int | float | range | slice | None):
        yield repr(value)
    elif isinstance(value, Tensor | np.ndarray | np.generic):
        yield digest(value.tolist())
    elif isinstance(value, types.CodeType):
        yield from _parts((value.co_code.hex(), value.co_consts, value.co_names), seen)
    elif id(value) not in seen:
        seen[id(value)] = value
        yield from _parts((type(value), _state(value)), seen)


def _state(value: Any) -> Any:
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.MethodType):
        return value.__func__, value.__self__
    if isinstance(value, property):
        return value.fget
    if isinstance(value, nn.Module):  # its options and its layers, but not its mode or its weights
        options = {name: item for name, item in vars(value).items() if name[0] != "_" and name != "training"}
        return options, dict(value.named_children())
    if dataclasses.is_dataclass(value):
        return vars(value)
    return getattr(value, "__wrapped__", None)


def _is_installed(name: str | None) -> bool:
    top = (name or "").partition(".")[0]
    file = getattr(sys.modules.get(name or ""), "__file__", None) or ""
    return top in ("jumpboard", *sys.stdlib_module_names) or "-packages" in file


def _members(cls: type) -> list[Any]:
    """Its bases, and what its body defines; not what `dataclass` and `abc` add."""
    written = {
        name: member
        for name, member in vars(cls).items()
        if not name.startswith(("__", "_abc"))
        or (inspect.isfunction(member) and member.__code__.co_qualname == f"{cls.__qualname__}.{name}")
    }
    return [cls.__bases__, written]


def _contents(function: types.FunctionType) -> list[Any]:
    code = function.__code__
    named = {name: function.__globals__[name] for name in _global_names(code) if name in function.__globals__}
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    return [_source(code), function.__defaults__, function.__kwdefaults__, named, enclosed]


def _source(code: types.CodeType) -> str | types.CodeType:
    """Source stays the same from one Python to the next. Byte code does not, but is always there."""
    try:
        return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    except (OSError, SyntaxError):  # typed at a prompt, or a lambda within a longer expression
        return code


def _global_names(code: types.CodeType) -> list[str]:
    names = {
        step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    inner = (_global_names(item) for item in code.co_consts if isinstance(item, types.CodeType))
    return sorted(names.union(*inner))
