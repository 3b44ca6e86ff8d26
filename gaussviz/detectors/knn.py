"""Distance to the nearest training images."""

import torch.nn.functional as F
from torch import Tensor

from gaussviz.detectors.base import Detector


def _rank(bank: Tensor) -> int:
    return max(1, len(bank) // 1000)


def knn_distances(features: Tensor, bank: Tensor) -> Tensor:
    """(N,), for features (N, d) and those of training images (n, d)."""
    points, known = F.normalize(features, dim=1), F.normalize(bank, dim=1)
    closeness = 2 * points.detach() @ known.T - known.square().sum(dim=1)
    return (points - known[closeness.topk(_rank(bank), dim=1).indices[:, -1]]).norm(dim=1)


class Knn(Detector):
    """The distance to the k-th nearest training feature, with all features at length 1 (Sun et al. 2022).

    Their k is a thousandth of the training images, and only a sample of those is kept here.
    """

    title, axis, needs_fitting = "kNN", "distance to a near training image", True

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self._bank = features
        self.k = _rank(features)

    def score(self, features: Tensor) -> Tensor:
        return knn_distances(self.model.embedding(features), self._bank)
