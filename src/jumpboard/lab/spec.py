"""The specification of a run, and the hash that names its record."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Spec:
    """Everything that determines a run's measurements.

    `model`, `data` and `recipe` are frozen dataclasses or plain JSON values. Raise `revision` when a change
    of code would change the results of this `kind` of run. That stands for the code in the book's store; in
    any other, `code` is a hash of the code itself.
    """

    kind: str
    revision: int
    model: Any
    data: Any
    recipe: Any
    seed: int
    code: str = ""

    @property
    def key(self) -> str:
        """A hash that skips options at their defaults, so that a new option renames no record."""
        return digest(as_json(self, defaults=False))

    def describes(self, stored: dict[str, Any]) -> bool:
        """Whether a run that `stored` its options had these very values. Newer options must be at default."""
        return _agrees(self, stored if self.code else stored | {"code": ""})


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _agrees(value: Any, stored: Any) -> bool:
    if dataclasses.is_dataclass(value) and isinstance(stored, dict):
        fields = {field.name: field for field in dataclasses.fields(value)}
        return stored.keys() <= fields.keys() and all(
            _agrees(getattr(value, name), stored[name])
            if name in stored
            else getattr(value, name) == field.default
            for name, field in fields.items()
        )
    if isinstance(value, dict) and isinstance(stored, dict):
        return set(map(str, value)) == set(stored) and all(_agrees(value[k], stored[str(k)]) for k in value)
    if isinstance(value, list | tuple) and isinstance(stored, list):
        return len(value) == len(stored) and all(map(_agrees, value, stored))
    return bool(value == stored)


def as_json(value: Any, *, defaults: bool = True) -> Any:
    """Turn nested dataclasses into JSON values, with or without the options that are at their defaults."""
    if dataclasses.is_dataclass(value):
        return {
            field.name: as_json(getattr(value, field.name), defaults=defaults)
            for field in dataclasses.fields(value)
            if defaults or getattr(value, field.name) != field.default
        }
    if isinstance(value, dict):
        return {name: as_json(item, defaults=defaults) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(item, defaults=defaults) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)  # 1 and 1.0 specify the same run
    return value


def classes_in(value: Any) -> tuple[type, ...]:
    """The dataclasses that an argument is made of, whose methods are part of a run's code."""
    if dataclasses.is_dataclass(value):
        return type(value), *classes_in(vars(value))
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return tuple(cls for item in items for cls in classes_in(item))
