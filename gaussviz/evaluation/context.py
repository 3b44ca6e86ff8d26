"""What the stages of one evaluation share: the model, the sample that is attacked, and what has been found so far."""

import base64
import io
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import cached_property

import torch
from torch import Tensor

from gaussviz.attacks import defaults
from gaussviz.attacks.bracket import smallest_attack
from gaussviz.attacks.geometry import BALLS, Ball, round_to_8_bits
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.worst_case import maximise_confidence, worst_cases
from gaussviz.certificates.radii import Prover
from gaussviz.data.images import ImageSet, spread_over_classes
from gaussviz.data.prepare import to_picture
from gaussviz.formats import size_text
from gaussviz.inference.features import ScoredFeatures, score_image_set, score_images
from gaussviz.inference.patch_maps import PINK, lit, patch_map
from gaussviz.inference.rough import is_frozen_photo_model
from gaussviz.listener import Listener
from gaussviz.models.behaviour import behaviour
from gaussviz.models.classifier import Classifier
from gaussviz.results import AttackResult, Example

FEW_SEARCHED = 10
_LARGEST_PICTURE = 96  # pixels a side


def _png(image: Tensor) -> str:
    picture, png = to_picture(image), io.BytesIO()
    picture.thumbnail((_LARGEST_PICTURE, _LARGEST_PICTURE))
    picture.save(png, "PNG")
    return base64.b64encode(png.getvalue()).decode()


def example(
    model: Classifier, index: int, files: tuple[str, ...], image: Tensor, label: int, log_confidences: Tensor
) -> Example:
    """`log_confidences` (c,) are those of `image` (C, H, W)."""
    (top, predicted), strange = log_confidences.max(dim=0), patch_map(model, image)
    return Example(
        index=index,
        file=files[index] if files else None,
        label=label,
        predicted=int(predicted),
        confidence=float(top.exp()),
        png=_png(image),
        strange_png="" if strange is None else _png(lit(image.cpu(), strange, PINK)),
    )


