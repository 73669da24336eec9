"""Made-up examples for which the right verdict is known, however they depend on each other."""

import torch
from torch import Tensor, nn

from jumpboard.lab.seeding import seeded

DEPENDENT = ("exact repeats", "near copies, shuffled", "views in order", "a series")
KINDS = ("independent", "sorted by class", *DEPENDENT)
VIEWS = 8


def teacher(sharpness: float = 1.0) -> nn.Module:
    """P(y = 1) = sigmoid(sharpness × (x₀ + x₁)). At sharpness 1 it is the truth, and no block can help it."""
    with seeded(0):
        model = nn.Sequential(nn.Linear(4, 8, bias=False), nn.Identity(), nn.Linear(8, 2, bias=False))
    wanted = sharpness * torch.tensor([[0.0, 0, 0, 0], [1, 1, 0, 0]])
    model.get_parameter("2.weight").data = wanted @ model.get_parameter("0.weight").detach().pinverse()
    return model


def equally_good() -> list[nn.Module]:
    """Each reads one of the two features that matter."""
    with seeded(0):
        models = [nn.Linear(4, 2, bias=False) for _ in range(2)]
    for feature, model in enumerate(models):
        model.weight.data.zero_()[1, feature] = 1
    return list(models)


def draw(kind: str, count: int, seed: int) -> tuple[Tensor, Tensor]:
    """Taken alone, each example follows the teacher. `count` is a multiple of 8."""
    with seeded(seed):
        x, luck, order = torch.randn(count, 4), torch.randn(count), torch.arange(count)
        if kind == "a series":
            for at in range(1, count):
                x[at], luck[at] = (0.9 * each[at - 1] + 0.19**0.5 * each[at] for each in (x, luck))
        elif kind in DEPENDENT:
            spread = {"exact repeats": 0, "near copies, shuffled": 0.01, "views in order": 0.5}[kind]
            x = (x[order // VIEWS] + spread * torch.randn(count, 4)) / (1 + spread**2) ** 0.5
            luck, order = luck[order // VIEWS], order if kind == "views in order" else torch.randperm(count)
    y = (torch.special.ndtr(luck) < (x[:, 0] + x[:, 1]).sigmoid()).long()
    order = y.argsort(stable=True) if kind == "sorted by class" else order
    return x[order], y[order]
