"""DDU's own score."""

import torch
from torch import Tensor

from gaussviz.detectors.base import Detector


class Density(Detector):
    """−log of the summed densities of the Gaussians that a DDU head holds (Mukhoti et al. 2023)."""

    title, axis = "Density", "log-density"

    def score(self, features: Tensor) -> Tensor:
        means, whiteners, log_peaks = map(self.model.head.get_buffer, ("means", "whiteners", "log_peaks"))
        white = torch.einsum("ced,ncd->nce", whiteners, features[:, None] - means)
        return -(log_peaks - white.square().sum(dim=2) / 2).logsumexp(dim=1)

    def reading(self, scores: Tensor) -> Tensor:
        return -scores
