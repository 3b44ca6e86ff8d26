"""Adversarial training."""

from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.pgd import gradient_at, step_within
from gaussviz.data.images import Labelled
from gaussviz.models.card import Record
from gaussviz.models.classifier import Classifier
from gaussviz.training.methods.base import Method
from gaussviz.training.recipes import Recipe


class AdversarialSettings(Record):
    eps: PositiveFloat  # L∞
    steps: PositiveInt


class Adversarial(Method):
    """Train on L∞ PGD's images. The budget grows to its full size over the first tenth of training."""

    title = "Adversarial training"
    summary = "softmax, trained on attacked images"
    folder_defaults: ClassVar = {"architecture": {"head": "softmax"}, "at": {"eps": 8 / 255, "steps": 10}}

    def __init__(self, model: Classifier, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self.settings = recipe.method_settings(AdversarialSettings)

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        eps, steps = self.settings.eps * min(1, 10 * progress), self.settings.steps
        step = min(2.5 / steps, 1.25) * eps  # a single step of the whole 2ε would overfit (Wong et al. 2020)
        objective = objectives.push(self.model.head, batch.labels)
        attacked = step_within(LINF, eps, batch.images, batch.images + eps * LINF.sample(batch.images, rng))
        for _ in range(steps):
            with self.precision():
                _, gradient = gradient_at(self.stepped, attacked, objective)
            attacked = step_within(LINF, eps, batch.images, attacked + step * LINF.steepest(gradient))
        return super().loss(Labelled(attacked, batch.labels), progress, rng)
