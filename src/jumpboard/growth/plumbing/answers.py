"""Several models' losses and accuracies on the same examples, from one reading of the batches."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from jumpboard.growth.dependence import Reading
from jumpboard.growth.plumbing.batches import Batch, read_batches, read_pieces
from jumpboard.growth.plumbing.losses import LossFn, accuracies, call, require_labels, require_loss_fn, score
from jumpboard.growth.plumbing.modes import evaluation


@dataclass(frozen=True, eq=False)
class Answers:
    """`losses` has a row a model and a column an example, and `cooled` has them at a temperature.

    A model's `accuracy` is NaN for regression.
    """

    losses: np.ndarray
    cooled: np.ndarray
    accuracy: np.ndarray


def answers_of(
    models: Sequence[nn.Module],
    batches: Iterable[Any],
    loss_fn: LossFn | None,
    *,
    temperature: float = 1.0,
    reading: Reading | None = None,
) -> Answers:
    """Examples without a label are left out. A `reading` is shown every batch."""
    require_loss_fn(loss_fn)
    tables = []
    with evaluation(*models):
        # In the batches' own precision, since the models may differ in device and dtype.
        for batch in read_batches(batches, nn.Identity()):
            tables.append([_answer(model, batch, loss_fn, temperature) for model in models])
            if reading:
                reading.add(batch, tables[-1][0][-1] > 0)
    losses, cooled, right, labelled = np.concatenate(tables, axis=2).transpose(1, 0, 2)
    if (labelled != labelled[0]).any():
        raise ValueError("The models score different examples of one batch. Pass your own loss_fn.")
    kept = labelled[0] > 0
    require_labels(int(kept.sum()))
    return Answers(losses[:, kept], cooled[:, kept], right[:, kept].mean(1))


def _answer(model: nn.Module, batch: Batch, loss_fn: LossFn | None, temperature: float) -> np.ndarray:
    """Four rows: each example's loss, that at the temperature, its accuracy, and whether it has a label."""
    parts = []
    for piece in read_pieces([batch], model):
        scored = score(model, piece, call(model, piece), loss_fn)
        cooled = scored.losses if temperature == 1 else scored.changed(lambda x: x / temperature)
        rows = scored.losses, cooled, accuracies(model, piece, scored), scored.labels > 0
        parts.append(torch.stack([row.detach().cpu().double() for row in rows]))
    return torch.cat(parts, dim=1).numpy()
