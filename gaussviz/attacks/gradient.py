"""The attacks that follow a gradient: PGD, FGSM, and Carlini and Wagner's L2 attack (2017) through advertorch."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch

from gaussviz.attacks.base import Attack, AttackInputs, Frame
from gaussviz.attacks.geometry import L2, LINF, Ball, per_image
from gaussviz.attacks.outcomes import Outcome, progress
from gaussviz.attacks.pgd import Iterate, pgd, step_within
from gaussviz.attacks.steering import steering_copy
from gaussviz.models.classifier import Classifier

_MOMENTUM = 0.5  # it damps the zigzag across a narrow ridge
_IN_DOUBT = 0.25  # a success on the steering copy by less than this may be none on the network


def _settled(model: Classifier, inputs: AttackInputs, path: Iterator[Iterate], doubt: float) -> Iterator[Iterate]:
    """The `path`, on which each image waits while its iterates are milder, or fool the model less, than one before.

    Steps of a fixed size overshoot a small island, and would be on it only every other time. A success is given
    up only for one by more than `doubt`.
    """
    shown, reached = None, torch.zeros_like(inputs.labels)
    for point in path:
        level = progress(model, model.scores_all(point.features), inputs.labels, inputs.targets)
        if shown is not None:
            waits = (level < reached) | ((reached == Outcome.FOOLED) & (point.value < shown.value.clamp(min=doubt)))
            point = Iterate(
                torch.where(per_image(waits), shown.images, point.images),
                torch.where(waits[:, None], shown.features, point.features),
                torch.where(waits, shown.value, point.value),
            )
        shown, reached = point, torch.maximum(level, reached)
        yield shown


class Pgd(Attack):
    """Projected gradient descent (Madry et al. 2018)."""

    ball: Ball
    steps, adjustable_steps = 40, True

    def __init__(self, ball: Ball) -> None:
        self.title, self.ball = f"PGD {ball.symbol}", ball
        self.summary = f"takes many small steps, and limits {ball.limits}"

    def run(self, model: Classifier, inputs: AttackInputs) -> Iterator[Frame]:
        images, eps, start = inputs.images, inputs.eps or 0.0, None
        size = min(eps, 2.5 * eps / inputs.steps) if inputs.step_size is None else inputs.step_size
        if inputs.seed is not None:
            start = images + eps * self.ball.sample(images, torch.Generator().manual_seed(inputs.seed))
        steering = steering_copy(model, images, self.ball, eps if inputs.steps > 1 else 0, inputs.steps)
        momentum = _MOMENTUM if inputs.settles else 0
        path = pgd(steering, images, inputs.objective, self.ball, eps, [size] * inputs.steps, start, momentum)
        if inputs.settles:
            path = _settled(model, inputs, path, 0 if steering is model else _IN_DOUBT)
        return ((point.images, point.features if steering is model else None) for point in islice(path, 1, None))


class Fgsm(Pgd):
    """The fast gradient sign method (Goodfellow et al. 2015): PGD in one step of the whole budget."""

    steps, adjustable_steps = 1, False

    def __init__(self) -> None:
        self.title, self.summary, self.ball = "FGSM", "takes one step along the gradient's sign", LINF

    def run(self, model: Classifier, inputs: AttackInputs) -> Iterator[Frame]:
        return super().run(model, replace(inputs, steps=1, step_size=inputs.eps))


class CarliniWagner(Attack):
    title, summary = "C&W", "searches for the smallest change, and shows only its result"
    ball, steps = L2, 100
    needs_budget = can_push = takes_outliers = False

    def run(self, model: Classifier, inputs: AttackInputs) -> Iterator[Frame]:
        from gaussviz.attacks.advertorch_attacks import carlini_wagner  # advertorch is slow to import

        if not len(inputs.images):
            return iter([(inputs.images, None)])
        found = carlini_wagner(
            model, inputs.images, inputs.labels, inputs.targets, inputs.steps, listener=inputs.listener
        )
        if inputs.eps is not None:
            found = step_within(L2, inputs.eps, inputs.images, found)
        return iter([(found, model.embed_all(found))])
