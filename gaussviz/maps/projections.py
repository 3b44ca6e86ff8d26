"""Exact pictures of feature space: every point's place gives its true confidence in each class that is shown."""

from abc import ABC, abstractmethod

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.certificates.lipschitz import matrix_bound
from gaussviz.errors import InputError
from gaussviz.models.heads import DuqHead, GaussHead, Head, SoftmaxHead, by_rows, squared_distances, voronoi_centroids


class ExactView(ABC):
    """Built on a float64 head. Takes features (N, d) from any device, and gives places (N, 2) on the CPU."""

    classes: list[int]  # whose confidence the view shows
    centroids: Tensor | None  # (len(classes), 2), where they can be drawn
    stretch = 1.0  # no distance on the map exceeds this multiple of the distance in feature space
    floor = (-torch.inf, -torch.inf)  # no point lies left of or below this

    @abstractmethod
    def place(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def field(self, places: Tensor) -> Tensor:
        """(N, len(classes)): the log-confidences at these places."""

    @abstractmethod
    def axes(self, names: tuple[str, ...]) -> tuple[str, str]: ...


class Plane(ExactView):
    """d = 2: the features as they are."""

    def __init__(self, head: Head) -> None:
        self._head, self._like = head, next(head.parameters())
        centres = head.centres()
        self.centroids = None if centres is None else centres.cpu()
        self.classes = list(range(head.classes))

    def place(self, features: Tensor) -> Tensor:
        return features.cpu().double()

    def field(self, places: Tensor) -> Tensor:
        return by_rows(self._head, self._head, places.to(self._like)).cpu()

    def axes(self, names: tuple[str, ...]) -> tuple[str, str]:
        return "feature 1", "feature 2"


class TwoIslands(ExactView):
    """Position along the line from Z_k to Z_l, against distance from it. Both distances to the centroids are kept.

    For a linear head the centroids are Theorem 1's, and the field is softmax over these two classes alone.
    """

    floor = (-torch.inf, 0.0)
    centroids: Tensor

    def __init__(self, head: Head, first: int, second: int) -> None:
        self.classes = [first, second]
        self._gamma = head.gamma[self.classes].cpu() if isinstance(head, GaussHead) else None
        centres = head.centres()
        pair = None if centres is None else centres[self.classes]
        if pair is None:  # Theorem 1 can be solved for two classes where it cannot for all
            assert isinstance(head, SoftmaxHead)
            pair = voronoi_centroids(head.linear.weight[self.classes], head.linear.bias[self.classes])
        if pair is None:
            raise InputError("These two classes have the same weights, so there is no border between them to draw.")
        self._origin, line = pair[0].cpu(), (pair[1] - pair[0]).cpu()
        self._direction = F.normalize(line, dim=0)
        self.centroids = torch.tensor([[0, 0], [line.norm(), 0]], dtype=torch.float64)

    def place(self, features: Tensor) -> Tensor:
        offsets = features.cpu().double() - self._origin
        along = offsets @ self._direction
        return torch.stack([along, (offsets - along[:, None] * self._direction).norm(dim=1)], dim=1)

    def field(self, places: Tensor) -> Tensor:
        squares = (places[:, None] - self.centroids).square().sum(dim=2)
        return (-squares / 2).log_softmax(dim=1) if self._gamma is None else -self._gamma * squares

    def axes(self, names: tuple[str, ...]) -> tuple[str, str]:
        first, second = (names[k] for k in self.classes)
        return f"along the line from centroid {first} to centroid {second}", "distance from that line"


class TwoDistances(ExactView):
    """DUQ measures each class's distance after its own projection, so the axes are those two distances."""

    floor = (0.0, 0.0)
    centroids = None

    def __init__(self, head: DuqHead, first: int, second: int) -> None:
        self._head, self.classes = head, [first, second]
        self.stretch = matrix_bound(head.projections[self.classes].flatten(0, 1))

    def place(self, features: Tensor) -> Tensor:
        return by_rows(self._head, self._head.distances, features.to(self._head.sums))[:, self.classes].cpu()

    def field(self, places: Tensor) -> Tensor:
        return -self._head.gamma[self.classes].cpu() * places.square()

    def axes(self, names: tuple[str, ...]) -> tuple[str, str]:
        first, second = (f"distance from centroid {names[k]}, in its own projection" for k in self.classes)
        return first, second


def exact_view(head: Head, dim: int, pair: tuple[int, int]) -> ExactView:
    """The whole plane at d = 2, and otherwise the view of this `pair` of classes."""
    if dim == 2:
        return Plane(head)
    return TwoDistances(head, *pair) if isinstance(head, DuqHead) else TwoIslands(head, *pair)


def centroid_distances(head: Head) -> Tensor | None:
    """(c, c), in feature space."""
    centres = head.centres()
    return None if centres is None else squared_distances(centres, centres).sqrt().fill_diagonal_(0).cpu()
