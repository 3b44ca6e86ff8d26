"""Defaults that depend on the model: how large an attack is worth trying, and how much work stays bearable."""

import math
from typing import NamedTuple

from gaussviz.attacks.base import Attack
from gaussviz.models.classifier import Classifier

LEVEL = 1 / 255


class Sizes(NamedTuple):
    """Each mapping is by norm."""

    budgets: dict[str, tuple[float, ...]]  # of a full evaluation's worst cases
    few_budgets: dict[str, tuple[float, ...]]  # those among them that any evaluation has
    radii: tuple[float, ...]  # at which certified accuracy is stated
    usual: dict[str, float]  # for a live attack
    detector_budget: float  # L∞, for making outliers look familiar


DIGITS = Sizes(
    {"linf": (0.025, 0.05, 0.1, 0.15, 0.2, 0.3), "l2": (0.1, 0.5, 1.0, 1.58, 2.0, 3.0)},
    {"linf": (0.05, 0.1), "l2": (1.58,)},
    (0.5, 1.0, 1.58),
    {"linf": 0.2, "l2": 3.0},
    0.1,
)
PHOTOS = Sizes(
    {"linf": (LEVEL, 2 * LEVEL, 4 * LEVEL, 8 * LEVEL, 0.1), "l2": (0.1, 0.25, 0.5, 1.0)},
    {"linf": (2 * LEVEL, 8 * LEVEL), "l2": (0.5,)},
    (36 * LEVEL, 72 * LEVEL, 108 * LEVEL),
    {"linf": 4 * LEVEL, "l2": 1.5},
    8 * LEVEL,
)


class Effort(NamedTuple):
    evaluated: int  # test images that an evaluation attacks
    crowd: int  # images in a crowd, and strange images that are made to look familiar
    steps: int  # of a live attack
    rivals: int  # classes that the search for the smallest attack heads for
    brisk: bool  # whether that search is quick enough to run unasked


_EFFORTS = (Effort(1000, 300, 40, 5, True), Effort(100, 30, 20, 2, True), Effort(50, 10, 10, 1, False))


def sizes(model: Classifier) -> Sizes:
    """Colour, or detail, leaves a classifier far easier to attack than small grey pictures do."""
    channels, height, width = model.card.shape
    return DIGITS if channels == 1 and height * width <= 32 * 32 else PHOTOS


def effort(model: Classifier, *, gpu: bool = True) -> Effort:
    """With `gpu` off, as on a CPU wherever the model is."""
    _, height, width = model.card.shape
    light = sizes(model) is DIGITS and model.traits.cheap
    architecture = model.card.architecture
    enlarged = architecture.reference is not None  # which sees even a small image large
    tier = 0 if light else 1 if height * width <= 64 * 64 and not enlarged else 2
    return _EFFORTS[max(0, tier - (gpu and model.device.type == "cuda"))]


def default_eps(model: Classifier, attack: Attack) -> float:
    """A budget that suits the model and the attack; infinite for an attack that needs none."""
    return sizes(model).usual[attack.ball.name] if attack.ball and attack.needs_budget else math.inf
