"""Exercise checkers: one module a chapter, one function an exercise, each taking the learner's function."""

import importlib
import pkgutil
import traceback
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
import torch

from jumpboard.teaching.reader import is_attended


class WrongAnswer(AssertionError):
    """The learner's function gives a wrong result."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows the hint alone, without a traceback through the checker."""
        return [f"Not yet. {self}"]


def check(exercise: str, answer: Callable[..., Any]) -> None:
    """Try the learner's function on the exercise named `chapter.exercise`."""
    checker = _checker(exercise)
    if not callable(answer):
        raise ValueError("Pass the function itself, without calling it: check(name, my_function).")
    try:
        _attempt(checker, answer)
    except NotImplementedError:
        print("Not attempted yet: replace `raise NotImplementedError` with your answer.")
    except WrongAnswer as wrong:
        if not is_attended():
            raise
        print(f"Not yet. {wrong}")
    else:
        print("Correct.")


def _attempt(checker: Callable[..., None], answer: Callable[..., Any]) -> None:
    try:
        checker(answer)
    except (TypeError, ValueError, LookupError, AttributeError, RuntimeError) as error:
        code = getattr(answer, "__code__", None)
        is_theirs = any(frame.f_code is code for frame, _ in traceback.walk_tb(error.__traceback__))
        if is_theirs or isinstance(error, NotImplementedError):
            raise  # the learner needs the traceback of their own code
        raise WrongAnswer(
            f"Your function's arguments or result differ in type or shape from the exercise's: {error}"
        ) from error


def expect(condition: object, hint: str) -> None:
    if not condition:
        raise WrongAnswer(hint)


def close(result: Any, expected: Any, *, rtol: float = 1e-5, atol: float = 1e-8) -> bool:
    """Whether two numbers, arrays or tensors have one shape and nearly the same values."""
    first, second = _numbers(result), _numbers(expected)
    return first.shape == second.shape and bool(np.allclose(first, second, rtol=rtol, atol=atol))


def expect_close(result: Any, expected: Any, hint: str, *, rtol: float = 1e-5, atol: float = 1e-8) -> None:
    got, wanted = _numbers(result).shape, _numbers(expected).shape
    expect(got == wanted, f"Your result has shape {got}, and it should have shape {wanted}.")
    expect(close(result, expected, rtol=rtol, atol=atol), hint)


def checkers_in(module: ModuleType) -> dict[str, Any]:
    """A chapter's checkers: the public functions that its module defines."""
    return {
        name: value
        for name, value in vars(module).items()
        if getattr(value, "__module__", None) == module.__name__ and not name.startswith("_")
    }


def _numbers(value: Any) -> np.ndarray:
    expect(value is not None, "Your function returned None. Is a `return` missing?")
    if isinstance(value, torch.Tensor):
        value = value.detach().cpu()
    try:
        numbers = np.asarray(value.tolist() if hasattr(value, "tolist") else value, dtype=float)
    except (TypeError, ValueError, RuntimeError) as error:
        raise WrongAnswer(f"Expected numbers, and your function returned {type(value).__name__}.") from error
    expect(
        not np.isnan(numbers).any(),
        "Your function returned NaN. Look for 0/0, ∞ − ∞, or the root or logarithm of a negative number.",
    )
    return numbers


def _checker(exercise: str) -> Callable[[Callable[..., Any]], None]:
    chapter, _, name = exercise.partition(".")
    chapters = [module.name for module in pkgutil.iter_modules(__path__)]
    if chapter not in chapters:
        raise ValueError(f"There are no exercises for {chapter!r}. The chapters are {', '.join(chapters)}.")
    checkers = checkers_in(importlib.import_module(f"{__name__}.{chapter}"))
    if name not in checkers:
        raise ValueError(f"{chapter} has no exercise {name!r}. It has {', '.join(checkers)}.")
    return checkers[name]
