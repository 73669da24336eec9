"""The data sets of the chapters and the studies."""

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F

from jumpboard.lab import cifar
from jumpboard.lab.examples import Examples
from jumpboard.lab.workspace import Workspace, current_workspace

CLASSES = cifar.CLASSES | {"toy10": 10, "toy100": 100}
TOY_COUNTS = (2048, 512)  # training and test images of the stand-ins


def digits(seed: int = 0) -> Examples:
    """scikit-learn's 1,797 handwritten digits in a seeded order: 64 pixels in [0, 1], and 10 classes."""
    from sklearn.datasets import load_digits  # slow to import

    pixels, labels = load_digits(return_X_y=True)
    return Examples(torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels).long()).shuffled(
        seed
    )


class Splits(NamedTuple):
    """Three disjoint parts of a data set."""

    train: Examples
    held_out: Examples
    test: Examples


@dataclass(frozen=True)
class ImageData:
    """Which images a run uses.

    The training set is cut from the front into disjoint samples of `train` images, and `sample` picks one.
    `held_out` counts from its back, and `test=None` is the whole test set. Pixels are averaged until `side`
    of them are left each way. "toy10" and "toy100" are made-up stand-ins that need no download.
    """

    name: str
    train: int
    held_out: int = 0
    test: int | None = None
    side: int = 32
    sample: int = 0

    def __post_init__(self) -> None:
        if self.name not in CLASSES:
            raise ValueError(f"There is no data set {self.name!r}; choose from {', '.join(CLASSES)}.")
        if self.train < 1 or min(self.held_out, self.test or 0, self.sample) < 0:
            raise ValueError(f"{self} needs at least one training image and no negative count.")
        if self.side not in (4, 8, 16, 32):
            raise ValueError(f"An image's side is 4, 8, 16 or 32 pixels, not {self.side}.")

    @property
    def classes(self) -> int:
        return CLASSES[self.name]

    def toy(self) -> "ImageData":
        counts = {"train": min(self.train, 128), "held_out": min(self.held_out, 256), "test": 256}
        return replace(self, name=f"toy{self.classes}", side=min(self.side, 16), **counts)

    def load(self, workspace: Workspace | None = None) -> Splits:
        """Images of shape (count, 3, side, side) in [−2, 2), on the device of the run in progress."""
        workspace, first = workspace or current_workspace(), self.sample * self.train
        is_real = self.name in cifar.CLASSES
        pool, test = cifar.load_cifar(self.name, workspace.cache) if is_real else _stand_in(self.classes)
        if first + self.train + self.held_out > len(pool) or (self.test or 0) > len(test):
            raise ValueError(
                f"{self} asks for more than the {len(pool)} training and {len(test)} test images."
            )
        parts = pool[first : first + self.train], pool[len(pool) - self.held_out :], test[: self.test]
        return Splits(*(_as_inputs(part.to(workspace.device), self.side) for part in parts))


def _as_inputs(pixels: Examples, side: int) -> Examples:
    # This scale is close to standardising, and bfloat16 holds every value exactly.
    images = pixels.x.permute(0, 3, 1, 2).float().sub_(128).div_(64)
    if side < 32 and len(images):
        images = F.avg_pool2d(images, 32 // side)
    return Examples(images.contiguous() if images.device.type == "mps" else images, pixels.y.clone())


@functools.cache
def _stand_in(classes: int) -> tuple[Examples, Examples]:
    """A coarse colour pattern for each class, under coarse and fine noise."""
    generator = torch.Generator().manual_seed(classes)
    count = sum(TOY_COUNTS)
    patterns = torch.randn(classes, 3, 2, 2, generator=generator)
    labels = torch.randint(classes, (count,), generator=generator)
    coarse = patterns[labels] + 0.5 * torch.randn(count, 3, 2, 2, generator=generator)
    images = F.interpolate(coarse, size=32) + 0.5 * torch.randn(count, 3, 32, 32, generator=generator)
    pixels = (128 + 40 * images).clamp(0, 255).byte().permute(0, 2, 3, 1).contiguous()
    train, test = Examples(pixels, labels).split(TOY_COUNTS[0])
    return train, test
