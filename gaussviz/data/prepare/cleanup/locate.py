"""Where in a picture the written figure is: on a sheet or a plot's panel, in the distance, or up against its edge."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps
from scipy import ndimage
from scipy.spatial import ConvexHull
from skimage.morphology import skeletonize

from gaussviz.data.prepare.cleanup.ink import TOUCHING, Writing, find_writing
from gaussviz.data.prepare.pixels import Mask, levels, resized, rim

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


_SMALL = 1 / 5  # a figure that spans less of the picture is looked at again from close by
_LARGE = 0.6  # a figure that spans more of it may have been cropped closely


def writing_on(sheets: list[Sheet]) -> Writing | None:
    """None also if two sheets of a size hold a figure each, since neither is then the subject."""
    found = [writing for sheet in sheets if sheet.share > sheets[0].share / 2 and (writing := _on(sheet))]
    return found[0] if len(found) == 1 else None


def _on(sheet: Sheet) -> Writing | None:
    """Photos have smooth, four-sided patches too, so more is asked of a sheet than of a plot's panel."""
    if values := plotted_values(sheet):
        writing = find_writing(values.convert("RGB"))
    elif sheet.stands_alone or sheet.share > 0.08:
        writing = _ink_on_paper(sheet.picture)
    else:
        return None
    if writing is None or writing.extent < 0.25 * min(writing.mask.shape):
        return None
    return writing if (values and sheet.stands_alone) or not rim(writing.within(writing.fringe)).any() else None


def _ink_on_paper(picture: Image.Image, *, cropped: bool = False) -> Writing | None:
    """Writing with a clear outline, on paper of one colour."""
    writing = find_writing(picture, cropped=cropped) if _may_be_paper(picture) else None
    if writing is None or np.percentile(writing.outline, 5) < 0.43 * np.median(writing.outline):
        return None
    colours, bare = levels(picture.resize(writing.mask.shape[::-1])), ~writing.within(writing.fringe)
    distance = np.abs(colours - np.median(colours[bare], axis=0)).max(axis=-1)
    usual, furthest = np.percentile(distance[bare], [75, 95]) / np.percentile(distance[writing.mask], 75)
    return writing if usual < 0.14 and furthest < 0.29 else None


def _may_be_paper(picture: Image.Image) -> bool:
    """A quick look, which spares most photos the search: the lighter or the darker half is nearly one colour."""
    colours = levels(resized(picture, 160)).reshape(-1, 3)
    halves = np.array_split(colours[colours.sum(axis=1).argsort()], 2)
    spreads = [np.percentile(np.abs(half - np.median(half, axis=0)).max(axis=1), 75) for half in halves]
    return bool(min(spreads) < 0.08 * np.ptp(colours, axis=0).max())


def plotted_values(sheet: Sheet) -> Image.Image | None:
    """For a panel whose ground is exactly one colour: a grey picture that is white where the colour is far from that.

    Brightness would not do, since a colour map may make the middle of a stroke dark again.
    """
    colours = np.asarray(sheet.picture, np.int16)
    distance = np.abs(colours - np.median(colours[::4, ::4], axis=(0, 1))).max(axis=-1)
    return Image.fromarray((2 * distance).clip(0, 255).astype(np.uint8)) if np.median(distance) == 0 else None


def writing_anywhere(picture: Image.Image) -> Writing | None:
    if writing := _tightly_cropped(picture):
        return writing
    writing = find_writing(picture)
    if writing is None or _may_be_a_part(writing):
        writing = _up_to_the_frame(picture, writing) or writing
    if writing and writing.extent < _SMALL * max(writing.mask.shape):
        return find_writing(_close_up(picture, writing)) or writing
    return writing


def _may_be_a_part(writing: Writing) -> bool:
    """It comes near the frame; or it lies on another ground than the frame does, as the hole in a bold 6 would."""
    margin, ground = max(2, writing.extent // 8), np.median(writing.background[writing.mask])
    near_frame = writing.mask[margin:-margin, margin:-margin].sum() < writing.mask.sum()
    return bool(near_frame or abs(ground - np.median(rim(writing.background))) > 0.3)


def _up_to_the_frame(picture: Image.Image, part: Writing | None) -> Writing | None:
    """A large figure with strokes along the frame, which the usual reading has lost or found only a `part` of."""
    whole = _ink_on_paper(picture, cropped=True)
    if whole is None or whole.extent < _LARGE * max(whole.mask.shape):
        return None
    if not 0 < rim(whole.mask).sum() < 0.5 * len(whole.outline):  # a table's edge has the frame for one whole side
        return None
    if not _has_one_width(whole):
        return None
    if part is None:
        return whole
    joined = whole.mask  # a stroke that leaves the frame may come back anywhere
    if not rim(part.mask).any():  # otherwise a mark that does not touch the figure is a table's edge
        joined = ndimage.binary_propagation(whole.mask & part.within(2), TOUCHING, whole.mask)
    return whole if (joined & ~part.within(2)).sum() > 0.05 * whole.mask.sum() else None


def _has_one_width(writing: Writing) -> bool:
    """A pen's line does, and a pair of trousers that fills the frame does not."""
    mask = np.pad(writing.mask, 1)
    usual, wide = np.percentile(ndimage.distance_transform_edt(mask)[skeletonize(mask)], [50, 90])
    return bool(wide - usual < 0.04 * writing.extent)


def _tightly_cropped(picture: Image.Image) -> Writing | None:
    """Strokes along the frame look like a table's edge, so a figure that touches all four sides gets a margin."""
    small = resized(picture, min(240, max(picture.size)))
    colours = np.asarray(small)
    paper = np.median(rim(colours), axis=0)
    distance = np.abs(colours - paper).max(axis=-1)
    touching = all(side.max() > 100 for side in (distance[:2], distance[-2:], distance[:, :2], distance[:, -2:]))
    if not touching or np.median(rim(distance)) > 4:
        return None
    padded = ImageOps.expand(small, max(small.size) // 3, tuple(map(int, paper)))
    writing = find_writing(padded)
    whole = 0.9 * np.array([small.height, small.width]) / max(padded.size)
    fills = writing and (np.divide(writing.mask[writing.box].shape, max(writing.mask.shape)) > whole).all()
    return writing if fills else None


def _close_up(picture: Image.Image, writing: Writing) -> Image.Image:
    scale = max(picture.size) / max(writing.mask.shape)
    y, x = (scale * (span.start + span.stop) / 2 for span in writing.box)
    reach = 1.5 * scale * writing.extent
    return picture.crop(
        (max(0, x - reach), max(0, y - reach), min(picture.width, x + reach), min(picture.height, y + reach))
    )
