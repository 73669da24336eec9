"""Match a model's logits with the class that each of their positions should predict."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from jumpboard.growth.huggingface import calling as huggingface
from jumpboard.growth.plumbing.batches import Batch

IGNORED = -100
OWN_LOSS = "Pass loss_fn=lambda output, targets: ..., returning one loss an example."


@dataclass(frozen=True)
class CrossEntropy:
    """The default loss, with options: `loss_fn=CrossEntropy(class_axis=1, ignore_index=255)`.

    `class_axis` is needed only where the shapes leave it open. Labels equal to `ignore_index` count for
    nothing.
    """

    class_axis: int | None = None
    ignore_index: int = IGNORED

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        """The loss at each position."""
        logits = logits.movedim(1 if self.class_axis is None else self.class_axis, 1)
        return functional.cross_entropy(logits, targets, ignore_index=self.ignore_index, reduction="none")


def could_be_logits(x: Tensor, targets: object) -> bool:
    """Whether it has the targets' shape, but for an axis of classes."""
    if not isinstance(targets, Tensor):
        return False
    if targets.is_floating_point():
        return x.shape == targets.shape
    shapes = targets.shape, targets.squeeze(1).shape if targets.ndim > 1 else None
    return any(x.shape[axis] > 1 and x.select(axis, 0).shape in shapes for axis in range(1, x.ndim))


def class_labels(
    model: nn.Module, batch: Batch, logits: Tensor, options: CrossEntropy, *, ignore_strays: bool = False
) -> tuple[Tensor, Tensor]:
    """The logits with their classes last, and each position's class or IGNORED."""
    targets = batch.targets
    if not isinstance(targets, Tensor):
        raise ValueError(
            f"Cross-entropy needs a tensor of targets, not a {type(targets).__name__}. {OWN_LOSS}"
        )
    if targets.is_floating_point():
        fits = logits.ndim == 2 and logits.shape == targets.shape and logits.shape[1] > 1
        if not fits or (targets < 0).any() or ((targets.sum(1) - 1).abs() > 1e-2).any():
            raise ValueError(
                "The default loss is cross-entropy, but the targets are not classes or probabilities. "
                f"{OWN_LOSS}"
            )
        return logits, targets.argmax(1)
    targets = targets.long()
    if targets.ndim == logits.ndim > 1 and targets.shape[1] == 1:
        targets = targets[:, 0]
    targets = targets.masked_fill(targets == options.ignore_index, IGNORED)
    logits = logits.movedim(_class_axis(model, logits, targets, options.class_axis), -1)
    classes = logits.shape[-1]
    if targets.ndim == 2:
        targets = _token_targets(model, batch, targets)
    if classes < 2:
        raise ValueError(f"The model has a single output, and cross-entropy needs two or more. {OWN_LOSS}")
    strays = (targets != IGNORED) & ((targets < 0) | (targets >= classes))
    if strays.any() and not ignore_strays:
        stray = int(targets[strays][0])
        raise ValueError(
            f"The model has {classes} classes, but one label is {stray}. Number them from 0 to "
            f"{classes - 1}, or give the model a new head. If {stray} marks what to skip, pass "
            f"loss_fn=jumpboard.growth.CrossEntropy(ignore_index={stray})."
        )
    return logits, targets.masked_fill(strays, IGNORED)


def _class_axis(model: nn.Module, logits: Tensor, targets: Tensor, named: int | None) -> int:
    axes = [axis for axis in range(1, logits.ndim) if logits.select(axis, 0).shape == targets.shape]
    if named is not None:
        axes = [axis for axis in axes if named in (axis, axis - logits.ndim)]
    elif len(axes) > 1 and logits.ndim == 3 and huggingface.pretrained_part(model) is not None:
        return -1  # the library's own order for tokens
    if len(axes) == 1:
        return axes[0]
    shapes = f"outputs {tuple(logits.shape)} for targets {tuple(targets.shape)}"
    if not axes:
        raise ValueError(
            f"Found no class axis in {shapes}: the other axes must match the targets'. {OWN_LOSS}"
        )
    raise ValueError(
        f"Which is the class axis of {shapes}? It could be {' or '.join(map(str, axes))}. "
        f"Say so, as in loss_fn=jumpboard.growth.CrossEntropy(class_axis={axes[0]})."
    )


def _token_targets(model: nn.Module, batch: Batch, targets: Tensor) -> Tensor:
    """The label that each position should predict, with padding ignored."""
    part = huggingface.pretrained_part(model)
    if part is not None and getattr(part.config, "is_encoder_decoder", False):
        return targets
    mask = batch.kwargs.get("attention_mask")
    padding = mask == 0 if isinstance(mask, Tensor) and mask.shape == targets.shape else None
    if padding is not None:
        targets = targets.masked_fill(padding, IGNORED)
    ids = batch.args[0] if batch.args else batch.kwargs.get("input_ids")
    repeats_input = (
        isinstance(ids, Tensor)
        and ids.shape == targets.shape
        and bool(((ids == targets) | (targets == IGNORED)).all())
    )
    if part is None:
        shift = repeats_input and not batch.args
    else:
        shift = huggingface.is_causal(model) and (repeats_input or not batch.args)
    if shift:
        targets = functional.pad(targets[:, 1:], (0, 1), value=IGNORED)
    return targets if padding is None else targets.masked_fill(padding, IGNORED)
