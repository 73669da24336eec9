"""Give a model more of its own blocks."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from jumpboard.arguments import whole_number
from jumpboard.growth.blocks import ADDED_MARK
from jumpboard.growth.candidates import derived_seed
from jumpboard.growth.huggingface.calling import owner_of, refuse_adapters
from jumpboard.growth.huggingface.config import NotNative
from jumpboard.growth.huggingface.inserting import Insertions
from jumpboard.growth.plumbing import stacks
from jumpboard.growth.plumbing.batches import Batch, read_batches
from jumpboard.growth.plumbing.copying import independent_copy
from jumpboard.growth.plumbing.losses import call
from jumpboard.growth.plumbing.modes import differentiable, evaluation, private_randomness, unwrap
from jumpboard.growth.plumbing.predictions import candidates
from jumpboard.growth.plumbing.sites import resolve
from jumpboard.growth.plumbing.stacks import CannotDeepen, Stack
from jumpboard.growth.plumbing.tracing import noise_like, tied_to, traced
from jumpboard.growth.silencing import are_close, silence
from jumpboard.limits import require_size

MAX_BLOCKS, MAX_NEW_WEIGHTS = 1024, 2**34
TRY_COPY = 'start="copy" stacks a copy, which changes the function. '


def deepen(
    model: nn.Module,
    batches: Iterable[Any],
    blocks: int = 1,
    *,
    start: str = "identity",
    after: str | None = None,
    seed: int = 0,
) -> nn.Module:
    """A copy of `model` with `blocks` more of its own repeated block: an ordinary model of the same class.

    The new blocks follow the block named `after`, or else are spread evenly over the longest stack, ending at
    its top. With `start="identity"` each is initialised afresh from `seed`, with the last layer of every
    branch at zero, and the function is checked to be unchanged. With `start="copy"` each is a copy of the
    block before it. Only the first batch is read, and it needs no targets. The new blocks are trainable.

    Later blocks are renumbered, so the `state_dict` loads into your own constructor at the new depth, and a
    Hugging Face model goes through `save_pretrained`.
    """
    whole_number("blocks", blocks, 1, MAX_BLOCKS)
    if start not in ("identity", "copy"):
        raise ValueError(f'start is "identity" or "copy"; got {start!r}.')
    model = unwrap(model)
    refuse_adapters(model)
    with evaluation(model):
        batch = next(read_batches(batches, model, need_targets=False))
    with traced(model, batch) as trace:
        sample, called = trace.batch, list(trace.by_name)
        stack, places = _places(model, stacks.stacks_in(model, trace), blocks, after)
    size = sum(x.numel() for x in model.get_submodule(stack.name(stack.positions[0])).parameters())
    require_size(f"A stack of {blocks} more blocks", blocks * size, MAX_NEW_WEIGHTS)
    deeper, new = independent_copy(model), []
    running = {deeper.get_submodule(name) for name in called}
    with evaluation(model, deeper):
        wanted = _outputs(model, sample)
        for number, place in enumerate(reversed(places)):  # from the top, so that the places below stay valid
            fresh = derived_seed(seed, f"{stack.path}/{number}") if start == "identity" else None
            block, own = _add_block(deeper, stack, place, fresh)
            stack = Stack(stack.path, [*stack.positions, stack.positions[-1] + 1])
            if start == "identity":
                _make_identity(deeper, block, own, sample, wanted)
            new.append(block)
        if start == "identity" and not are_close(_outputs(model, batch), _outputs(deeper, batch)):
            raise CannotDeepen("the new blocks would change its output", TRY_COPY)
    _require_all_run(deeper, new, sample, running)
    return deeper


def _places(model: nn.Module, found: list[Stack], blocks: int, after: str | None) -> tuple[Stack, list[int]]:
    """The stack, and for each new block the position of the one that it follows."""
    if after is not None:
        name = resolve(model, after)
        for stack in sorted(found, key=lambda stack: name not in map(stack.name, stack.positions)):
            # A stage's first block may change the shape. The new one is then like those that follow.
            for place in stack.positions[0] - 1, *stack.positions:
                if stack.name(place) == name:
                    return stack, [place] * blocks
        names = [stack.name(at) for stack in found for at in stack.positions]
        hint = f"after= may name {', '.join(names[:6])}{', ...' * (len(names) > 6)}. " if names else ""
        raise CannotDeepen(f"{after!r} is not one of its repeated blocks", hint)
    if not found:
        raise CannotDeepen("it has no ModuleList or Sequential of blocks that keep the shape of their input")
    stacks.require_plain_repeat(model, found[0])
    positions = found[0].positions
    return found[0], [positions[((number + 1) * len(positions) - 1) // blocks] for number in range(blocks)]


def _add_block(
    model: nn.Module, stack: Stack, place: int, seed: int | None
) -> tuple[nn.Module, list[nn.Parameter]]:
    """The new block, and those of its weights that it shares with no other. With no seed, it is a copy."""
    name, old = stack.name(max(place, stack.positions[0])), set(model.parameters())
    if (owner := owner_of(model, name)) is not None:
        try:
            insertion = Insertions(model, owner, stack.path).after(place, model.get_submodule(name), seed)
        except NotNative as reason:
            raise CannotDeepen(str(reason)) from None
        insertion.carry_out(model)
        block = insertion.layer
    else:
        parts = [
            *model.named_modules(remove_duplicate=False),
            *model.named_parameters(remove_duplicate=False),
        ]
        shared = [part for path, part in parts if not f"{path}.".startswith(f"{name}.")]
        block = independent_copy(model.get_submodule(name), shared)
        stacks.insert(model, stack, place + 1, block, stacks.numbering(model, stack))
        if seed is not None:
            with private_randomness([model], seed):
                for part in reversed(list(block.modules())):  # a block's own rule overrides its layers'
                    reset = getattr(part, "reset_parameters", None) or getattr(
                        part, "_reset_parameters", None
                    )
                    if reset and old.isdisjoint(part.parameters()):
                        reset()
    setattr(block.eval(), ADDED_MARK, True)
    own = [weight for weight in block.parameters() if weight not in old and weight.is_floating_point()]
    for weight in own:
        weight.requires_grad_()
    return block, own


def _outputs(model: nn.Module, batch: Batch) -> list[Tensor]:
    return candidates(call(model, batch))


def _make_identity(
    model: nn.Module, block: nn.Module, own: list[nn.Parameter], batch: Batch, wanted: list[Tensor]
) -> None:
    silent = silence(block, own, lambda: _outputs(model, batch), wanted)
    if not silent:
        why = "a new block changes its output whatever is set to zero, as in a plain or a post-norm stack"
        raise CannotDeepen(why, TRY_COPY)
    with differentiable(model, own):
        outputs = _outputs(model, tied_to(torch.zeros((), requires_grad=True), batch))
        outputs = [x for x in outputs if x.requires_grad]
        torch.autograd.backward(outputs, list(map(noise_like, outputs)))
    learns = all(any(x.grad is not None and x.grad.any() for x in layer.parameters()) for layer in silent)
    block.zero_grad()
    if not learns:
        raise CannotDeepen(
            "a branch that starts at zero would get no gradient, as when it ends in a ReLU", TRY_COPY
        )


def _require_all_run(model: nn.Module, new: list[nn.Module], batch: Batch, old: set[nn.Module]) -> None:
    with traced(model, batch) as trace:
        called = {visit.module for visit in trace.visits}
    if not old <= called or any((called - old).isdisjoint(block.modules()) for block in new):
        raise CannotDeepen(
            "its forward pass would not run every block, as when it pairs them with another list"
        )
