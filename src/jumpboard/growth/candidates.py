"""The block that would follow a site: `probe` measures it, and `grow` inserts it."""

import hashlib
import itertools
from dataclasses import dataclass
from numbers import Integral
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from jumpboard.growth.blocks import Block, BlockFactory, Layout, residual_block
from jumpboard.growth.plumbing.attachment import attach, free_path
from jumpboard.growth.plumbing.losses import at_least_float32
from jumpboard.growth.plumbing.modes import seeded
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
    def module(self) -> nn.Module: ...
    @property
    def projections(self) -> list[nn.Module]:
        """The linear layers that start at zero."""

    @property
    def why_generic(self) -> str:
        """Why a Hugging Face model does not get one of its own layers here; else empty."""

    def factors(self, called: SiteCall, gradients: list[Tensor]) -> list[list[Factors]]:
        """For each of several u = ∂ℓ/∂z, the gradients in the parameters that `zeroed_weights` lists."""

    def follow(self, output: Any, args: Any, kwargs: Any) -> Any:
        """What the block would make of the `output` of this call of its site."""

    def insert(self, model: nn.Module) -> None: ...


def zeroed_weights(candidate: Candidate) -> list[Tensor]:
    """Views of the parameters that start at zero, each as a matrix (outputs, inputs)."""
    weights = []
    for linear in candidate.projections:
        weight, bias = (getattr(linear, name) for name in ("weight", "bias"))
        weights.append(weight.data if isinstance(linear, nn.Linear) else weight.data.T)  # GPT-2's Conv1D
        weights += [] if bias is None else [bias.data[:, None]]
    return weights


def set_weights(candidate: Candidate, values: list[Tensor]) -> None:
    """Write the `zeroed_weights`."""
    for weight, value in zip(zeroed_weights(candidate), values, strict=True):
        weight.copy_(value.to(weight.dtype))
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
    def projections(self) -> list[nn.Module]:
        return [self.module.project]

    def factors(self, called: SiteCall, gradients: list[Tensor]) -> list[list[Factors]]:
        psi = by_position(self.module.psi(called[0].to(self.module.project.weight.dtype)), self.layout)
        return [[(by_position(u.movedim(self.layout.channel_axis, -1), self.layout), psi)] for u in gradients]

    def follow(self, output: Any, args: Any, kwargs: Any) -> Any:
        return self.module(output)

    def insert(self, model: nn.Module) -> None:
        attach(model, self.site, self.module)


def derived_seed(seed: int, purpose: str) -> int:
    if not isinstance(seed, Integral):
        raise ValueError(f"seed must be an integer, not {seed!r}.")
    return int.from_bytes(hashlib.sha256(f"{int(seed)}/{purpose}".encode()).digest()[:7])


def generic_candidate(
    model: nn.Module, trace: Trace, site: str, block: BlockFactory | None, seed: int, why_generic: str = ""
) -> GenericCandidate:
    layout, visit = trace.layout(site), trace.visit(site)
    assert visit.z is not None
    contract = "block must be a function from a Layout to a jumpboard.growth.Block, such as bias_block"
    if block is not None and (not callable(block) or isinstance(block, nn.Module)):
        raise ValueError(f"{contract}, not a {type(block).__name__}.")
    # On the CPU, so that a seed gives the same block on every device.
    with seeded(derived_seed(seed, f"{site}.{free_path(visit.module)}")), torch.device("cpu"):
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
