"""What every attack has in common, and the checks that turn a mistaken setting into one sentence."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral, Real

import torch
from torch import Tensor

from gaussviz.attacks.geometry import Ball
from gaussviz.attacks.pgd import Objective
from gaussviz.data.images import NO_CLASS
from gaussviz.errors import InputError
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier

Frame = tuple[Tensor, Tensor | None]  # images (N, C, H, W), and their features (N, d) if the attack has them anyway


@dataclass(frozen=True)
class AttackInputs:
    """Checked, and on the model's device."""

    images: Tensor  # (N, C, H, W)
    labels: Tensor  # (N,)
    targets: Tensor | None  # (N,)
    objective: Objective
    eps: float | None  # None only for an attack that needs no budget
    steps: int
    step_size: float | None
    seed: int | None
    settles: bool = False  # no frame may give up what an earlier one has reached
    listener: Listener = QUIET  # for an attack that is long between two frames


class Attack(ABC):
    """A way to change images. Whether it succeeded is judged outside it."""

    title: str
    summary: str = ""  # completes a sentence that starts with the title
    ball: Ball | None  # the kind of its budget; None for everyday damage, whose steps are severities
    steps: int = 1  # by default
    adjustable_steps = False  # it yields a frame for each of as many steps as the user chooses
    needs_budget = True
    can_push = True  # it follows the objective that it is given
    takes_outliers = True  # images that belong to no class

    @abstractmethod
    def run(self, model: Classifier, inputs: AttackInputs) -> Iterator[Frame]:
        """Every frame after the start, within the budget and [0, 1]."""


OBJECTIVES = ("push", "pull")
DEFAULT_OBJECTIVE = "pull"
MAX_STEPS = 100_000


def settles(attack: Attack, objective: str, step_size: float | None) -> bool:
    """A pull in many steps keeps its gains. A push, or a step size of the user's, gives the textbook's iterates."""
    return attack.adjustable_steps and objective == "pull" and step_size is None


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
