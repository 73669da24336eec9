"""Random vectors v at the model's output, whose covariance is the loss's curvature there.

Sent backward, v gives each block a gradient g̃ whose covariance is the Gauss-Newton matrix F. Under
cross-entropy F is the Fisher information: the covariance that the real gradients would have if the labels
came from the model itself. So one more backward pass gives `probe` a second null and a step's curvature.
"""

import numpy as np
import torch
from torch import Tensor

from jumpboard.growth.plumbing.labels import IGNORED
from jumpboard.growth.plumbing.losses import Scored

SKEW_ALLOWANCE = 4  # by simulation, enough for log-normal noise


class OutputNoise:
    """Draws v batch by batch, from one stream, so that batch sizes do not matter."""

    def __init__(self, seed: int) -> None:
        self.signs, self.labels = np.random.default_rng(seed).spawn(2)
        self.trace = 0.0  # Σ ‖v‖²
        self.expected = 0.0  # Σ ‖∂ℓ/∂output‖², as it would be if the model were right
        self.observed = 0.0  # that sum as it is, under the user's own loss
        self.powers: Tensor | None = None  # Σ s⁰, …, Σ s³ for that gradient s, where the targets are real
        self.is_curvature = False
        self.is_cross_entropy = False

    def draw(self, scored: Scored, targets: object) -> Tensor | None:
        """v, shaped as `scored.output`; None if the loss tells nothing about its curvature."""
        if scored.output is None or not scored.output.requires_grad:
            return None
        if scored.classes is not None:
            return self._for_cross_entropy(scored, scored.output.detach(), scored.classes)
        return self._for_any_loss(scored, scored.output, targets)

    @property
    def dispersion(self) -> float:
        """κ, such that the real gradients' covariance is about κF where the model is right."""
        measured = self.observed
        if self.powers is not None:
            # A sample that misses the long tail of skewed noise is off centre, and too narrow as well.
            count, (mean, square, cube) = self.powers[0], self.powers[1:] / self.powers[0]
            variance = square - mean**2
            skew_squared = (cube - 3 * mean * square + 2 * mean**3) ** 2 / variance**3
            # An output whose error is constant has no skew but that of rounding.
            excess = (skew_squared.where(variance > 1e-8 * square, 0) - 6 / count) / count.sqrt()
            measured *= 1 + SKEW_ALLOWANCE * max(excess.mean().item(), 0)
        return max(self.expected, measured) / self.trace if self.trace else 0.0

    def _for_cross_entropy(self, scored: Scored, logits: Tensor, classes: Tensor) -> Tensor:
        """±√p (p − e) for the likeliest class, plus the same for one drawn from the rest, with their weight.

        Drawing one label from p would do, but for an accurate model it would nearly never be an error.
        """
        self.is_curvature = self.is_cross_entropy = True
        labels = scored.labels.view(-1, *[1] * (classes.ndim - 1)).expand_as(classes).reshape(-1, 1)
        used = (classes.reshape(-1, 1) != IGNORED) & (labels > 0)
        random = torch.zeros(len(used), 3, dtype=logits.dtype)
        random[used[:, 0].cpu()] = torch.from_numpy(self.signs.random((int(used.sum()), 3))).to(logits.dtype)
        first, second, place = random.to(logits.device).split(1, dim=1)
        weight = used / labels.clamp(min=1).to(logits.dtype)

        p = logits.reshape(len(used), -1).softmax(1)
        top, likeliest = p.max(1, keepdim=True)
        running = p.scatter_(1, likeliest, 0).cumsum(1)
        rest, rest_squared = running[:, -1:], torch.linalg.vector_norm(p, dim=1, keepdim=True) ** 2
        other = torch.searchsorted(running, place * rest, right=True).clamp(max=p.shape[1] - 1)
        a, b = (
            (sign - 0.5).sign() * (share * weight).sqrt() for sign, share in ((first, top), (second, rest))
        )
        v = p.mul_(a + b).scatter_add_(1, other, -b).scatter_add_(1, likeliest, b * top - a * rest)

        # Written with `rest`, since 1 − top rounds to zero for a model that is very sure.
        variance = rest * (1 + top) - rest_squared
        self.trace += (weight * variance).sum().item()
        self.expected += (weight**2 * variance).sum().item()
        return v.view(logits.shape)

    def _for_any_loss(self, scored: Scored, output: Tensor, targets: object) -> Tensor | None:
        """Hξ for random signs ξ, scaled so that ‖v‖² = ξᵀHξ. It is exact if H has one eigenvalue but 0."""
        slope = _gradient(scored.losses.sum(), output, create_graph=True)
        if slope is None:
            return None
        size = len(scored.losses)
        axes = [
            axis
            for axis in range(output.ndim)
            if size not in output.shape or axis != output.shape.index(size)
        ]

        def each(x: Tensor) -> Tensor:
            return x.detach().sum(axes, keepdim=True) if axes else x.detach()

        signs = (
            torch.from_numpy(np.sign(self.signs.random(tuple(output.shape)) - 0.5))
            .to(output.dtype)
            .to(output.device)
        )
        bent = _gradient((slope * signs).sum(), output)
        others, weight = _other_classes(targets, output, self.labels)
        if bent is not None and bent.any():
            self.is_curvature = True
            v = bent * (each(bent * signs).clamp(min=0) / each(bent**2)).nan_to_num(0, 0).sqrt()
        else:  # a loss of straight pieces, such as a quantile's: see how it pulls from the other side
            if others is None and isinstance(targets, Tensor) and targets.numel() == output.numel():
                others = 2 * output.detach().reshape(targets.shape) - targets
            pull = _pull(scored, output, others)
            v = (
                signs
                * (slope.detach() ** 2 if pull is None else (-slope.detach() * pull).clamp(min=0)).sqrt()
            )
        # A variable with mean zero and the two values s and s′ has the variance −s s′.
        if (pull := _pull(scored, output, others)) is not None:
            self.expected += weight * each(-slope * pull).clamp(min=0).sum().item()
        else:
            s = slope.detach().cpu().double().reshape(-1, slope.shape[1] if slope.ndim == 2 else 1)
            powers = torch.stack([(s**power).sum(0) for power in range(4)])
            if self.powers is not None and self.powers.shape != powers.shape:  # outputs of varying length
                self.powers, powers = self.powers.sum(1, keepdim=True), powers.sum(1, keepdim=True)
            self.powers = powers if self.powers is None else self.powers + powers
        self.trace += v.square().sum().item()
        self.observed += slope.detach().square().sum().item()
        return v


