"""Defaults that depend on the model: how large an attack is worth trying, and how much work stays bearable."""

from typing import NamedTuple

from gaussviz.attacks.settings import PAPER_EPS
from gaussviz.models.classifier import Classifier

LEVEL = 1 / 255


class Sizes(NamedTuple):
    """Each mapping is by norm."""

    budgets: dict[str, tuple[float, ...]]  # of an evaluation's sweep
    radii: tuple[float, ...]  # at which certified accuracy is stated
    usual: dict[str, float]  # for a live attack
    sliders: dict[str, tuple[float, float]]  # where the slider ends, and its step
    disguise: float  # L∞


STROKES = Sizes(
    {"linf": (0.025, 0.05, PAPER_EPS, 0.15, 0.2, 0.3), "l2": (PAPER_EPS, 0.5, 1.0, 1.58, 2.0, 3.0)},
    (0.5, 1.0, 1.58),
    {"linf": 0.2, "l2": 3.0},
    {"linf": (0.5, 0.005), "l2": (6.0, 0.05)},
    PAPER_EPS,
)
PHOTOS = Sizes(
    {"linf": (LEVEL, 2 * LEVEL, 4 * LEVEL, 8 * LEVEL, PAPER_EPS), "l2": (PAPER_EPS, 0.25, 0.5, 1.0)},
    (36 * LEVEL, 72 * LEVEL, 108 * LEVEL),
    {"linf": 4 * LEVEL, "l2": 1.5},
    {"linf": (32 * LEVEL, LEVEL), "l2": (6.0, 0.05)},
    8 * LEVEL,
)


class Effort(NamedTuple):
    evaluated: int  # test images that an evaluation attacks
    crowd: int  # images in a crowd, and strange images that are disguised
    steps: int  # of a live attack
    rivals: int  # classes that the search for the smallest attack heads for
    brisk: bool  # whether that search is quick enough to run unasked


_EFFORTS = (Effort(1000, 300, 40, 5, True), Effort(100, 30, 20, 2, True), Effort(10, 10, 10, 1, False))


def sizes(model: Classifier) -> Sizes:
    """Colour, or detail, leaves a classifier far easier to attack than small grey pictures do."""
    channels, height, width = model.card.shape
    return STROKES if channels == 1 and height * width <= 32 * 32 else PHOTOS


def effort(model: Classifier, *, gpu: bool = True) -> Effort:
    """With `gpu` off, as on a CPU wherever the model is."""
    _, height, width = model.card.shape
    light = sizes(model) is STROKES and model.card.architecture.backbone in ("lenet", "lipschitz")
    tier = 0 if light else 1 if height * width <= 64 * 64 else 2
    return _EFFORTS[max(0, tier - (gpu and model.device.type == "cuda"))]
