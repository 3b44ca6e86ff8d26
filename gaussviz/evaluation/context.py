"""What the stages of one evaluation share: the model, the sample that is attacked, and what has been found so far."""

import base64
import io
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from gaussviz.attacks import defaults
from gaussviz.attacks.bracket import smallest_attack
from gaussviz.attacks.geometry import Ball, round_to_8_bits
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.worst_case import worst_cases
from gaussviz.certificates.radii import Prover
from gaussviz.data.images import ImageSet
from gaussviz.data.prepare import to_picture
from gaussviz.inference.features import ScoredFeatures, score_image_set
from gaussviz.listener import Listener
from gaussviz.models.classifier import Classifier
from gaussviz.results import AttackResult, Example

_LARGEST_PICTURE = 96  # pixels a side


def example(index: int, files: tuple[str, ...], image: Tensor, label: int, log_confidences: Tensor) -> Example:
    """`log_confidences` (c,) are those of `image` (C, H, W)."""
    picture, png = to_picture(image), io.BytesIO()
    picture.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
    picture.save(png, "PNG")
    top, predicted = log_confidences.max(dim=0)
    return Example(
        index=index,
        file=files[index] if files else None,
        label=label,
        predicted=int(predicted),
        confidence=float(top.exp()),
        png=base64.b64encode(png.getvalue()).decode(),
    )


@dataclass(frozen=True)
class Sample:
    model: Classifier
    images: Tensor  # (N, C, H, W), on the model's device
    labels: Tensor  # (N,)
    files: tuple[str, ...] = ()

    def log_confidences(self, changed: Tensor) -> Tensor:
        return self.model.scores_all(self.model.embed_all(changed))

    @cached_property
    def _clean(self) -> Tensor:
        return self.log_confidences(self.images)

    def outcomes(self, log_confidences: Tensor) -> Tensor:
        """(N,), from the `log_confidences` (N, c) of a changed version."""
        return outcomes(self.model, log_confidences, self.labels, self._clean)

    def examples(
        self, changed: Tensor, count: int, ball: Ball | None = None, eps: float | None = None, confidence: float = 0
    ) -> list[Example]:
        """The first few images that fool the model with this much confidence, judged as 8-bit files."""
        saved = round_to_8_bits(changed, self.images, ball, eps).clamp(0, 1)
        after = self.log_confidences(saved)
        fooling = (self.outcomes(after) == Outcome.FOOLED) & (after.amax(dim=1).exp() >= confidence)
        return [
            example(index, self.files, saved[index], int(self.labels[index]), after[index])
            for index in fooling.nonzero()[:count, 0].tolist()
        ]

    def score(
        self, title: str, changed: Tensor, ball: Ball | None = None, eps: float | None = None, examples: int = 0
    ) -> AttackResult:
        after = self.log_confidences(changed)
        ends = self.outcomes(after)
        confidence = after[ends == Outcome.FOOLED].amax(dim=1).exp()
        return AttackResult.model_validate(
            {
                "title": title,
                "norm": ball.name if ball and eps is not None else None,
                "eps": eps if ball else None,
                "outcomes": ends.tolist(),
                "mean_confidence": float(confidence.mean()) if len(confidence) else None,
                "confident": int(torch.count_nonzero(confidence > 0.5)),
                "examples": self.examples(changed, examples, ball, eps) if examples else [],
            }
        )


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
            keeping = {"renew": self.renew, "store": self.store}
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
