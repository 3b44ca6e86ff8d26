"""Checks that turn a mistaken setting into one sentence."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor

from gaussviz.attacks.geometry import Ball
from gaussviz.data.split import NO_CLASS
from gaussviz.errors import InputError
from gaussviz.models.classifier import Classifier

OBJECTIVES = ("push", "pull")
MAX_STEPS = 100_000


def parse_eps(text: str) -> float:
    """A number, or a fraction such as 8/255."""
    top, slash, bottom = text.partition("/")
    try:
        eps = float(top) / (float(bottom) if slash else 1)
    except (ValueError, ZeroDivisionError) as error:
        raise InputError(f"ε must be a number such as 0.1 or 8/255, not '{text}'.") from error
    if not math.isfinite(eps):
        raise InputError(f"ε must be a finite number of 0 or more, not '{text}'.")
    return eps


def check_eps(eps: float, ball: Ball, shape: Sequence[int]) -> float:
    if not isinstance(eps, Real) or not math.isfinite(eps) or eps < 0:
        raise InputError(f"ε must be a finite number of 0 or more, not {eps!r}.")
    largest = float(ball.size(torch.ones(1, *shape)))
    if eps > largest:
        hint = f"; for {eps:g} grey levels write {eps:g}/255" if eps <= 255 else ""
        raise InputError(f"Pixels run from 0 to 1, so an {ball.symbol} ε can be {largest:g} at most{hint}.")
    return eps


def check_steps(steps: int) -> int:
    if not isinstance(steps, Integral) or steps < 1:
        raise InputError(f"The number of steps must be a whole number of 1 or more, not {steps}.")
    if steps > MAX_STEPS:
        raise InputError(f"The number of steps can be {MAX_STEPS:,} at most.")
    return steps


@torch.inference_mode(False)  # gradients will be taken through these
def check_classes(model: Classifier, classes: Tensor | int, count: int, what: str, lowest: int = NO_CLASS) -> Tensor:
    """One class index for each of `count` images, on the model's device."""
    malformed = InputError(f"The {what} must be whole numbers, one for each of the {count} images.")
    try:
        indices, highest = torch.as_tensor(classes), len(model.classes) - 1
    except (TypeError, ValueError, RuntimeError) as error:
        raise malformed from error
    if indices.is_floating_point() or indices.shape not in ((), (count,)):
        raise malformed
    indices = indices.long().to(model.device)
    if ((indices < lowest) | (indices > highest)).any():
        raise InputError(f"The {what} must be class indices from 0 to {highest}.")
    return indices.expand(count).clone()
