"""One loss an example, for classifiers, language models and the user's own loss."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from jumpboard.growth.huggingface import calling as huggingface
from jumpboard.growth.plumbing.batches import Batch, map_tensors, read_pieces, tensors_in
from jumpboard.growth.plumbing.labels import IGNORED, CrossEntropy, class_labels, could_be_logits
from jumpboard.growth.plumbing.modes import evaluation, unwrap
from jumpboard.growth.plumbing.predictions import (
    candidates,
    prediction_in,
    refuse_probabilities,
    with_prediction,
)

LossFn = Callable[[Any, Any], Tensor]


class NonFiniteLossError(ValueError):
    """A loss is NaN or infinite."""


@dataclass(frozen=True)
class Scored:
    """A batch's losses, and how many labels each one averages. An example with none counts for nothing."""

    losses: Tensor
    labels: Tensor
    changed: Callable[[Callable[[Tensor], Tensor]], Tensor]  # the losses, after a change to the prediction
    output: Tensor | None = None  # the prediction; under cross-entropy, with its classes last
    classes: Tensor | None = None  # under cross-entropy: the right class at each position, or IGNORED
    with_targets: Callable[[Any], Tensor] | None = None  # under the user's own loss: that, for other targets


def at_least_float32(x: Tensor) -> Tensor:
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def call(model: nn.Module, batch: Batch) -> Any:
    """The model's output on a batch, which is left intact for the next model."""
    args, kwargs = map_tensors(torch.clone, (batch.args, batch.kwargs))
    try:
        return model(*args, **(huggingface.extra_arguments(model, batch) | kwargs))
    except (RuntimeError, IndexError) as error:
        if isinstance(error, torch.OutOfMemoryError):
            raise
        shapes = [tuple(x.shape) for x in tensors_in((args, kwargs))]
        raise ValueError(f"The model fails on a batch whose inputs have shapes {shapes}: {error}") from error


def require_loss_fn(loss_fn: Any) -> None:
    if loss_fn is not None and (not callable(loss_fn) or isinstance(loss_fn, type)):
        raise ValueError(
            f"loss_fn must be a function (output, targets) -> one loss an example, not {loss_fn!r}. For "
            "squared "
            'error, pass loss_fn=torch.nn.MSELoss(reduction="none"). For cross-entropy, leave it out.'
        )


def score(
    model: nn.Module, batch: Batch, output: Any, loss_fn: LossFn | None, *, check: bool = True
) -> Scored:
    """Score the `output` of `model` on `batch`, and refuse losses that are not finite or not one each."""
    require_loss_fn(loss_fn)
    if loss_fn is None or isinstance(loss_fn, CrossEntropy):
        scored = _cross_entropy(model, batch, output, loss_fn or CrossEntropy())
    else:
        scored = _own_loss(model, batch, output, loss_fn)
    if check and not scored.losses.isfinite().all():
        raise NonFiniteLossError(
            "A loss is NaN or infinite, not finite. Check the inputs, the targets and the model's weights "
            "for such values; in float16, try bfloat16 or float32."
        )
    if batch.counted is None:
        return scored
    counted = torch.from_numpy(batch.counted).to(scored.losses.device)
    return replace(scored, losses=scored.losses * counted, labels=scored.labels * counted)


def scores(
    model: nn.Module, batches: Iterable[Any], loss_fn: LossFn | None, *, check: bool = True
) -> Iterator[Scored]:
    """Call it inside `evaluation`, on an unwrapped model."""
    return (
        score(model, batch, call(model, batch), loss_fn, check=check) for batch in read_pieces(batches, model)
    )


def mean_loss(model: nn.Module, batches: Iterable[Any], loss_fn: LossFn | None = None) -> float:
    """The mean over examples of the loss, in evaluation mode."""
    model = unwrap(model)
    total, count = 0.0, 0
    with evaluation(model):
        for scored in scores(model, batches, loss_fn):
            total += scored.losses.cpu().double().sum().item()
            count += int(scored.labels.count_nonzero())
    require_labels(count)
    return total / count


def accuracies(model: nn.Module, batch: Batch, scored: Scored) -> Tensor:
    """Each example's share of labels that the largest output gets right; NaN if there are no classes."""
    logits, classes = scored.output, scored.classes
    unknown = torch.full_like(scored.losses, torch.nan)
    if logits is None:
        return unknown
    if classes is None:
        try:
            logits, classes = class_labels(model, batch, logits, CrossEntropy(), ignore_strays=True)
        except ValueError:
            return unknown
    right, labelled = (
        x.reshape(batch.size, -1).sum(1) for x in (logits.argmax(-1) == classes, classes != IGNORED)
    )
    return right / labelled


def require_labels(count: int) -> None:
    if not count:
        raise ValueError(f"No examples to score: every label is {IGNORED} or padding. Pass labelled batches.")


def _the_prediction(output: Any, suits: Callable[[Tensor], bool]) -> Tensor:
    if (found := prediction_in(output, suits)) is None:
        shapes = [tuple(x.shape) for x in candidates(output)]
        what = (
            f"several tensors, of shapes {shapes}. Which are its logits"
            if shapes
            else "no logits. What is its prediction"
        )
        raise ValueError(
            f"The model returns a {type(output).__name__} with {what}? Say so, as in loss_fn=lambda output, "
            "y: "
            'torch.nn.functional.cross_entropy(output[1], y, reduction="none").'
        )
    return found


