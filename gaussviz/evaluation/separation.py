"""How well a detector tells one set of strange images from the familiar ones."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gaussviz.attacks.attack_detector import attack_detector
from gaussviz.attacks.defaults import effort
from gaussviz.data.split import Split
from gaussviz.detectors import build_detector
from gaussviz.detectors.base import Detector
from gaussviz.detectors.histogram import Histogram
from gaussviz.detectors.metrics import Detection, detection
from gaussviz.inference.features import ScoredFeatures
from gaussviz.models.classifier import Classifier


@dataclass(frozen=True)
class Separation:
    detector: Detector
    histogram: Histogram
    detection: Detection
    scores: tuple[Tensor, Tensor]  # of the familiar images and of the strange ones

    def hardest(self, count: int) -> list[Tensor]:
        """The indices of the strangest familiar images, and of the most familiar strange ones."""
        return [self.scores[0].argsort(descending=True)[:count], self.scores[1].argsort()[:count]]


def separate(model: Classifier, familiar: ScoredFeatures, strange: ScoredFeatures, detector: str) -> Separation:
    built = build_detector(model, detector)
    scores = built.score_all(familiar.penultimate), built.score_all(strange.penultimate)
    return Separation(built, Histogram(built, *scores), detection(*scores), scores)


def made_familiar(model: Classifier, strange: Split, eps: float, detector: str) -> Split:
    """As many of the first images as a crowd has, attacked within L∞ `eps` so that the detector lets them pass."""
    attacked = attack_detector(model, strange.take(slice(effort(model).crowd)).images, eps, detector)
    return Split.of(attacked, torch.zeros(len(attacked)))