def _gradient(value: Tensor, output: Tensor, create_graph: bool = False) -> Tensor | None:
    try:
        return torch.autograd.grad(
            value, output, retain_graph=True, create_graph=create_graph, allow_unused=True
        )[0]
    except RuntimeError:  # the loss has no second derivative
        return None


def _pull(scored: Scored, output: Tensor, targets: Tensor | None) -> Tensor | None:
    """∂ℓ/∂output, had the targets been these."""
    if targets is None or scored.with_targets is None:
        return None
    try:
        pull = _gradient(scored.with_targets(targets).sum(), output)
    except (ValueError, RuntimeError, IndexError):  # they were no classes after all
        return None
    return pull if pull is not None and pull.isfinite().all() else None


def _other_classes(
    targets: object, output: Tensor, random: np.random.Generator
) -> tuple[Tensor | None, float]:
    """Wrong labels, if the targets look like classes, and the weight that makes one of them stand for all."""
    if not isinstance(targets, Tensor):
        return None, 1.0
    classes = output.numel() // targets.numel()
    if classes > 1 and not targets.is_floating_point():
        shifts = torch.from_numpy(1 + (random.random(tuple(targets.shape)) * (classes - 1)).astype(int))
        labels = targets.long()
        others = torch.where(
            (labels >= 0) & (labels < classes), (labels + shifts.to(labels.device)) % classes, labels
        )
        return others.to(targets.dtype), 2 * (classes - 1) / classes
    if ((targets == 0) | (targets == 1)).all():
        is_one_hot = targets.ndim == 2 and targets.shape[1] > 1 and bool((targets.sum(1) == 1).all())
        return (targets.roll(1, 1), 2.0) if is_one_hot else ((targets == 0).to(targets.dtype), 1.0)
    return (-targets if (targets.abs() == 1).all() else None), 1.0
