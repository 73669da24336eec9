"""Correlated initialisation of a stack of blocks."""

import math
from collections.abc import Iterable
from itertools import islice

import torch
from torch import Tensor

from jumpboard.arguments import real_number, shown, whole_number
from jumpboard.hermite.arguments import MAX_SEED, MAX_VALUES
from jumpboard.hermite.memory import critical_exponent
from jumpboard.hermite.sampling import sample
from jumpboard.limits import require_size

MAX_BLOCKS = 2**17


def correlated_(
    tensors: Iterable[Tensor],
    alpha: float,
    q: int = 1,
    *,
    std: float | None = None,
    groups: int | None = None,
    covariance: str = "fgn",
    seed: int = 0,
) -> float:
    """Vₗ = std · zₗ in place, for the matching tensor of each block. Returns the residual scale λ = L^−H.

    Pass the *last* weight of each residual branch, in order of depth, and multiply each branch by λ.
    Every entry follows its own sequence from `sample`. With `groups`, the output channels (the first axis)
    form that many groups, each of which follows one sequence times a fixed pattern of signs.
    `std` defaults to 1 / √fan_in, over all axes but the first, so a bias or a gate needs it given.
    Make one call for each stage of a network, each with its own `seed`.

    The network's exponent is H only if a part of the branch's features persists across layers, as with ReLU
    or a shared first matrix. With tanh and independent first matrices it is 1/2, and likewise if only the
    first matrix is correlated.

    The tensors have one shape, on any device. Tied, lazy and meta tensors, and weights that a parametrisation
    computes, are refused before anything is written. Limits: 2¹⁷ tensors of 2³⁰ entries each, and those of
    `sample`, whose count is the entries of one tensor, or `groups`.
    """
    stack = _checked_stack(tensors)
    shape, depth = stack[0].shape, len(stack)
    require_size(f"A tensor of shape {tuple(shape)}", shape.numel(), MAX_VALUES)
    std = _checked_std(std, shape)
    if groups is None:
        sequences = sample(shape.numel(), depth, alpha, q, covariance, seed)
        layers = (column.reshape(shape) for column in sequences.T)
    else:
        channels = shape[0] if shape else 1
        groups = whole_number(f"With {channels} output channels, groups", groups, 1, channels)
        sequences = sample(groups, depth, alpha, q, covariance, seed)
        group_of = torch.arange(channels, device="cpu") * groups // channels
        signs = _signs(shape, seed).reshape(channels, -1)
        layers = ((column[group_of, None] * signs).reshape(shape) for column in sequences.T)
    with torch.no_grad():
        for tensor, layer in zip(stack, layers, strict=True):
            tensor.copy_(std * layer)
    return depth ** -critical_exponent(alpha, q)


def _signs(shape: torch.Size, seed: int) -> Tensor:
    # The complement gives a stream apart from that of the sequences, and from those of nearby seeds.
    random = torch.Generator().manual_seed(MAX_SEED - int(seed))
    return 2 * torch.randint(2, shape, generator=random, device="cpu") - 1


def _checked_stack(tensors: Iterable[Tensor]) -> list[Tensor]:
    example = "Pass one weight a block, as in [block.second.weight for block in blocks]."
    if isinstance(tensors, Tensor):
        raise ValueError(
            f"Got a single tensor. {example} If its first axis is depth, pass list(tensor.detach())."
        )
    stack = list(islice(tensors, MAX_BLOCKS + 1)) if isinstance(tensors, Iterable) else []
    if len(stack) > MAX_BLOCKS:
        raise ValueError(f"There are too many tensors: the limit is {MAX_BLOCKS:,}. {example}")
    if not stack:
        raise ValueError(f"There are no tensors to fill. {example}")
    for index, tensor in enumerate(stack):
        if not isinstance(tensor, Tensor) or not tensor.is_floating_point():
            kind = tensor.dtype if isinstance(tensor, Tensor) else type(tensor).__name__
            raise ValueError(f"Item {index} is {kind}, not a floating-point tensor. {example}")
        if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or not tensor.numel():
            raise ValueError(f"Tensor {index} has no values yet. Give the model its storage first.")
        if tensor.grad_fn is not None and not (tensor._base is not None and tensor._base.is_leaf):
            raise ValueError(
                f"Tensor {index} is computed from other parameters, so filling it would change nothing. "
                "Initialise before you apply a parametrisation such as weight_norm."
            )
        if tensor.shape != stack[0].shape:
            raise ValueError(
                f"Tensor {index} has shape {tuple(tensor.shape)} and tensor 0 has {tuple(stack[0].shape)}. "
                "Only tensors of one shape can be correlated: make one call for each stage of the network."
            )
    if len({(tensor.device, tensor.data_ptr()) for tensor in stack}) < len(stack):
        raise ValueError("Some blocks share one tensor, which cannot vary along depth. Give each its own.")
    return stack


def _checked_std(std: object, shape: torch.Size) -> float:
    if std is None:
        if len(shape) < 2:
            raise ValueError(f"A tensor of shape {tuple(shape)} has no fan-in to set its size. Pass std.")
        return shape[1:].numel() ** -0.5
    if not 0 <= real_number(std) < math.inf:
        raise ValueError(f"std must be a finite number that is not negative; got {shown(std)}.")
    return real_number(std)