@dataclass(frozen=True)
class Sample:
    model: Classifier
    images: Tensor  # (N, C, H, W), on the model's device
    labels: Tensor  # (N,)
    rows: list[int]  # where each is among the test images
    files: tuple[str, ...] = ()  # of all those

    def log_confidences(self, changed: Tensor) -> Tensor:
        if is_frozen_photo_model(self.model):
            return score_images(self.model, changed).log_confidences.to(changed.device)
        return self.model.scores_all(self.model.embed_all(changed))

    @cached_property
    def _clean(self) -> Tensor:
        return self.log_confidences(self.images)

    def outcomes(self, log_confidences: Tensor) -> Tensor:
        """(N,), from the `log_confidences` (N, c) of a changed version."""
        return outcomes(self.model, log_confidences, self.labels, self._clean)

    def is_broken(self, changed: Tensor) -> Tensor:
        """(N,): whether another class than the label is the nearest. An undecided vote breaks no promise."""
        scored = score_images(self.model, changed)
        if len(self.model.classes) == 1:
            return scored.outlier.to(changed.device)
        return ((scored.predicted != self.labels.cpu()) & ~scored.undecided).to(changed.device)

    def examples(
        self, changed: Tensor, count: int, ball: Ball | None = None, eps: float | None = None, confidence: float = 0
    ) -> list[Example]:
        """The first few images that fool the model with this much confidence, judged as 8-bit files."""
        saved = round_to_8_bits(changed, self.images, ball, eps).clamp(0, 1)
        after = self.log_confidences(saved)
        fooling = (self.outcomes(after) == Outcome.FOOLED) & (after.amax(dim=1).exp() >= confidence)
        return [
            example(self.model, self.rows[index], self.files, saved[index], int(self.labels[index]), after[index])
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
                "spread": self.rows != list(range(len(self.rows))),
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
    asked: Collection[str] = ()  # the stages that were asked for, and not only needed by another
    own_images: bool = True  # the test images are those of the model's own data
    gated: bool = False  # a requirement will be checked
    renew: bool = False  # extract features again even where they are stored
    store: bool = True
    found: list[Tensor] = field(default_factory=list)  # versions of the sample, which the worst case takes over
    _scored: dict[str, ScoredFeatures] = field(default_factory=dict)
    _smallest: dict[int, Tensor] = field(default_factory=dict)
    _worst: dict[tuple[str, float], Tensor] = field(default_factory=dict)

    @property
    def test_set(self) -> ImageSet:
        assert self.test
        return self.test

    @property
    def labelled(self) -> bool:
        """Whether the test images have labels that the model did not give them itself."""
        card = self.model.card
        return not card.model_labelled if self.own_images else bool(self.test_set.classes)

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

    @cached_property
    def behaviour(self) -> str:
        return behaviour(self.model)

    def first(self, count: int) -> Sample:
        """Of a large network's few, each class gets its share. More than a hundred or so have that by chance."""
        few = not defaults.effort(self.model, gpu=False).brisk
        rows = (spread_over_classes(self.labels) if few else torch.arange(len(self.labels)))[:count]
        images = self.test_set.images.take(rows, self.model.device).images
        return Sample(self.model, images, self.labels[rows].to(self.model.device), rows.tolist(), self.test_set.files)

    @cached_property
    def sample(self) -> Sample:
        """The images that are attacked."""
        return self.first(self.count())

    def _groups(self) -> list[slice]:
        """The sample is attacked so many images at a time, and a figure is told after each."""
        size = 2 * self.model.batch
        return [slice(first, first + size) for first in range(0, len(self.sample.rows), size)]

    def _smallest_in(self, group: slice) -> Tensor:
        if group.start not in self._smallest:
            targets, steps = (3, 60) if self.thorough else (1, 30)
            if defaults.sizes(self.model) is defaults.PHOTOS:
                steps = 100  # the first success is many times too large there, and each step shrinks it only a little
            self.listener.stage("Searching for the smallest attacks", group.start / self.searched)
            batches = (part[group].split(self.model.batch) for part in (self.sample.images, self.sample.labels))
            self._smallest[group.start] = torch.cat(
                [
                    smallest_attack(self.model, images, labels, targets, steps).images
                    for images, labels in zip(*batches, strict=True)
                ]
            )
        return self._smallest[group.start]

    @cached_property
    def smallest_attacks(self) -> Tensor:
        """Of the first `searched` images."""
        if self.searched == len(self.sample.rows):
            return torch.cat([self._smallest_in(group) for group in self._groups()])
        return self._smallest_in(slice(0, self.searched))

    @property
    def searched(self) -> int:
        """How many images' smallest attacks are sought. With no proof to set them against, a few photos' are enough."""
        few = not (self.thorough or self.images or self.prover.network or defaults.effort(self.model).brisk)
        return min(self.count(), FEW_SEARCHED) if few else self.count()

    def worst_case(self, norm: str, eps: float) -> Tensor:
        """It is never milder than anything else that this evaluation has found within the budget.

        Where a proof is set against the smallest attacks, those are found first. A thorough search goes on to make
        each wrong answer as confident as it can.
        """
        if (norm, eps) not in self._worst:
            model, sample, parts, held = self.model, self.sample, list[Tensor](), 0
            for group in self._groups():
                images, labels = sample.images[group], sample.labels[group]
                known = [found[group] for found in self.found]
                known += [self._smallest_in(group)] if self.prover.network else []
                (worst,) = worst_cases(model, images, labels, norm, [eps], known, thorough=self.thorough)
                parts.append(
                    maximise_confidence(model, images, labels, worst, BALLS[norm], eps) if self.thorough else worst
                )
                ends = outcomes(model, sample.log_confidences(parts[-1]), labels, sample.log_confidences(images))
                held, done = held + int((ends == Outcome.HELD).sum()), sum(map(len, parts))
                if done < len(sample.rows):
                    so_far = f"{BALLS[norm].symbol} {size_text(eps)}: {held} of {done} held so far"
                    self.listener.stage(so_far, done / len(sample.rows))
            self._worst[norm, eps] = torch.cat(parts)
            self.found.append(self._worst[norm, eps])
        return self._worst[norm, eps]
