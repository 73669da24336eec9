"""The inserted block. This module's path, its class names and their state-dict keys are a stored format."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

from jumpboard.limits import require_size

ADDED_MARK = "_jumpboard_added"  # an attribute of each added layer that is of the model's own class


@dataclass(frozen=True)
class Layout:
    """The tensor at a site: `channels` features along `channel_axis`, in `ndim` axes.

    It is `causal` if the model predicts each position from earlier ones, so that a block must not mix them.
    """

    channels: int
    ndim: int = 2
    channel_axis: int = -1
    batch_axis: int = 0
    causal: bool = False

    @property
    def is_feature_map(self) -> bool:
        return (self.ndim, self.batch_axis, self.channel_axis) == (4, 0, 1)


class Block(nn.Module):
    """z ↦ z + V ψ(z), with V = 0 at birth.

    `features` is ψ. It takes z with its channels moved last, (..., channels), and returns (..., hidden).
    V is `project.weight`, of shape (channels, hidden).
    """

    def __init__(self, layout: Layout, features: nn.Module, hidden: int) -> None:
        super().__init__()
        require_size(f"A block with {hidden} features", hidden * layout.channels)
        self.channel_axis = layout.channel_axis
        self.features = features
        self.project = nn.Linear(hidden, layout.channels, bias=False, device="meta")
        self.project.weight = nn.Parameter(torch.zeros(layout.channels, hidden))

    def psi(self, z: Tensor) -> Tensor:
        """ψ(z), with the features on the last axis."""
        return self.features(z.movedim(self.channel_axis, -1))

    def forward(self, z: Tensor) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102, since TorchScript skips only a branch of its own
            if not _is_plain(z):
                return self._forward_parts(z)
        update = self.project(self.psi(z.to(self.project.weight.dtype)))
        return z + update.movedim(-1, self.channel_axis).to(z.dtype)

    @torch.jit.unused
    def _forward_parts(self, z: Tensor) -> Tensor:
        if isinstance(z, Tensor):  # nested: nn.TransformerEncoder packs padded texts so, in evaluation
            return torch.nested.as_nested_tensor([self.forward(text) for text in z.unbind()])
        return with_stream(z, self.forward(stream_of(z)))


def _is_plain(z: Any) -> bool:
    return not (isinstance(z, tuple | list) or (isinstance(z, Tensor) and z.is_nested))


def is_added(module: nn.Module) -> bool:
    return isinstance(module, Block) or ADDED_MARK in vars(module)


class ReluFeatures(nn.Module):
    """ψ(z) = relu(W z / rms(z) + b) at each position; W is a convolution when `kernel` exceeds 1."""

    def __init__(self, channels: int, hidden: int, kernel: int = 1, axes: int = 2) -> None:
        super().__init__()
        convolution = nn.Conv1d if axes == 1 else nn.Conv2d
        self.expand = (
            nn.Linear(channels, hidden)
            if kernel == 1
            else convolution(channels, hidden, kernel, padding=kernel // 2)
        )
        nn.init.kaiming_normal_(self.expand.weight, nonlinearity="relu")

    def forward(self, z: Tensor) -> Tensor:
        z = torch.rms_norm(z, z.shape[-1:], eps=1e-6)
        if not hasattr(self.expand, "kernel_size"):
            return self.expand(z).relu_()
        return self.expand(z.movedim(-1, 1)).relu_().movedim(1, -1)


class CentredFeatures(ReluFeatures):
    """For a causal model: the same weights, of which all but the middle tap start at zero and never learn."""

    def __init__(self, channels: int, hidden: int, kernel: int, axes: int) -> None:
        super().__init__(channels, hidden, kernel, axes)
        middle = torch.zeros([kernel] * axes)
        middle[(kernel // 2,) * axes] = 1
        self.middle: Tensor
        self.register_buffer("middle", middle, persistent=False)
        self.expand.weight.data *= middle * kernel ** (axes / 2)

    def forward(self, z: Tensor) -> Tensor:
        z, weight = torch.rms_norm(z, z.shape[-1:], eps=1e-6).movedim(-1, 1), self.expand.weight
        weight = torch.where(self.middle > 0, weight, weight.detach())
        if weight.ndim == 3:
            return torch.conv1d(z, weight, self.expand.bias, padding="same").relu_().movedim(1, -1)
        return torch.conv2d(z, weight, self.expand.bias, padding="same").relu_().movedim(1, -1)


class ConstantFeature(nn.Module):
    """ψ(z) = 1."""

    def forward(self, z: Tensor) -> Tensor:
        return torch.ones_like(z[..., :1])


BlockFactory = Callable[[Layout], Block]


def residual_block(layout: Layout, hidden: int | None = None, kernel: int | None = None) -> Block:
    """z + V relu(W z / rms(z) + b): the default family.

    `hidden` defaults to the site's width, but at least 8, and on feature maps at most 64. W is a 3×3
    convolution on feature maps, and acts on each position alone elsewhere. On a `Conv1d` signal, `kernel=3`
    lets it see its neighbours. In a causal model only the kernel's middle is used.
    """
    if hidden is None:
        hidden = max(8, min(layout.channels, 64) if layout.is_feature_map else layout.channels)
    if kernel is None:
        kernel = 3 if layout.is_feature_map else 1
    if hidden < 1:
        raise ValueError(f"hidden must be at least 1, not {hidden}.")
    is_map = layout.batch_axis == 0 and (layout.ndim == 4 or (layout.ndim, layout.channel_axis) == (3, 1))
    if kernel < 1 or kernel % 2 == 0 or (kernel > 1 and not is_map):
        raise ValueError(
            "kernel must be odd and positive on a feature map or a Conv1d signal, and 1 elsewhere, not "
            f"{kernel}."
        )
    require_size(f"A block with {hidden} features", hidden * layout.channels * kernel ** (layout.ndim - 2))
    features = CentredFeatures if layout.causal and kernel > 1 else ReluFeatures
    return Block(layout, features(layout.channels, hidden, kernel, layout.ndim - 2), hidden)


def bias_block(layout: Layout) -> Block:
    """z + v: the family with ψ = 1, which can only shift each channel."""
    return Block(layout, ConstantFeature(), 1)


def stream_of(output: Any) -> Any:
    """The tensor that a module hands on, or None: its output, or the first item of a tuple or list.

    Packed sequences are padded to (examples, steps, channels).
    """
    if isinstance(output, PackedSequence):
        return stream_of(pad_packed_sequence(output, batch_first=True)[0])
    if isinstance(output, tuple | list) and output and isinstance(output[0], Tensor | PackedSequence):
        return stream_of(output[0])
    return output if isinstance(output, Tensor) and output.is_floating_point() else None


def with_stream(output: Any, z: Tensor) -> Any:
    """`output`, with `z` in place of the tensor that it hands on."""
    if isinstance(output, Tensor):
        return z
    if isinstance(output, PackedSequence):
        lengths = (output.batch_sizes > torch.arange(len(z))[:, None]).sum(1)
        longest_first = z if output.sorted_indices is None else z[output.sorted_indices]
        return output._replace(data=pack_padded_sequence(longest_first, lengths, batch_first=True).data)
    items = [with_stream(output[0], z), *output[1:]]
    return type(output)(*items) if hasattr(output, "_fields") else type(output)(items)


@dataclass(frozen=True)
class RunBlock:
    """The forward hook by which models saved in version 1 of the format run the block at `path`."""

    path: str

    def __call__(self, site: nn.Module, args: Any, output: Any) -> Any:
        return site.get_submodule(self.path)(output)
