"""How well a detector tells strange images from familiar ones, also once an attack has made them look familiar."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.defaults import effort
from gaussviz.attacks.geometry import LINF, round_to_8_bits
from gaussviz.attacks.pgd import best_iterate
from gaussviz.attacks.steering import steering_copy
from gaussviz.data.images import Split
from gaussviz.detectors import build_detector
from gaussviz.detectors.base import Detector
from gaussviz.detectors.metrics import Detection, Histogram, detection
from gaussviz.inference.features import ScoredFeatures, scores_by
from gaussviz.models.classifier import Classifier


@torch.no_grad()
def attack_detector(model: Classifier, images: Tensor, eps: float, detector: str | None = None) -> Tensor:
    """8-bit images within L∞ `eps` that a detector, by default the model's own, finds as familiar as can be."""
    originals, head = images.to(model.device), model.head
    nearest = head(model.embed_all(originals)).argmax(dim=1)
    familiarity = objectives.familiarity(build_detector(model, detector))
    steering = steering_copy(model, originals, LINF, eps, steps=30)
    # Entropy is flat wherever softmax is sure, so climb toward the nearest class first and the score itself after.
    found = best_iterate(steering, originals, objectives.confidence(head, nearest), LINF, eps, originals, steps=10)
    found = best_iterate(steering.trunk, originals, familiarity, LINF, eps, found, steps=20)
    return round_to_8_bits(found.cpu(), images, LINF, eps)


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
    scores = scores_by(built, familiar), scores_by(built, strange)
    return Separation(built, Histogram(built, *scores), detection(*scores), scores)


def made_familiar(model: Classifier, strange: Split, eps: float, detector: str) -> Split:
    """As many of the first images as a crowd has, attacked within L∞ `eps` so that the detector lets them pass."""
    attacked = attack_detector(model, strange.take(slice(effort(model).crowd)).images, eps, detector)
    return Split.of(attacked, torch.zeros(len(attacked)))