def _cross_entropy(model: nn.Module, batch: Batch, output: Any, options: CrossEntropy) -> Scored:
    """Cross-entropy, averaged within each example over its labelled tokens or pixels."""
    raw = _the_prediction(output, lambda x: could_be_logits(x, batch.targets))
    logits, classes = class_labels(model, batch, raw, options)
    refuse_probabilities(logits, -1)
    logits = at_least_float32(logits)
    targets = batch.targets.to(logits.dtype) if batch.targets.is_floating_point() else classes.reshape(-1)
    labels = (classes != IGNORED).reshape(batch.size, -1).sum(1)

    def changed(change: Callable[[Tensor], Tensor]) -> Tensor:
        losses = functional.cross_entropy(
            change(logits).reshape(-1, logits.shape[-1]), targets, reduction="none"
        )
        return losses.reshape(len(labels), -1).sum(1) / labels.clamp(min=1)

    return Scored(changed(lambda x: x), labels, changed, logits, classes)


def _own_loss(model: nn.Module, batch: Batch, output: Any, loss_fn: LossFn) -> Scored:
    """The user's function gets the whole output. One of PyTorch's own losses gets the prediction alone."""
    stock = getattr(loss_fn, "func", loss_fn)
    if getattr(stock, "__module__", "").startswith("torch.nn"):
        output, batch = _for_stock_loss(model, batch, output, stock)
    given = at_least_float32(output).clone() if isinstance(output, Tensor) else output
    batch = replace(batch, args=(), kwargs={})  # what is returned must not keep the inputs alive

    def matters(x: Tensor) -> bool:
        with torch.no_grad():
            other = with_prediction(given, x, x.roll(1) / 2 + x.detach().mean() / 4)
            return not torch.equal(loss_fn(given, batch.targets), loss_fn(other, batch.targets))

    found = prediction_in(given, matters)

    def averaged(output: Any, targets: Any) -> tuple[Tensor, Tensor]:
        losses = loss_fn(output, targets)
        return _one_an_example(losses, found, candidates(given), replace(batch, targets=targets), loss_fn)

    def changed(change: Callable[[Tensor], Tensor]) -> Tensor:
        assert found is not None
        return averaged(with_prediction(given, found, change(at_least_float32(found))), batch.targets)[0]

    return Scored(*averaged(given, batch.targets), changed, found, None, lambda y: averaged(given, y)[0])


def _for_stock_loss(model: nn.Module, batch: Batch, output: Any, stock: Any) -> tuple[Tensor, Batch]:
    y = batch.targets
    is_cross_entropy = isinstance(stock, nn.CrossEntropyLoss) or stock is functional.cross_entropy
    found = _the_prediction(
        output, lambda x: could_be_logits(x, y) if is_cross_entropy else x.numel() == y.numel()
    )
    if found is not output and is_cross_entropy and found.ndim == 3 and huggingface.pretrained_part(model):
        ignored = getattr(stock, "ignore_index", IGNORED)
        found, y = class_labels(model, batch, found, CrossEntropy(ignore_index=ignored))
        found, y = found.movedim(-1, 1), y.masked_fill(y == IGNORED, ignored)
    elif found is not output and isinstance(y, Tensor) and found.numel() == y.numel():
        found = found.reshape(y.shape)
    if is_cross_entropy or isinstance(stock, nn.BCEWithLogitsLoss):
        refuse_probabilities(found, 1 if is_cross_entropy and found.ndim > 1 else None)
    return found, replace(batch, targets=y)


def _one_an_example(
    losses: Any, output: Tensor | None, outputs: list[Tensor], batch: Batch, loss_fn: LossFn
) -> tuple[Tensor, Tensor]:
    """Average a loss with a value for each pixel or token over the labelled ones, and count those."""
    targets = batch.targets if isinstance(batch.targets, Tensor) else None
    if isinstance(losses, Tensor) and targets is not None and losses.shape == (targets.numel(),):
        losses = losses.reshape(targets.shape)
    most = max([batch.size, *(x.numel() for x in tensors_in((outputs, batch.targets)))])
    if not isinstance(losses, Tensor) or losses.shape[:1] != (batch.size,) or losses.numel() > most:
        got = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
        raise ValueError(
            f"loss_fn must return one loss an example, pixel or token, with the {batch.size} examples on the "
            f'first axis, but returned {got}. Use reduction="none", with shapes that match.'
        )
    losses, labelled = at_least_float32(losses), torch.ones_like(losses, dtype=torch.bool)
    if targets is not None and output is not None and not targets.is_floating_point():
        classes = output.numel() // targets.numel()
        if targets.ndim == 2 and losses.shape == targets[:, 1:].shape:  # the loss predicts the next token
            targets = targets[:, 1:]
        if classes > 1 and targets.shape == losses.shape:
            void = (
                (targets < 0) | (targets >= classes) | (targets == getattr(loss_fn, "ignore_index", IGNORED))
            )
            labelled = ~(void & (losses == 0))
    labels = labelled.reshape(batch.size, -1).sum(1)
    return losses.reshape(batch.size, -1).sum(1) / labels.clamp(min=1), labels
