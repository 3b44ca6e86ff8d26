"""Distance to the nearest training images."""

import torch.nn.functional as F
from torch import Tensor

from gaussviz.detectors.base import Detector


class Knn(Detector):
    """The distance to the k-th nearest training feature, with all features at length 1 (Sun et al. 2022).

    Their k is a thousandth of the training images, and only a sample of those is kept here.
    """

    title, axis, needs_fitting = "kNN", "distance to a near training image", True

    def fit(self, features: Tensor, labels: Tensor) -> None:
        self._bank, self.k = F.normalize(features, dim=1), max(1, len(features) // 1000)

    def score(self, features: Tensor) -> Tensor:
        points = F.normalize(features, dim=1)
        closeness = 2 * points.detach() @ self._bank.T - self._bank.square().sum(dim=1)
        return (points - self._bank[closeness.topk(self.k, dim=1).indices[:, -1]]).norm(dim=1)
