"""Finding the sheet on a desk, or the panel of a plot, that a figure may be written on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter
from scipy import ndimage
from scipy.spatial import ConvexHull

from gaussviz.data.prepare.pixels import Mask, resized

SIDE = 240  # of the picture that is searched
SMALLEST = 0.012  # a sheet's share of the picture
_EDGE = 20  # levels that neighbouring pixels of one sheet never differ by
_TRIED = 4  # of the largest smooth regions


class Sheet(NamedTuple):
    picture: Image.Image  # cut out and straightened
    share: float  # of the whole picture
    stands_alone: bool  # all of it is in view and its colour ends with it, so no stroke goes on beyond its edge


def find_sheets(picture: Image.Image) -> list[Sheet]:
    """Smooth regions with four straight sides, the largest first. The second search does not see ruled lines."""
    small = resized(picture, min(SIDE, max(picture.size)))
    if min(small.size) < 40:
        return []
    return list(_sheets(picture, small)) or list(_sheets(picture, small.filter(ImageFilter.MedianFilter(5))))


def _sheets(picture: Image.Image, small: Image.Image) -> Iterator[Sheet]:
    colours = np.asarray(small)
    labels, _ = ndimage.label(ndimage.morphological_gradient(colours, size=(3, 3, 1)).max(axis=-1) < _EDGE)
    areas = np.bincount(labels.ravel())[1:]
    order = np.argsort(-areas)
    for rank, largest in enumerate(order[:_TRIED]):
        region = labels == largest + 1
        exits = sum(
            side.any() for side in (region[:3], region[-3:], region[:, :3], region[:, -3:])
        )  # past a thin border
        if areas[largest] < SMALLEST * labels.size or exits > 2 or (corners := _corners(region)) is None:
            continue
        share, distinct = areas[largest] / labels.size, _differs_from_around(colours, region, corners)
        like_next = (areas[order[rank + 1 : rank + 2]] > areas[largest] / 2).any()  # as a square of squared paper is
        if distinct or share > 0.12 or not like_next:
            yield Sheet(_cut_out(picture, corners * picture.width / small.width), share, distinct and not exits)


def _corners(region: Mask) -> NDArray | None:
    """(4, 2): x and y, anticlockwise from the top left. None unless the region fills most of a quadrilateral."""
    points = np.argwhere(region & ~ndimage.binary_erosion(region))[:, ::-1] + 0.5
    corners = points[(points @ [[-1, -1, 1, 1], [-1, 1, 1, -1]]).argmax(axis=0)]
    sides = np.linalg.norm(corners - np.roll(corners, 1, axis=0), axis=1)
    (x1, y1), (x2, y2) = corners[2] - corners[0], corners[3] - corners[1]
    area = abs(x1 * y2 - x2 * y1) / 2
    if sides.min() < max(10, 0.3 * sides.max()) or not 0.55 * area < region.sum() < 1.2 * area:
        return None
    return corners if area > 0.9 * ConvexHull(points).volume else None


def _differs_from_around(colours: NDArray, region: Mask, corners: NDArray) -> bool:
    """Whether its colour is unlike that just beyond its sides, for most of the way round."""
    outside = corners + 4 * np.sign(corners - corners.mean(axis=0))
    x, y = np.linspace(outside, np.roll(outside, 1, axis=0), 20).reshape(-1, 2).astype(int).T
    around = colours[y.clip(0, len(colours) - 1), x.clip(0, colours.shape[1] - 1)]
    return bool(np.median(np.abs(around - np.median(colours[region], axis=0)).max(axis=-1)) > _EDGE)


def _cut_out(picture: Image.Image, corners: NDArray) -> Image.Image:
    inside = corners + 0.02 * (corners.mean(axis=0) - corners)
    width, height = (round(float(np.linalg.norm(inside[k] - inside[0]))) for k in (3, 1))
    return picture.transform((width, height), Image.Transform.QUAD, inside.ravel().tolist(), Image.Resampling.BILINEAR)
