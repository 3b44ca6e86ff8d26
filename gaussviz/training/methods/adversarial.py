"""Adversarial training."""

from collections import deque

from torch import Generator, Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.pgd import pgd
from gaussviz.data.split import Labelled
from gaussviz.training.methods.base import Method


class Adversarial(Method):
    """Train on L∞ PGD's images. The budget grows to its full size over the first tenth of training."""

    def loss(self, batch: Labelled, progress: float, rng: Generator) -> Tensor:
        assert self.recipe.at
        eps, steps = self.recipe.at.eps * min(1, 10 * progress), self.recipe.at.steps
        path = pgd(
            self.model.eval(),
            batch.images,
            objectives.push(self.model.head, batch.labels),
            LINF,
            eps,
            [2.5 * eps / steps] * steps,
            start=batch.images + eps * LINF.sample(batch.images, rng),
        )
        attacked = deque(path, maxlen=1)[0].images
        self.model.train()
        return super().loss(Labelled(attacked, batch.labels), progress, rng)
