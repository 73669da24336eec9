"""Read a user's batches, whatever their form."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

FORMS = "Each batch must be a pair (inputs, targets), or a dict of inputs with a 'labels' entry."
STORED_BYTES = 2**30
CPU_TOKENS = 512


def map_tensors(function: Callable[[Tensor], Any], value: Any) -> Any:
    """Apply `function` to each tensor or numeric array in nested tuples, lists and dicts."""
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        value = torch.from_numpy(value.copy())
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, PackedSequence):  # its batch sizes must stay as they are, on the CPU
        data = function(value.data)
        return value if data is None else value._replace(data=data).to(data.device)
    if isinstance(value, Mapping):
        return {name: map_tensors(function, item) for name, item in value.items()}
    if isinstance(value, tuple | list):
        items = [map_tensors(function, item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    return value


def tensors_in(value: Any) -> list[Tensor]:
    found: list[Tensor] = []
    map_tensors(found.append, value)
    return found


@dataclass(frozen=True)
class Batch:
    """The arguments of one call `model(*args, **kwargs)`, and the targets of its `size` examples.

    If there is a mask `counted`, the examples outside it are computed and then count for nothing.
    """

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    targets: Any
    size: int
    counted: np.ndarray | None = None

    def map(self, function: Callable[[Tensor], Tensor]) -> "Batch":
        args, kwargs, targets = map_tensors(function, (self.args, self.kwargs, self.targets))
        return Batch(args, kwargs, targets, self.size, self.counted)

    def take(self, rows: list[int]) -> "Batch":
        """Some of the examples. Tensors that do not start with the batch axis are shared by all."""
        part = self.map(lambda x: x[rows] if x.shape[:1] == (self.size,) else x)
        return replace(part, size=len(rows), counted=None if self.counted is None else self.counted[rows])


def _parse(batch: Any, need_targets: bool) -> Batch:
    if isinstance(batch, Batch):
        return batch
    if isinstance(batch, Mapping):
        inputs: Any = dict(batch)
        targets = inputs.pop("labels", None)
    elif isinstance(batch, tuple | list) and len(batch) == 2:
        inputs, targets = batch
    elif isinstance(batch, Tensor) and not need_targets:
        inputs, targets = batch, None
    else:
        length = f" of length {len(batch)}" if isinstance(batch, tuple | list) else ""
        raise ValueError(
            f"Got a {type(batch).__name__}{length} as a batch. {FORMS} Put a single batch in a list."
        )
    if targets is None and need_targets:
        raise ValueError(f"A batch has no labels. {FORMS} For a language model, set labels to input_ids.")
    sized = tensors_in(targets) or tensors_in(inputs)
    if not sized or sized[0].ndim == 0 or isinstance(targets, int | float):
        raise ValueError(f"A batch has no batch axis. {FORMS} Wrap a Dataset in a DataLoader.")
    if isinstance(inputs, Mapping):
        return Batch((), dict(inputs), targets, len(sized[0]))
    return Batch(tuple(inputs) if isinstance(inputs, tuple | list) else (inputs,), {}, targets, len(sized[0]))


def require_batches(batches: Any) -> None:
    is_iterable = isinstance(batches, Iterable) or hasattr(batches, "__getitem__")
    if isinstance(batches, Mapping | Tensor | str) or not is_iterable:
        raise ValueError(
            f"batches must be an iterable of batches, not a {type(batches).__name__}. {FORMS} "
            "Put a single batch in a list."
        )


def read_batches(batches: Iterable[Any], model: nn.Module, *, need_targets: bool = True) -> Iterator[Batch]:
    """Yield copies of the batches on the model's device. Raises if there is not one example."""
    require_batches(batches)
    weight = next((p for p in model.parameters() if p.is_floating_point()), None)
    device = None if weight is None else weight.device
    empty = True
    for item in batches:
        batch = _parse(item, need_targets)
        if batch.size:
            empty = False
            batch = batch if weight is None else _cast_inputs(batch, weight.dtype)
            # A copy, since a model may write into its input.
            yield batch.map(lambda x: x.detach().to(device, _held_dtype(x, device), copy=True))
    if empty:
        raise ValueError(
            "batches holds no examples. A generator is empty once it has been read: "
            "pass a list or a DataLoader, or make a new generator."
        )


def pieces(batch: Batch, model: nn.Module) -> Iterator[Batch]:
    """Cut a language model's batch: on a CPU a large one takes gigabytes, and is no faster."""
    tensors = tensors_in((batch.args, batch.kwargs, batch.targets))
    is_text = all(not x.is_floating_point() and x.shape[:1] == (batch.size,) for x in tensors)
    if not (hasattr(model, "can_generate") and is_text and tensors[0].is_cpu):
        yield batch
        return
    rows = max(1, CPU_TOKENS // max(1, *(x[0].numel() for x in tensors)))
    count = min(-(-batch.size // rows), max(1, batch.size // 2))  # a lone example may upset a squeeze()
    for part in np.array_split(np.arange(batch.size), count):
        yield batch.take(part.tolist())


def read_pieces(batches: Iterable[Any], model: nn.Module) -> Iterator[Batch]:
    return (piece for batch in read_batches(batches, model) for piece in pieces(batch, model))


def _held_dtype(x: Tensor, device: torch.device | None) -> torch.dtype:
    on_apple_gpu = device is not None and device.type == "mps"
    return torch.float32 if on_apple_gpu and x.dtype == torch.float64 else x.dtype


def _cast_inputs(batch: Batch, dtype: torch.dtype) -> Batch:
    args, kwargs = map_tensors(
        lambda x: x.to(dtype) if x.is_floating_point() else x, (batch.args, batch.kwargs)
    )
    return replace(batch, args=args, kwargs=kwargs)


def set_aside(batches: Iterable[Batch], seed: int, can_cut: bool) -> tuple[Iterator[Batch], list[Batch]]:
    """A random two thirds of the examples; and a list, which reading them fills with up to 1 GiB more."""
    aside: list[Batch] = []

    def part(batch: Batch, mask: np.ndarray) -> Batch:
        is_cut = can_cut and mask.sum() > 1
        return batch.take(np.flatnonzero(mask).tolist()) if is_cut else replace(batch, counted=mask)

    def rest() -> Iterator[Batch]:
        random, size, kept = np.random.default_rng(seed), 0, 0
        for batch in batches:
            mask = (random.random(batch.size) < 1 / 3) & (size < STORED_BYTES)
            if mask.any():
                aside.append(part(batch, mask))
                size += sum(x.nbytes for x in tensors_in((aside[-1].args, aside[-1].kwargs)))
            if not mask.all():
                kept += 1
                yield part(batch, ~mask)
        if not (aside and kept):
            raise ValueError("Too few examples to set a third of them aside. Pass more: hundreds are better.")

    return rest(), aside
