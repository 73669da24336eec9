"""Choose the family of the new block: the user's, the model's own layer, or the generic block."""

from torch import nn

from jumpboard.growth.blocks import BlockFactory
from jumpboard.growth.candidates import Candidate, generic_candidate
from jumpboard.growth.huggingface.calling import owner_of
from jumpboard.growth.huggingface.config import NotNative
from jumpboard.growth.huggingface.layers import NativeLayers
from jumpboard.growth.plumbing.tracing import SiteError, Trace


def candidate_for(
    model: nn.Module, trace: Trace, site: str, block: BlockFactory | None, seed: int
) -> Candidate:
    """The block that `probe` measures and `grow` inserts at `site`. Call it while `trace` is open."""
    trace.layout(site)  # an unusable site is refused, whatever the family
    if block is not None or (owner := owner_of(model, site)) is None:
        return generic_candidate(model, trace, site, block, seed)
    try:
        return _native_candidate(model, trace, site, owner, seed)
    except NotNative as reason:
        return generic_candidate(model, trace, site, None, seed, why_generic=str(reason))


def _native_candidate(model: nn.Module, trace: Trace, site: str, owner: str, seed: int) -> Candidate:
    stack, _, index = site.rpartition(".")
    if not index.isdigit() or not isinstance(model.get_submodule(stack), nn.ModuleList | nn.Sequential):
        raise NotNative("the site is not an item of a stack of layers")
    if (stack, seed) not in trace.memo:
        try:
            trace.memo[stack, seed] = NativeLayers(model, trace, owner, stack, seed)
        except (NotNative, SiteError) as reason:
            trace.memo[stack, seed] = str(reason)
    layers = trace.memo[stack, seed]
    if isinstance(layers, str):
        raise NotNative(layers)
    return layers.candidate(int(index))
