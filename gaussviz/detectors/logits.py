"""Scores that need only the logits. For a network trained with islands, those are its log-confidences.

They are taken as it was trained, before any move of its threshold rescaled them: a baseline must not change with that.
"""

import copy
import math

import torch
from torch import Tensor

from gaussviz.detectors.base import Detector
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier


def has_rescaled_logits(card: Card) -> bool:
    return bool(card.provenance.earlier_shores) and card.architecture.islands is None


class _ByLogits(Detector):
    needs_rivals = True

    def __init__(self, model: Classifier) -> None:
        super().__init__(model)
        if has_rescaled_logits(model.card):
            model = model.with_parts(head=copy.deepcopy(model.head))
            weight = getattr(model.head, model.head.shore_weight).data
            weight.copy_(torch.tensor(model.card.provenance.earlier_shores[0].scale).view_as(weight))
        self.logits = model.logits


class Entropy(_ByLogits):
    """−Σ p log p over the softmax probabilities: the paper's score for a softmax network."""

    title, axis = "Entropy", "entropy (nats)"

    def __init__(self, model: Classifier) -> None:
        super().__init__(model)
        self.reading_range = (0.0, math.log(len(model.classes)))

    def score(self, features: Tensor) -> Tensor:
        log_probabilities = self.logits(features).log_softmax(dim=1)
        return -(log_probabilities.exp() * log_probabilities).sum(dim=1)


class MaxSoftmax(_ByLogits):
    """1 − the highest softmax probability (Hendrycks and Gimpel 2017).

    It is summed over the other classes, since in float32 the highest probability is often exactly 1.
    """

    title, axis, reading_range = "Max-softmax", "top softmax probability", (0.0, 1.0)

    def score(self, features: Tensor) -> Tensor:
        probabilities = self.logits(features).softmax(dim=1)
        return probabilities.scatter(1, probabilities.argmax(dim=1, keepdim=True), 0).sum(dim=1)

    def reading(self, scores: Tensor) -> Tensor:
        return 1 - scores


class MaxLogit(_ByLogits):
    """− the highest logit (Hendrycks et al. 2022)."""

    title, axis = "Max-logit", "top logit"

    def score(self, features: Tensor) -> Tensor:
        return -self.logits(features).amax(dim=1)

    def reading(self, scores: Tensor) -> Tensor:
        return -scores


class Energy(_ByLogits):
    """−log Σ exp(logit) (Liu et al. 2020)."""

    title, axis = "Energy", "energy"

    def score(self, features: Tensor) -> Tensor:
        return -self.logits(features).logsumexp(dim=1)
