"""How a model is trained."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from jumpboard.limits import require_size

CHOICES = {"optimiser": ("sgd", "adam"), "schedule": ("triangular", "constant")}
WARM_UP = 0.2  # the share of a triangular schedule that rises


@dataclass(frozen=True)
class Recipe:
    """Give the length as `epochs` or as `steps`.

    An epoch is as many whole batches as the examples fill, in a fresh order. "sgd" has Nesterov momentum and
    adds the weight decay to the gradient; "adam" decouples it (AdamW), and `momentum` is its β₁. The
    "triangular" rate rises linearly to `learning_rate` over the first fifth of the steps and then falls to
    zero. `augment` flips images and shifts them by up to four pixels. `clip` bounds the gradient's norm.
    """

    epochs: float | None = None
    steps: int | None = None
    batch_size: int = 128
    optimiser: str = "sgd"
    learning_rate: float = 0.1
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: str = "triangular"
    augment: bool = False
    clip: float | None = None

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("Give a recipe either `epochs` or `steps`.")
        for name in ("epochs", "steps", "learning_rate", "weight_decay", "clip"):
            if not 0 <= (getattr(self, name) or 0) < math.inf:
                raise ValueError(f"`{name}` must be finite and not negative; it is {getattr(self, name)}.")
        if self.batch_size < 1 or not 0 <= self.momentum < 1:
            raise ValueError(f"{self} needs a batch size of at least 1 and a momentum in [0, 1).")
        for name, choices in CHOICES.items():
            if getattr(self, name) not in choices:
                raise ValueError(
                    f"There is no {name} {getattr(self, name)!r}; choose from {', '.join(choices)}."
                )

    def toy(self) -> "Recipe":
        """A dozen updates on toy data."""
        epochs, steps = self.epochs and min(self.epochs, 3), self.steps and min(self.steps, 12)
        return replace(self, epochs=epochs, steps=steps, batch_size=min(self.batch_size, 32))

    def steps_an_epoch(self, examples: int) -> int:
        return max(1, examples // self.batch_size)

    def total_steps(self, examples: int) -> int:
        if self.epochs is None:
            return int(self.steps or 0)
        return round(self.epochs * self.steps_an_epoch(examples))

    def rates(self, examples: int) -> Tensor:
        """The learning rate of every step."""
        steps = self.total_steps(examples)
        require_size("The recipe's number of steps", steps)
        if self.schedule == "constant":
            return torch.full((steps,), self.learning_rate, dtype=torch.float32)
        done = (torch.arange(steps, dtype=torch.float32) + 0.5) / max(steps, 1)
        return self.learning_rate * torch.minimum(done / WARM_UP, (1 - done) / (1 - WARM_UP))
