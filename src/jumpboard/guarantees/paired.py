"""Whether a new model beats an old one, from their losses on the same held-out examples."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor, nn

from jumpboard.arguments import require_delta, require_positive
from jumpboard.growth.dependence import (
    SAY_SO,
    Reading,
    dependence_note,
    numbered,
    require_fixed_order,
    spread_of,
)
from jumpboard.growth.plumbing.answers import answers_of
from jumpboard.growth.plumbing.losses import LossFn
from jumpboard.growth.plumbing.modes import unwrap
from jumpboard.guarantees import lower_limits

ROUNDING = 1e-6  # how far float32 may carry a loss, as a share of its size


@dataclass(frozen=True)
class Verdict:
    """R(old) − R(new) ≥ `low` with probability 1 − `delta`, and likewise ≤ `high`. Its estimate is `gain`.

    `method` is "exact", "betting" or "asymptotic". If the sample cannot support a verdict, `withheld` says
    why. `old_loss`, `new_loss`, `old_accuracy` and `new_accuracy` are means over the `examples`; an accuracy
    is None where the targets are not classes. `repeats` counts the examples that are copies of earlier ones,
    and `groups` the independent pieces of evidence that all the examples make.
    """

    gain: float
    low: float
    standard_error: float
    examples: int
    delta: float
    bound: float | None
    high: float = math.inf
    method: str = ""
    withheld: str = ""
    old_loss: float | None = None
    new_loss: float | None = None
    old_accuracy: float | None = None
    new_accuracy: float | None = None
    repeats: int = 0
    groups: int | None = None

    @property
    def improved(self) -> bool:
        """Whether `low` > 0."""
        return self.low > 0

    @property
    def worse(self) -> bool:
        """Whether `high` < 0."""
        return self.high < 0

    @property
    def finite_sample(self) -> bool:
        """Whether the limits hold at any sample size, as they do for a loss with a known bound."""
        return self.bound is not None

    @property
    def vacuous(self) -> bool:
        """Whether `low` says no more than the loss's bound does."""
        return self.bound is not None and self.low <= -self.bound

    def __str__(self) -> str:
        measured = f"The mean gain on {self.examples:,} examples is {self.gain:.3g}"
        is_grouped = self.groups is not None and self.groups < self.examples
        notes = f" {dependence_note(self.examples, self.groups or 0)}" if is_grouped else ""
        if self.old_accuracy is not None and self.new_accuracy is not None:
            notes = f" The accuracy goes from {self.old_accuracy:.2%} to {self.new_accuracy:.2%}.{notes}"
        if self.withheld:
            return f"No verdict. {measured}, but {self.withheld}.{notes}"
        if self.vacuous and not self.worse:
            return f"No improvement shown. {measured}, but the bound is vacuous: use more examples.{notes}"
        word = "Improved" if self.improved else "Worse" if self.worse else "No improvement shown"
        limit = f"at most {self.high:.3g}" if self.worse else f"at least {self.low:.3g}"
        kind = "finite-sample" if self.finite_sample else "asymptotic; pass bound= for a finite-sample bound"
        confidence = f"with confidence {100 * (1 - self.delta):.10g}% ({kind})"
        return f"{word}. {measured}, and the true gain is {limit} {confidence}.{notes}"


@overload
def certify(old: nn.Module, new: nn.Module, batches: Iterable[Any], **options: Any) -> Verdict: ...
@overload
def certify(
    old: nn.Module, new: Sequence[nn.Module], batches: Iterable[Any], **options: Any
) -> list[Verdict]: ...
@overload
def certify(
    old: nn.Module, new: Mapping[Any, nn.Module], batches: Iterable[Any], **options: Any
) -> dict[Any, Verdict]: ...
def certify(  # type: ignore[misc]
    old: nn.Module,
    new: Any,
    batches: Iterable[Any],
    *,
    loss_fn: LossFn | None = None,
    delta: float = 0.05,
    bound: float | None = None,
    groups: Any = None,
) -> Any:
    """Limits for R(old) − R(new), from the differences D_i = ℓ(old, i) − ℓ(new, i) on `batches`.

    A loss that is only ever 0 or 1 gets McNemar's exact test. Any other loss in [0, `bound`] gets the betting
    bound of Waudby-Smith and Ramdas. Both hold at any sample size. Without `bound` the limits are Student's,
    widened where the differences are skewed or one-sided, and they hold only as the sample grows: no method
    can allow for a rare loss of any size.

    `new` may be a list or a dict of candidates. They share `delta` equally, and get a list or a dict of
    verdicts.

    Every example counts in the mean. Copies, and neighbours that share their luck, are one piece of evidence,
    which widens the limits; so are examples with one label in `groups`, if that is given.

    The examples must have had no part in training or choosing any of the models. The verdict is about these
    very models; to compare two ways of training, whose results vary with the seed, use `compare`.
    """
    _require_options(delta, bound)
    is_many = isinstance(new, Mapping | list | tuple)
    named = dict(new) if isinstance(new, Mapping) else dict(enumerate(new if is_many else [new]))
    if not named:
        raise ValueError("There are no candidates. Pass a model, or a list or dict of models, as `new`.")
    require_fixed_order(batches, groups)
    reading = Reading(groups)
    answers = answers_of(
        [unwrap(model) for model in (old, *named.values())], batches, loss_fn, reading=reading
    )
    accuracy = [None if math.isnan(value) else float(value) for value in answers.accuracy]
    verdicts = {}
    for row, name in enumerate(named, start=1):
        before, after = answers.losses[[0, row]]
        joined = reading.groups(
            before - after, eager=bound is None and not np.isin([before, after], (0, 1)).all()
        )
        verdict = _verdict(before, after, delta / len(named), bound, joined)
        verdicts[name] = replace(
            verdict, old_accuracy=accuracy[0], new_accuracy=accuracy[row], repeats=reading.repeats
        )
    return verdicts if isinstance(new, Mapping) else list(verdicts.values()) if is_many else verdicts[0]


