"""A normalised residual network for one-dimensional signals, laid out to train quickly on one core.

Between blocks the stream has shape (examples, positions, channels), but its memory runs the other way round.
Each channel is then one long row, and a convolution is one product of matrices. With few channels that is
quicker than `nn.Conv1d`. Positions wrap around, as the shapes of MNIST-1D do.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from jumpboard.lab.seeding import seeded
from jumpboard.limits import require_size

STEM_KERNEL, STEM_STRIDE = 6, 2
DETECTORS = 16
MAX_DEPTH = 1024


@dataclass(frozen=True)
class ResNet1d:
    """`depth` residual blocks (`blocks.0`, `blocks.1`, ...), each of `width` channels."""

    depth: int
    width: int

    def __post_init__(self) -> None:
        if not (1 <= self.depth <= MAX_DEPTH and self.width >= 1):
            raise ValueError(f"{self} needs from 1 to {MAX_DEPTH} blocks and at least one channel.")
        require_size(str(self), 4 * self.depth * self.width**2)

    def build(self, classes: int, seed: int = 0) -> "SignalResNet":
        with seeded(seed):
            return SignalResNet(self, classes)


def _rows(z: Tensor) -> Tensor:
    return z.permute(2, 1, 0).flatten(1)


class SignalBlock(nn.Module):
    """z + V relu(W * BatchNorm(z) + b). W spans three positions, and V is `project.weight`."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(width, affine=False)
        self.expand = nn.Linear(3 * width, width)
        self.project = nn.Linear(width, width, bias=False)

    def forward(self, z: Tensor) -> Tensor:
        rows, examples = _rows(z), len(z)
        normed = self.norm(rows.unsqueeze(0)).squeeze(0)
        windows = torch.cat([normed.roll(examples, 1), normed, normed.roll(-examples, 1)])
        features = torch.addmm(self.expand.bias.unsqueeze(1), self.expand.weight, windows).relu_()
        return torch.addmm(rows, self.project.weight, features).view(z.shape[::-1]).permute(2, 1, 0)


class SignalStem(nn.Module):
    """A strided convolution, which halves the length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.embed = nn.Linear(STEM_KERNEL, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        windows = torch.cat([x, x[:, : STEM_KERNEL - STEM_STRIDE]], 1).unfold(1, STEM_KERNEL, STEM_STRIDE)
        return (self.embed.weight @ _rows(windows)).view(-1, windows.shape[1], len(x)).permute(2, 1, 0)


class SignalResNet(nn.Module):
    """The head reads each of its linear detectors at the position where that is largest."""

    def __init__(self, shape: ResNet1d, classes: int) -> None:
        super().__init__()
        self.stem = SignalStem(shape.width)
        self.blocks = nn.Sequential(*(SignalBlock(shape.width) for _ in range(shape.depth)))
        self.norm = nn.BatchNorm1d(shape.width, affine=False)
        self.detect = nn.Linear(shape.width, DETECTORS, bias=False)
        self.head = nn.Linear(DETECTORS, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.read(self.blocks(self.stem(x)))

    def read(self, z: Tensor) -> Tensor:
        """The logits, from the stream after the last block."""
        normed = self.norm(_rows(z).unsqueeze(0)).squeeze(0)
        return self.head((self.detect.weight @ normed).view(DETECTORS, -1, len(z)).amax(1).T)
