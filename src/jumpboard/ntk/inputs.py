"""The assumptions of the analysis, checked at the door: unit inputs, labels ±1 and an even width."""

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from jumpboard.arguments import entries, whole_number
from jumpboard.limits import require_size

NORM_TOLERANCE = 1e-4
MAX_SEEDS = 2**16


def as_tensor(values: Any, name: str) -> Tensor:
    """Finite real numbers from a tensor, an array, a data frame or nested lists, without gradients."""
    require_size(name, entries(values))
    if not isinstance(values, Tensor):
        try:
            array = np.asarray(values)
            # A copy, because torch refuses negative strides and warns about read-only arrays.
            kept = array.dtype in (np.float16, np.float32) or array.dtype.kind == "c"
            values = torch.from_numpy(np.array(array, dtype=array.dtype if kept else np.float64, order="C"))
        except (TypeError, ValueError, RuntimeError) as error:
            raise ValueError(f"{name} must be a tensor or a rectangular array of numbers: {error}") from error
    if values.is_complex():
        raise ValueError(f"{name} is complex. Pass its real and imaginary parts as separate columns.")
    values = values.detach().to_dense()
    if not values.isfinite().all():
        raise ValueError(f"{name} holds NaN or infinity. Drop or repair those rows.")
    return values if values.is_floating_point() else values.float()


def seed_list(seeds: Iterable[int]) -> list[int]:
    listed = list(itertools.islice(seeds, MAX_SEEDS + 1))
    if not 0 < len(listed) <= MAX_SEEDS:
        raise ValueError(f"Give at least one seed, and at most {MAX_SEEDS:,}.")
    return listed


def unit_inputs(values: Any, name: str = "x") -> Tensor:
    x = as_tensor(values, name)
    if x.ndim < 2 or x.numel() == 0:
        raise ValueError(f"{name} needs one row an example, and at least one; got shape {tuple(x.shape)}.")
    norms = x.float().norm(dim=-1).flatten()
    worst = float(norms[(norms - 1).abs().argmax()])
    if abs(worst - 1) > max(NORM_TOLERANCE, 2 * torch.finfo(x.dtype).eps):
        raise ValueError(
            f"Every row of {name} must have unit norm, and one has norm {worst:.6g}. Flatten each example, "
            f"drop any that is all zero, and use torch.nn.functional.normalize({name}, dim=-1)."
        )
    return x


def signed_labels(values: Any, shape: tuple[int, ...]) -> Tensor:
    y = as_tensor(values, "y")
    if y.shape == (*shape, 1):
        y = y[..., 0]
    if y.shape != shape:
        raise ValueError(f"y needs one label for each row of x: shape {tuple(shape)}, not {tuple(y.shape)}.")
    if not (y.abs() == 1).all():
        found = y.cpu().unique().tolist()
        fix = "2 * y - 1" if set(found) <= {0, 1} else "2 * (y == one_class) - 1"
        shown = ", ".join(f"{label:g}" for label in found[:5]) + (", ..." if len(found) > 5 else "")
        raise ValueError(f"Labels must be −1 or +1, and y holds {shown}. Pass {fix}.")
    return y


def hidden_weights(values: Any, dimension: int) -> Tensor:
    weights = as_tensor(values, "weights")
    if weights.ndim < 2 or weights.shape[-1] != dimension:
        raise ValueError(
            f"weights needs one row a neuron, shape (width, {dimension}); got {tuple(weights.shape)}."
        )
    require_even_width(weights.shape[-2])
    return weights


def require_even_width(width: int) -> None:
    whole_number("The width", width, least=1)
    if width % 2:
        raise ValueError(f"Neurons come in pairs, so the width must be even. Use {width + 1}, not {width}.")
