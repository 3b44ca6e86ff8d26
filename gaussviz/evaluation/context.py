"""What the stages of one evaluation share: the model, its images, and the attacked versions found so far."""

from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from gaussviz.attacks import defaults
from gaussviz.attacks.smallest import smallest_attack
from gaussviz.attacks.worst_case import worst_cases
from gaussviz.certificates.radii import Prover
from gaussviz.data.image_sets import ImageSet
from gaussviz.evaluation.sample import Sample
from gaussviz.inference.features import ScoredFeatures, score_image_set
from gaussviz.listener import Listener
from gaussviz.models.classifier import Classifier


@dataclass
class Context:
    model: Classifier
    weights_hash: str
    data: str  # the key of the test images
    test: ImageSet | None  # None where their pixels are not on this computer
    outlier_sets: dict[str, ImageSet | None]  # by key, likewise
    images: int | None  # how many the user wants attacked
    budgets: dict[str, tuple[float, ...]]  # of the worst case, by norm
    sigma: float | None  # of smoothing
    thorough: bool
    listener: Listener
    renew: bool = False  # extract features again even where they are stored
    store: bool = True
    ship: bool = False
    found: list[Tensor] = field(default_factory=list)  # versions of the sample, which the worst case takes over
    _scored: dict[str, ScoredFeatures] = field(default_factory=dict)
    _worst: dict[tuple[str, float], Tensor] = field(default_factory=dict)

    @property
    def test_set(self) -> ImageSet:
        assert self.test
        return self.test

    @property
    def labelled(self) -> bool:
        """Whether the test images have labels that the model did not give them itself."""
        card = self.model.card
        return not card.model_labelled if self.data == card.data else bool(self.test_set.classes)

    def count(self, share: float = 1, least: int = 1) -> int:
        """How many images a stage takes: those that the user asked for, or else a `share` of the usual number."""
        wanted = self.images or max(least, round(share * defaults.effort(self.model).evaluated))
        return min(wanted, len(self.test.images)) if self.test else wanted

    @cached_property
    def prover(self) -> Prover:
        return Prover(self.model)

    def scored(self, key: str) -> ScoredFeatures:
        """The test images, or one of the outlier sets. Empty if there are neither pixels nor stored features."""
        if key not in self._scored:
            images = self.test if key == self.data else self.outlier_sets[key]
            keeping = {"renew": self.renew, "store": self.store, "ship": self.ship}
            self._scored[key] = score_image_set(self.model, self.weights_hash, key, images, self.listener, **keeping)
        return self._scored[key]

    @cached_property
    def labels(self) -> Tensor:
        """Of all the test images. Where they have none, the model's own answers are what an attack has to change."""
        return self.test_set.images.labels if self.labelled else self.scored(self.data).predicted

    def first(self, count: int) -> Sample:
        images = self.test_set.images.take(slice(count), self.model.device).images
        return Sample(self.model, images, self.labels[:count].to(self.model.device), self.test_set.files)

    @cached_property
    def sample(self) -> Sample:
        """The images that are attacked."""
        return self.first(self.count())

    @cached_property
    def smallest_attacks(self) -> Tensor:
        targets, steps = (3, 60) if self.thorough else (1, 30)
        if defaults.sizes(self.model) is defaults.PHOTOS:
            steps = 100  # the first success is many times too large there, and each step shrinks it only a little
        parts = zip(*(part.split(self.model.batch) for part in (self.sample.images, self.sample.labels)), strict=True)
        return torch.cat(
            [smallest_attack(self.model, images, labels, targets, steps).images for images, labels in parts]
        )

    def worst_case(self, norm: str, eps: float) -> Tensor:
        """It is never milder than anything else that this evaluation has found within the budget."""
        if (norm, eps) not in self._worst:
            sample, known = self.sample, [self.smallest_attacks, *self.found]
            (images,) = worst_cases(
                self.model, sample.images, sample.labels, norm, [eps], known, thorough=self.thorough
            )
            self._worst[norm, eps] = images
            self.found.append(images)
        return self._worst[norm, eps]
