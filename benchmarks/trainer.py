"""The book's trainer against the loop that a tutorial would write. Random images cost what real ones do."""

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.timing import Race
from jumpboard.lab.examples import Examples
from jumpboard.lab.loop import Job
from jumpboard.lab.recipe import Recipe
from jumpboard.lab.resnet import ResNet
from jumpboard.lab.trainer import run_job
from jumpboard.lab.tuning import default_tuning
from jumpboard.lab.workspace import Workspace


class Pictures(Dataset):
    """Served one at a time, as torchvision serves CIFAR-10."""

    def __init__(self, pixels: Tensor, labels: Tensor) -> None:
        self.pixels, self.labels = pixels.numpy(), labels.tolist()
        moves = [transforms.RandomCrop(32, padding=4), transforms.RandomHorizontalFlip()]
        self.prepare = transforms.Compose([*moves, transforms.ToTensor(), transforms.Normalize(0.5, 0.25)])

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, at: int) -> tuple[Tensor, int]:
        return self.prepare(Image.fromarray(self.pixels[at])), self.labels[at]


def textbook(model: nn.Module, loader: DataLoader, epochs: int, device: str) -> None:
    optimiser = torch.optim.SGD(model.to(device).parameters(), 0.01, momentum=0.9, nesterov=True)
    for _ in range(epochs):
        for x, y in loader:
            optimiser.zero_grad()
            F.cross_entropy(model(x.to(device)), y.to(device)).backward()
            optimiser.step()


def ours(model: nn.Module, examples: Examples, recipe: Recipe, device: str) -> None:
    workspace = Workspace(torch.device(device))
    if run_job(Job(model, examples, recipe, 0), workspace, default_tuning(workspace.device)).diverged:
        raise RuntimeError("The training diverged and stopped early, so its time means nothing.")


def races(device: str, toy: bool) -> Iterator[Race]:
    on_gpu = device == "cuda"
    count, epochs = (128, 1) if toy else (50_000, 10) if on_gpu else (1024, 1)
    pixels, labels = torch.randint(256, (count, 32, 32, 3), dtype=torch.uint8), torch.randint(10, (count,))
    workers = min(8, os.cpu_count() or 1) if on_gpu and not toy else 0
    options: dict[str, Any] = {
        "num_workers": workers,
        "persistent_workers": workers > 0,
        "pin_memory": workers > 0,
    }
    loader = DataLoader(Pictures(pixels, labels), 128, shuffle=True, drop_last=True, **options)
    examples = Examples((pixels.permute(0, 3, 1, 2) - 127.5) / 64, labels)
    recipe = Recipe(epochs=epochs, learning_rate=0.01, schedule="constant", augment=True)
    for shape in [ResNet(8, 2)] if toy else [ResNet(20)] if on_gpu else [ResNet(20), ResNet(20, 4)]:
        contenders = {
            "the textbook loop": functools.partial(textbook, shape.build(10), loader, epochs, device)
        }
        for size in (128, 512) if on_gpu else (128,):
            arguments = shape.build(10), examples, replace(recipe, batch_size=size), device
            contenders[f"the trainer, batches of {size}"] = functools.partial(ours, *arguments)
        yield Race(
            f"ResNet-{shape.depth} of width {shape.width}, {epochs * count:,} images", contenders, device
        )
