"""Yerlan Idelbayev's four CIFAR-10 ResNets (2018, BSD licence), ready for inference.

Each trained for 200 epochs on all 50,000 training images. There is one run a depth, and its checkpoint is
the epoch with the best test accuracy. The weights come from github.com/akamaster/pytorch_resnet_cifar10.
"""

import hashlib
import io
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_weights

from jumpboard.lab.downloads import DataError, fetched
from jumpboard.lab.seeding import seeded
from jumpboard.lab.workspace import Workspace, current_workspace

SOURCE = (
    "https://raw.githubusercontent.com/akamaster/pytorch_resnet_cifar10/"
    "d5489e8995e81e91ce6b1d69dcc98ad579b0b153/pretrained_models"
)
SHA256 = {
    20: "12fca82f0bebc4135bf1f32f6e3710e61d5108578464b84fd6d7f5c1b04036c8",
    32: "d509ac1820d7f25398913559d7e81a13229b1e7adc5648e3bfa5e22dc137f850",
    44: "014dd6541728a1c700b1642ab640e211dc6eb8ed507d70697458dc8f8a0ae2e4",
    56: "4bfd97631478d6b638d2764fd2baff3edb1d7d82252d54439343b6596b9b5367",
}
REPORTED_ERRORS = {20: 0.0827, 32: 0.0737, 44: 0.0690, 56: 0.0661}
MAX_FILE_BYTES = 2**23
WIDTH, STAND_IN_WIDTH, CLASSES = 16, 4, 10
# The author standardises with ImageNet's statistics, not CIFAR's.
MEANS, DEVIATIONS = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
BATCH_NORM_EPSILON = 1e-5


@dataclass(frozen=True)
class PublishedResNet:
    """The network of one depth. A `stand_in` is narrow and untrained, and needs no download."""

    depth: int
    stand_in: bool = False

    def __post_init__(self) -> None:
        depths = (8, 14) if self.stand_in else tuple(SHA256)
        if self.depth not in depths:
            raise ValueError(f"There is no such network of depth {self.depth}; choose from {depths}.")

    @property
    def blocks(self) -> int:
        return (self.depth - 2) // 2

    def toy(self) -> "PublishedResNet":
        return PublishedResNet(8 if self.depth <= 20 else 14, stand_in=True)

    def load(self, workspace: Workspace | None = None) -> nn.Sequential:
        """The stem, each block and the head in one row, for `ImageData`, with BatchNorm folded away.

        The checkpoint is read from the folder `idelbayev` in `JUMPBOARD_DATA`, or else downloaded once.
        """
        workspace = workspace or current_workspace()
        with seeded(self.depth):
            network = _architecture(self.blocks // 3, STAND_IN_WIDTH if self.stand_in else WIDTH)
        if self.stand_in:  # a taste for some classes gives a new block something to mend
            network[-1].get_parameter("2.bias").data = torch.linspace(-3, 3, CLASSES)
        else:
            content = io.BytesIO(_checkpoint(self.depth, workspace))
            _copy_weights(network, torch.load(content, "cpu", weights_only=True)["state_dict"])
        return network.to(workspace.device, memory_format=torch.channels_last).eval()  # type: ignore[call-overload]


class Standardise(nn.Module):
    """From the (pixel − 128) / 64 of `ImageData` to the inputs that the networks trained on."""

    scale: Tensor
    shift: Tensor

    def __init__(self) -> None:
        super().__init__()
        means, deviations = (torch.tensor(values).view(3, 1, 1) for values in (MEANS, DEVIATIONS))
        self.register_buffer("scale", 64 / 255 / deviations)
        self.register_buffer("shift", (128 / 255 - means) / deviations)

    def forward(self, images: Tensor) -> Tensor:
        return images * self.scale + self.shift


class FoldedBlock(nn.Module):
    """relu(shortcut(z) + two convolutions). A wider block halves the resolution."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.margin = (outputs - inputs) // 2  # channels of zeros on each side of the shortcut
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride=2 if self.margin else 1, padding=1)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1)

    def forward(self, z: Tensor) -> Tensor:
        branch: Tensor = self.conv2(self.conv1(z).relu_())
        if self.margin:
            z = F.pad(z[:, :, ::2, ::2], (0, 0, 0, 0, self.margin, self.margin))
        return branch.add_(z).relu_()


def _architecture(blocks_a_stage: int, width: int) -> nn.Sequential:
    widths = [width * factor for factor in (1, 2, 4) for _ in range(blocks_a_stage)]
    return nn.Sequential(
        nn.Sequential(Standardise(), nn.Conv2d(3, width, 3, padding=1), nn.ReLU()),
        *map(FoldedBlock, [width, *widths], widths),
        nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(widths[-1], CLASSES)),
    )


def _copy_weights(network: nn.Sequential, saved: dict[str, Tensor]) -> None:
    """In evaluation a BatchNorm is affine, so it can join the convolution before it."""
    blocks_a_stage = (len(network) - 2) // 3
    layers = {"0.1": ("module", 1)} | {
        f"{1 + stage * blocks_a_stage + block}.conv{layer}": (f"module.layer{stage + 1}.{block}", layer)
        for stage in range(3)
        for block in range(blocks_a_stage)
        for layer in (1, 2)
    }
    for name, (owner, layer) in layers.items():
        mean, variance, gain, shift = (
            saved[f"{owner}.bn{layer}.{part}"] for part in ("running_mean", "running_var", "weight", "bias")
        )
        weight, bias = fuse_conv_bn_weights(
            saved[f"{owner}.conv{layer}.weight"], None, mean, variance, BATCH_NORM_EPSILON, gain, shift
        )
        network.get_submodule(name).load_state_dict({"weight": weight, "bias": bias})
    linear = {part: saved[f"module.linear.{part}"] for part in ("weight", "bias")}
    network[-1].get_submodule("2").load_state_dict(linear)


def _checkpoint(depth: int, workspace: Workspace) -> bytes:
    name = f"resnet{depth}-{SHA256[depth][:8]}.th"
    url = f"{SOURCE}/{name}"
    path = fetched(f"idelbayev/{name}", url, SHA256[depth], workspace.cache)
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES)
    if hashlib.sha256(content).hexdigest() != SHA256[depth]:
        raise DataError(f"{path} has the wrong SHA-256. Delete it, or replace it with {url}.")
    return content
