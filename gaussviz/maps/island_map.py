"""An exact map as arrays, with its confidence field and shores: what the app draws, and what a notebook can."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from skimage.measure import find_contours
from torch import Tensor

from gaussviz.attacks.base import check_classes
from gaussviz.attacks.registry import Step
from gaussviz.errors import InputError
from gaussviz.inference.features import ScoredFeatures, score_set
from gaussviz.maps.projections import ExactView, exact_view
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import Head

Extent = tuple[float, float, float, float]  # left, right, bottom, top
LineKind = Literal["shore", "half", "border"]  # confidence τ, confidence 0.5, and a tie between two classes
_GRID_VALUES = 12_000_000


@dataclass(frozen=True)
class Line:
    kind: LineKind
    class_index: int
    places: np.ndarray  # (points, 2)


@dataclass(frozen=True)
class Field:
    extent: Extent
    class_index: Tensor  # (rows, columns), bottom row first: the most confident of the view's classes
    confidence: Tensor  # (rows, columns): its confidence
    lines: list[Line]


def bulk(places: Tensor) -> Tensor:
    """Two corners of a box that leaves out only the farthest stragglers."""
    return places.quantile(places.new_tensor([0.002, 0.998]), dim=0)


def frame(places: Tensor, margin: float = 0.05) -> Extent:
    """A box round the places, with a margin."""
    low, high = places.amin(dim=0), places.amax(dim=0)
    room = margin * float((high - low).max().clamp(min=1e-3))
    return float(low[0]) - room, float(high[0]) + room, float(low[1]) - room, float(high[1]) + room


def confidence_field(view: ExactView, head: Head, around: Extent, cells: int = 480) -> Field:
    """The field over a square two and a half times the size of `around`, so that there is room to zoom out."""
    left, right, bottom, top = around
    cells = min(cells, math.isqrt(_GRID_VALUES // len(view.classes)))
    side = 2.5 * max(right - left, top - bottom)
    left, bottom = max((left + right - side) / 2, view.floor[0]), max((bottom + top - side) / 2, view.floor[1])
    corner, cell = np.array([left, bottom]), side / (cells - 1)
    ticks = torch.arange(cells, dtype=torch.float64) * cell
    grid = view.field(torch.cartesian_prod(bottom + ticks, left + ticks).flip(1)).view(cells, cells, -1)
    best, leaders = grid.topk(2, dim=2)

    def trace(kind: LineKind, index: int, heights: Tensor, mask: Tensor | None = None) -> list[Line]:
        paths = find_contours(heights.numpy(), 0, mask=None if mask is None else mask.numpy())
        return [Line(kind, view.classes[index], corner + cell * path[:, ::-1]) for path in paths]

    lines = []
    ashore = best[..., 0] >= head.log_tau if head.has_sea else None
    for index, own in enumerate(grid.unbind(dim=2)):
        lines += trace("border", index, own - torch.where(leaders[..., 0] == index, best[..., 1], best[..., 0]), ashore)
        if head.has_sea:
            lines += trace("shore", index, own - head.log_tau) + trace("half", index, own - math.log(0.5))
    extent = (left, left + side, bottom, bottom + side)
    return Field(extent, torch.tensor(view.classes)[leaders[..., 0]], best[..., 0].exp(), lines)


_ENOUGH = 20


@dataclass(frozen=True)
class IslandMap:
    view: ExactView
    field: Field
    home: Extent  # a box round the shown classes' points, shores and centroids
    axes: tuple[str, str]
    points: np.ndarray  # (N, 2): the test images
    labels: np.ndarray  # (N,)

    @property
    def x(self) -> np.ndarray:
        return np.linspace(*self.field.extent[:2], self.field.confidence.shape[1])

    @property
    def y(self) -> np.ndarray:
        return np.linspace(*self.field.extent[2:], self.field.confidence.shape[0])

    @property
    def confidence(self) -> np.ndarray:
        """(len(y), len(x)): the top confidence among the shown classes."""
        return self.field.confidence.numpy()

    @property
    def shores(self) -> list[np.ndarray]:
        """Lines (points, 2) on which a class's confidence is τ."""
        return [line.places for line in self.field.lines if line.kind == "shore"]

    def place(self, features: Tensor) -> np.ndarray:
        """(N, 2) for features (N, d)."""
        return self.view.place(features.detach()).numpy()

    def path(self, steps: Iterable[Step]) -> np.ndarray:
        """(steps, N, 2): where an attack takes each of its images."""
        return np.stack([self.place(step.features) for step in steps])


def is_framed(familiar: ScoredFeatures, classes: Iterable[int]) -> bool:
    """Whether these classes have enough test images to frame a map by."""
    return int(torch.isin(familiar.labels, torch.tensor(list(classes))).sum()) >= _ENOUGH


def build_island_map(
    head: Head, names: tuple[str, ...], familiar: ScoredFeatures, pair: tuple[int, int], around: Tensor
) -> IslandMap:
    """`head` is in float64. Where the shown classes have no test images, the features `around` set the frame."""
    view = exact_view(head, familiar.features.shape[1], pair)
    places = view.place(familiar.features)
    own = places[torch.isin(familiar.labels, torch.tensor(view.classes))]
    centroids = [] if view.centroids is None else [view.centroids]
    if not is_framed(familiar, view.classes):
        own = torch.cat([own, view.place(around), *centroids])
    field = confidence_field(view, head, frame(own))
    shores = [torch.from_numpy(line.places) for line in field.lines if line.kind == "shore" and centroids]
    home = frame(torch.cat([bulk(own), *shores, *centroids]))
    return IslandMap(view, field, home, view.axes(names), places.numpy(), familiar.labels.numpy())


def island_map(model: Classifier, pair: tuple[int, int] | None = None, around: Tensor | None = None) -> IslandMap:
    """The whole plane at d = 2, and otherwise the two-island view of `pair`, by default the two classes confused most.

    around: images to frame, for a model that has no test images here.
    """
    if not isinstance(model, Classifier):
        raise InputError("A map needs a gaussviz model: `gaussviz.adopt` makes one of your network.")
    if len(model.classes) == 1:
        raise InputError("This map is of two classes, and the model has one: `gaussviz.archipelago` draws that.")
    familiar = score_set(model, model.weights_hash(), model.card.data)
    first, second = (
        familiar.most_confused() if pair is None else check_classes(model, torch.tensor(pair), 2, "pair", 0).tolist()
    )
    if first == second:
        raise InputError("The pair must be two different classes.")
    features = model.embed_all(torch.full((1, *model.card.shape), 0.5) if around is None else around)
    return build_island_map(model.exact_head(), model.classes, familiar, (first, second), features)
