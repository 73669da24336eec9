"""The CIFAR ResNet of He, Zhang, Ren and Sun (2016), with parameter-free shortcuts."""

from dataclasses import dataclass

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from jumpboard.lab.datasets import ImageData
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.seeding import seeded
from jumpboard.limits import require_size


@dataclass(frozen=True)
class ResNet:
    """Depth 6n + 2: three stages of n blocks (`blocks.0`, `blocks.1`, ...) with C, 2C and 4C channels."""

    depth: int
    width: int = 16

    def __post_init__(self) -> None:
        if self.depth < 8 or self.depth % 6 != 2:
            raise ValueError(f"A CIFAR ResNet has depth 6n + 2 (8, 14, 20, ...), not {self.depth}.")
        if self.width < 1:
            raise ValueError(f"The base width must be at least 1, not {self.width}.")

    def build(self, classes: int, seed: int = 0) -> "CifarResNet":
        require_size(f"{self}", max(63 * self.width**2, 2**14) * self.depth + 4 * self.width * classes)
        with seeded(seed):
            return CifarResNet(self, classes)

    def toy(self) -> "ResNet":
        return ResNet(min(self.depth, 14), max(self.width // 4, 2))


def resnet_seconds(model: ResNet, data: ImageData, recipe: Recipe) -> float:
    """A training's estimated time on an H100, in batches of 512, with five seconds to set up and measure.

    It interpolates timings of a like loop on an H200: an epoch of 50,000 images took 0.011 s a layer at
    width 4, 0.017 s at width 16 and 0.048 s at width 64.
    """
    a_layer = float(np.interp(model.width, (4, 16, 64), (0.011, 0.017, 0.048)))
    return 5 + a_layer * model.depth * recipe.total_steps(data.train) * recipe.batch_size / 50_000


def _convolution(inputs: int, outputs: int, stride: int = 1) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
    nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return layer


class BasicBlock(nn.Module):
    """relu(shortcut(z) + two convolutions with BatchNorm). Adding channels halves the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.new_channels = outputs - inputs
        self.conv1 = _convolution(inputs, outputs, stride=2 if self.new_channels else 1)
        self.norm1 = nn.BatchNorm2d(outputs)
        self.conv2 = _convolution(outputs, outputs)
        self.norm2 = nn.BatchNorm2d(outputs)

    def forward(self, z: Tensor) -> Tensor:
        branch = self.norm2(self.conv2(F.relu(self.norm1(self.conv1(z)))))
        if self.new_channels:
            z = F.pad(z[:, :, ::2, ::2], (0, 0, 0, 0, 0, self.new_channels))
        return F.relu(branch + z)


class CifarResNet(nn.Module):
    def __init__(self, shape: ResNet, classes: int) -> None:
        super().__init__()
        widths = [shape.width * factor for factor in (1, 2, 4) for _ in range(shape.depth // 6)]
        self.stem = nn.Sequential(_convolution(3, shape.width), nn.BatchNorm2d(shape.width), nn.ReLU())
        self.blocks = nn.Sequential(*map(BasicBlock, [shape.width, *widths], widths))
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, images: Tensor) -> Tensor:
        # Pooling, unlike `mean`, hands back its gradient in the layout of its input.
        return self.head(F.adaptive_avg_pool2d(self.blocks(self.stem(images)), 1).flatten(1))
