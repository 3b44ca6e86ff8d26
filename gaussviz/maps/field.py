"""The confidence field of an exact view: a grid, and its shores."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from skimage.measure import find_contours
from torch import Tensor

from gaussviz.maps.projections import ExactView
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
