"""An attack on the outlier score: strange images, made to look familiar."""

import torch
from torch import Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.geometry import LINF, round_to_8_bits
from gaussviz.attacks.pgd import best_iterate
from gaussviz.attacks.steering import steering_copy
from gaussviz.detectors import build_detector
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
