"""Distance to the nearest class mean, in units of the classes' shared spread."""

import torch
from torch import Tensor

from gaussviz.detectors.base import Detector
from gaussviz.models.heads import squared_distances


class Mahalanobis(Detector):
    """min over k of √((φ − μ_k)ᵀ Σ⁻¹ (φ − μ_k)), with one covariance for all classes (Lee et al. 2018).

    With n training features of length d, Σ is shrunk toward a multiple of the identity by d / (n + d), so that it
    has an inverse however few there are.
    """

    title, axis, needs_fitting = "Mahalanobis", "Mahalanobis distance", True

    def fit(self, features: Tensor, labels: Tensor) -> None:
        points, members = features.cpu().double(), labels.cpu().unique(return_inverse=True)[1]
        count, dim = points.shape
        means = points.new_zeros(int(members.max()) + 1, dim).index_add_(0, members, points)
        means /= members.bincount()[:, None]
        offsets, shrinkage = points - means[members], dim / (count + dim)
        variance = offsets.square().mean() + 1e-6 * points.square().mean() + 1e-12
        covariance = (1 - shrinkage) * offsets.T @ offsets / count + shrinkage * variance * torch.eye(dim)
        whitener = torch.linalg.solve_triangular(
            torch.linalg.cholesky(covariance), torch.eye(dim).double(), upper=False
        )
        self._whitener, self._means = whitener.T.to(features), (means @ whitener.T).to(features)

    def score(self, features: Tensor) -> Tensor:
        white = self.model.embedding(features) @ self._whitener
        return (squared_distances(white, self._means).amin(dim=1) + 1e-12).sqrt()
