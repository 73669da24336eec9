"""Insert a block without changing the function."""

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from jumpboard.growth.blocks import BlockFactory, is_added
from jumpboard.growth.candidates import Candidate
from jumpboard.growth.choice import candidate_for
from jumpboard.growth.huggingface.calling import refuse_adapters
from jumpboard.growth.plumbing.batches import Batch, read_batches
from jumpboard.growth.plumbing.copying import independent_copy
from jumpboard.growth.plumbing.modes import differentiable, evaluation, unwrap
from jumpboard.growth.plumbing.sites import resolve
from jumpboard.growth.plumbing.tracing import Trace, traced
from jumpboard.growth.silencing import are_close


def grow(
    model: nn.Module,
    site: str,
    batches: Iterable[Any],
    *,
    block: BlockFactory | None = None,
    seed: int = 0,
    inplace: bool = False,
) -> nn.Module:
    """A copy of `model` that computes the same function, with z + V ψ(z) after `site` and V = 0.

    A Hugging Face transformer gains one of its own layers instead, with zero output projections. Only the
    first batch is read, and it needs no targets: on it, the function is checked to be unchanged, and the new
    block to get a gradient. The block is trainable even if the rest is frozen. The copy has no
    `torch.compile` or `DataParallel` wrapper. With `inplace=True` the model itself grows, and is returned.
    """
    if inplace and isinstance(model, nn.parallel.DistributedDataParallel):
        raise ValueError(
            "DistributedDataParallel would not synchronise a new block. Grow model.module with the same seed "
            "in every process, then wrap it again."
        )
    grown, _, _ = grow_block(model, site, batches, block, seed, inplace)
    if inplace and "torch._dynamo" in sys.modules:
        torch.compiler.reset()  # code compiled for the old model would skip the new block
    return model if inplace else grown


def grow_block(
    model: nn.Module, site: str, batches: Iterable[Any], block: BlockFactory | None, seed: int, inplace: bool
) -> tuple[nn.Module, Candidate, Trace]:
    """The grown model, unwrapped; its new block; and the closed trace of the old model."""
    model = unwrap(model)
    refuse_adapters(model)
    site = resolve(model, site)
    with evaluation(model):
        batch = next(read_batches(batches, model, need_targets=False))
    with traced(model, batch) as trace:
        before = [x.detach() for x in trace.predictions]
        candidate = candidate_for(model, trace, site, block, seed)
    with torch.inference_mode(False):
        grown = model if inplace else independent_copy(model)
        candidate.insert(grown)
    _check_growth(model, grown, candidate, batch, before)
    return grown, candidate, trace


def _check_growth(
    old: nn.Module, grown: nn.Module, candidate: Candidate, batch: Batch, before: list[Tensor]
) -> None:
    """One general check, for whatever a model may do that growth has not foreseen."""
    originals = {} if grown is old else {n: p for n, p in old.named_parameters() if p.is_floating_point()}
    with ExitStack() as stack:
        if originals:
            stack.enter_context(differentiable(old, originals.values()))
        trace = stack.enter_context(traced(grown, batch))
        if originals:
            totals = [x.sum() for x in trace.predictions]
            gradients = torch.autograd.grad(totals, list(originals.values()), allow_unused=True)
            if tied := [name for name, found in zip(originals, gradients, strict=True) if found is not None]:
                raise ValueError(
                    f"A copy of the model still uses the original's {tied[0]!r}, through a patched forward "
                    "or a hook that refers to the original. Grow before you patch, or pass inplace=True."
                )
        if not any(visit.reached and visit.module in candidate.silent for visit in trace.visits):
            raise ValueError(
                f"No gradient would reach a block after {candidate.site!r}: the model's forward pass goes "
                "round it, as when it keeps a list of its layers or their methods. Name another site."
            )
        if not are_close(before, trace.predictions):
            raise ValueError(
                f"A block after {candidate.site!r} would change the model's output. The model may keep state "
                "from call to call, count its own layers, or overflow in the new block. Name another site."
            )


def added_blocks(model: nn.Module) -> dict[str, nn.Module]:
    """The blocks that `grow`, `jump` and `deepen` have added, by their names in `named_modules()`."""
    return {name: module for name, module in unwrap(model).named_modules() if is_added(module)}
