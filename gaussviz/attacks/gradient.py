"""The attacks that follow a gradient: PGD, FGSM, and Carlini and Wagner's L2 attack (2017) through advertorch."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import torch

from gaussviz.attacks.base import Attack, AttackInputs, Frame
from gaussviz.attacks.geometry import L2, LINF, Ball
from gaussviz.attacks.pgd import pgd, step_within
from gaussviz.attacks.steering import steering_copy
from gaussviz.models.classifier import Classifier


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
        path = pgd(steering, images, inputs.objective, self.ball, eps, [size] * inputs.steps, start)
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
        found = carlini_wagner(model, inputs.images, inputs.labels, inputs.targets, inputs.steps)
        if inputs.eps is not None:
            found = step_within(L2, inputs.eps, inputs.images, found)
        return iter([(found, model.embed_all(found))])
