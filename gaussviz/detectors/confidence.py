"""A model's own outlier score: its top confidence where it has islands, and for DDU its density."""

import math

import torch
from torch import Tensor

from gaussviz.detectors.base import Detector
from gaussviz.models.classifier import Classifier

_LINEAR_CLASSES = 50  # with more, τ is too small to see on an axis from 0 to 1


class TopConfidence(Detector):
    """−log of the highest confidence. The model rejects an image exactly when this is above −log τ."""

    title = "Top confidence"

    def __init__(self, model: Classifier) -> None:
        super().__init__(model)
        self.shore, self._logarithmic = -model.head.log_tau, len(model.classes) > _LINEAR_CLASSES
        self.axis = "log₁₀ of top confidence" if self._logarithmic else "top confidence"
        self.reading_range = None if self._logarithmic else (0.0, 1.0)

    def score(self, features: Tensor) -> Tensor:
        return -self.model.head(self.model.map_features(features)).amax(dim=1)

    def reading(self, scores: Tensor) -> Tensor:
        return -scores / math.log(10) if self._logarithmic else (-scores).exp()

    def score_at(self, reading: float) -> float:
        """The inverse of `reading`."""
        if self._logarithmic:
            return -reading * math.log(10)
        return -math.log(reading) if reading > 0 else math.inf


class Density(Detector):
    """−log of the summed densities of the Gaussians that a DDU head holds (Mukhoti et al. 2023)."""

    title, axis = "Density", "log-density"

    def score(self, features: Tensor) -> Tensor:
        means, whiteners, log_peaks = map(self.model.head.get_buffer, ("means", "whiteners", "log_peaks"))
        white = torch.einsum("ced,ncd->nce", whiteners, features[:, None] - means)
        return -(log_peaks - white.square().sum(dim=2) / 2).logsumexp(dim=1)

    def reading(self, scores: Tensor) -> Tensor:
        return -scores