def certify_losses(
    old: ArrayLike | Tensor,
    new: ArrayLike | Tensor,
    *,
    delta: float = 0.05,
    bound: float | None = None,
    groups: Any = None,
) -> Verdict:
    """`certify`, from the two models' losses on the same examples, in the same order.

    It sees no inputs, so it takes the examples as independent unless `groups` says otherwise.
    """
    _require_options(delta, bound)
    before, after = _as_pair(old, new)
    joined = np.arange(len(before)) if groups is None else numbered(groups, len(before))
    return _verdict(before, after, delta, bound, joined)


def bernstein_bound(
    old: ArrayLike | Tensor, new: ArrayLike | Tensor, *, bound: float = 1.0, delta: float = 0.05
) -> float:
    """R(old) − R(new) ≥ mean(D) − √(2 s² log(2/δ) / K) − 14 B log(2/δ) / (3 (K − 1)).

    This is the empirical Bernstein bound of Maurer and Pontil, for K differences D of losses in [0, B] with
    sample variance s². It is easier to read than the limits of `certify`, and weaker.
    """
    _require_options(delta, bound)
    return bound * lower_limits.bernstein_limit(_differences(*_as_pair(old, new), bound) / bound, delta)


def _require_options(delta: float, bound: float | None) -> None:
    require_delta(delta)
    if bound is not None:
        require_positive("bound", bound)


def _as_pair(old: ArrayLike | Tensor, new: ArrayLike | Tensor) -> tuple[np.ndarray, np.ndarray]:
    try:
        before, after = (
            np.array(x.detach().cpu().double().numpy() if isinstance(x, Tensor) else x, float)
            for x in (old, new)
        )
    except (TypeError, ValueError) as error:
        raise ValueError(f"Losses must be numbers, in a tensor, an array or a list: {error}") from error
    if before.ndim != 1 or before.shape != after.shape:
        raise ValueError(
            "Give each model one loss an example, in two vectors of one length; got shapes "
            f"{before.shape} and {after.shape}."
        )
    if not np.isfinite([before, after]).all():
        raise ValueError("A loss is NaN or infinite. Check the model and its inputs for such values.")
    return before, after


def _differences(old: np.ndarray, new: np.ndarray, bound: float | None) -> np.ndarray:
    if len(old) < 2:
        raise ValueError(f"A verdict needs at least 2 examples, and usually thousands; got {len(old)}.")
    if bound is None:
        return old - new
    losses = np.stack([old, new])
    clipped = losses.clip(0, bound)
    if len(outside := losses[np.abs(losses - clipped) > ROUNDING * bound]):
        raise ValueError(
            f"A loss of {outside[0]:.7g} lies outside [0, {bound:g}], so the bound does not hold. Use a "
            "bounded loss_fn (0-1, Brier, or clipped cross-entropy), or leave out `bound` for an asymptotic "
            "verdict. Do not raise `bound` to fit the losses seen: it must hold for every possible example."
        )
    return clipped[0] - clipped[1]


def _verdict(
    old: np.ndarray, new: np.ndarray, delta: float, bound: float | None, groups: np.ndarray
) -> Verdict:
    differences, unit, count = _differences(old, new, bound), bound or 1.0, int(groups.max()) + 1
    gain, spread = float(differences.mean()), spread_of(differences, groups)
    sides, withheld, is_independent = (differences / unit, -differences / unit), "", count == len(old)
    if is_independent and np.isin([old, new], (0, unit)).all():
        method, limits = "exact", [lower_limits.exact_limit(side, delta) for side in sides]
    elif bound is not None:
        method, limits = "betting", [lower_limits.grouped_limit(side, delta, groups) for side in sides]
    else:
        largest = float(np.abs([old, new]).max())
        method, limits = (
            "asymptotic",
            [lower_limits.asymptotic_limit(x, delta, largest, spread) for x in sides],
        )
        if gain and np.ptp(differences) <= ROUNDING * abs(gain):
            limits = [-math.inf, -math.inf]
            withheld = "every difference is the same, which says nothing of rarer ones: pass `bound`"
        elif max(limits) <= 0 and abs(gain) > 4 * spread.error and spread.freedom > 4:
            withheld = (
                "the differences are so skewed or one-sided that a few unseen examples could undo it: "
                "use more examples, or pass `bound`"
            )
    if max(limits) <= 0 and not is_independent and spread.freedom <= 4:
        withheld = f"a few groups of copies or neighbours hold most of them. {SAY_SO.rstrip('.')}"
    low, high, means = unit * limits[0], -unit * limits[1], (float(old.mean()), float(new.mean()))
    return Verdict(
        gain, low, spread.error, len(old), delta, bound, high, method, withheld, *means, groups=count
    )
