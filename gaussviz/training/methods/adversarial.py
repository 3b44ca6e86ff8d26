"""Adversarial training."""

from collections import deque
from typing import ClassVar

from pydantic import PositiveFloat, PositiveInt
from torch import Generator, Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.pgd import pgd
from gaussviz.data.split import Labelled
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
        path = pgd(
            self.model,
            batch.images,
            objectives.push(self.model.head, batch.labels),
            LINF,
            eps,
            [2.5 * eps / steps] * steps,
            start=batch.images + eps * LINF.sample(batch.images, rng),
        )
        attacked = deque(path, maxlen=1)[0].images
        return super().loss(Labelled(attacked, batch.labels), progress, rng)
