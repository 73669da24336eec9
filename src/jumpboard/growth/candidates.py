"""The block that would follow a site: `probe` measures it, and `grow` inserts it."""

import hashlib
import itertools
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Protocol

import torch
from torch import Tensor, nn

from jumpboard.growth.blocks import Block, BlockFactory, Layout, residual_block
from jumpboard.growth.huggingface.calling import guard_saving
from jumpboard.growth.plumbing.attachment import attach, free_path
from jumpboard.growth.plumbing.causality import is_causal, masks_channels
from jumpboard.growth.plumbing.losses import at_least_float32
from jumpboard.growth.plumbing.modes import private_randomness
from jumpboard.growth.plumbing.sweep import SiteCall
from jumpboard.growth.plumbing.tracing import Trace

# (a, b), shaped (examples, positions, width): example i's gradient in one parameter is a[i].T @ b[i].
Factors = tuple[Tensor, Tensor]


class Candidate(Protocol):
    @property
    def site(self) -> str: ...
    @property
    def layout(self) -> Layout: ...
    @property
    def silent(self) -> dict[nn.Module, float]:
        """The layers that start by giving zero, each with the value of its weight."""

    @property
    def why_generic(self) -> str:
        """Why a Hugging Face model does not get one of its own layers here; else empty."""

    def factors(self, called: SiteCall, gradients: list[Tensor]) -> list[list[Factors]]:
        """For each of several u = ∂ℓ/∂z, the gradients in the parameters of the `silent` layers."""

    def insert(self, model: nn.Module) -> None: ...


def set_weights(candidate: Candidate, moves: list[Tensor]) -> None:
    """Move each silent weight, then its bias, from its start. A move is a matrix (outputs, inputs)."""
    remaining = iter(moves)
    for layer, rest in candidate.silent.items():
        for name, weight in layer.named_parameters(recurse=False):
            move = (
                next(remaining).T if name == "weight" and hasattr(layer, "nf") else next(remaining)
            )  # Conv1D
            weight.data.copy_(rest + move.reshape(weight.shape))
    torch.clear_autocast_cache()  # or a caller's autocast would go on with its copy of the old ones


def gradient_factors(
    candidate: Candidate, called: SiteCall, u: Tensor, noise: Tensor | None, examples: int
) -> list[tuple[Tensor, Tensor, Tensor | None]]:
    """For each weight its factors a and b, and the factor that takes a's place for the `noise`."""
    layout = candidate.layout
    if u.ndim != layout.ndim or u.shape[layout.batch_axis] != examples:
        raise ValueError(
            f"At site {candidate.site!r}, axis {layout.batch_axis} of {tuple(u.shape)} does not hold the "
            f"batch's {examples} examples. Put the batch axis first in the batches."
        )
    real, *noisy = candidate.factors(called, [u] if noise is None else [u, noise])
    return [
        (at_least_float32(a), at_least_float32(b), at_least_float32(noisy[0][at][0]) if noisy else None)
        for at, (a, b) in enumerate(real)
    ]


def by_position(x: Tensor, layout: Layout) -> Tensor:
    """Reshape a channels-last tensor at a site to (examples, positions, width)."""
    x = x.movedim(layout.batch_axis - (0 <= layout.channel_axis < layout.batch_axis), 0)
    return x.reshape(len(x), -1, x.shape[-1])


@dataclass(frozen=True)
class GenericCandidate:
    """A `Block`, kept as a child of its site, so that every old name and state-dict key stays."""

    site: str
    layout: Layout
    module: Block
    why_generic: str = ""

    @property
    def silent(self) -> dict[nn.Module, float]:
        return {self.module.project: 0.0}

    def factors(self, called: SiteCall, gradients: list[Tensor]) -> list[list[Factors]]:
        psi = by_position(self.module.psi(called[0].to(self.module.project.weight.dtype)), self.layout)
        return [[(by_position(u.movedim(self.layout.channel_axis, -1), self.layout), psi)] for u in gradients]

    def insert(self, model: nn.Module) -> None:
        attach(model, self.site, self.module)
        guard_saving(model, self.site)


def derived_seed(seed: int, purpose: str) -> int:
    if not isinstance(seed, Integral):
        raise ValueError(f"seed must be an integer, not {seed!r}.")
    return int.from_bytes(hashlib.sha256(f"{int(seed)}/{purpose}".encode()).digest()[:7])


def generic_candidate(
    model: nn.Module, trace: Trace, site: str, block: BlockFactory | None, seed: int, why_generic: str = ""
) -> GenericCandidate:
    layout, visit = trace.layout(site), trace.visit(site)
    assert visit.z is not None
    if block is None and masks_channels(trace):
        raise ValueError(
            "This model predicts each channel from earlier ones, and a generic block would let it see its "
            "target. Use deepen, which keeps the model's own masks, or pass a block= that is causal too."
        )
    if layout.is_feature_map or (block is not None and layout.ndim in (3, 4) and layout.batch_axis == 0):
        layout = replace(layout, causal=is_causal(trace, layout.ndim - 2))
    contract = "block must be a function from a Layout to a jumpboard.growth.Block, such as bias_block"
    if block is not None and (not callable(block) or isinstance(block, nn.Module)):
        raise ValueError(f"{contract}, not a {type(block).__name__}.")
    # On the CPU, so that a seed gives the same block on every device.
    with (
        private_randomness(seed=derived_seed(seed, f"{site}.{free_path(visit.module)}")),
        torch.device("cpu"),
    ):
        module = (block or residual_block)(layout)
    if not isinstance(module, Block):
        raise ValueError(f"{contract}, but it returned a {type(module).__name__}.")
    if module.project.weight.any():
        raise ValueError(
            "The block's project.weight must start at zero, or growth would change the function."
        )
    weights = itertools.chain(visit.module.parameters(), model.parameters())
    dtype = next((w.dtype for w in weights if w.ndim > 1 and w.is_floating_point()), visit.z.dtype)
    module.to(visit.z.device, dtype).eval()
    with torch.no_grad():
        shape = module.psi(visit.z.to(dtype)).shape
    expected = (*visit.z.movedim(layout.channel_axis, -1).shape[:-1], module.project.in_features)
    if shape != expected:
        raise ValueError(
            f"At site {site!r} the block's features have shape {tuple(shape)}, not {expected}. "
            "They must map (..., channels) to (..., hidden)."
        )
    return GenericCandidate(site, layout, module, why_generic)
