"""Scores that need only the logits. For a network trained with islands, those are its log-confidences."""

import math

from torch import Tensor

from gaussviz.detectors.base import Detector
from gaussviz.models.classifier import Classifier


class Entropy(Detector):
    """−Σ p log p over the softmax probabilities: the paper's score for a softmax network."""

    title, axis = "Entropy", "entropy (nats)"

    def __init__(self, model: Classifier) -> None:
        super().__init__(model)
        self.reading_range = (0.0, math.log(len(model.classes)))

    def score(self, features: Tensor) -> Tensor:
        log_probabilities = self.model.logits(features).log_softmax(dim=1)
        return -(log_probabilities.exp() * log_probabilities).sum(dim=1)


class MaxSoftmax(Detector):
    """1 − the highest softmax probability (Hendrycks and Gimpel 2017).

    It is summed over the other classes, since in float32 the highest probability is often exactly 1.
    """

    title, axis, reading_range = "Max-softmax", "top softmax probability", (0.0, 1.0)

    def score(self, features: Tensor) -> Tensor:
        probabilities = self.model.logits(features).softmax(dim=1)
        return probabilities.scatter(1, probabilities.argmax(dim=1, keepdim=True), 0).sum(dim=1)

    def reading(self, scores: Tensor) -> Tensor:
        return 1 - scores


class MaxLogit(Detector):
    """− the highest logit (Hendrycks et al. 2022)."""

    title, axis = "Max-logit", "top logit"

    def score(self, features: Tensor) -> Tensor:
        return -self.model.logits(features).amax(dim=1)

    def reading(self, scores: Tensor) -> Tensor:
        return -scores


class Energy(Detector):
    """−log Σ exp(logit) (Liu et al. 2020)."""

    title, axis = "Energy", "energy"

    def score(self, features: Tensor) -> Tensor:
        return -self.model.logits(features).logsumexp(dim=1)
