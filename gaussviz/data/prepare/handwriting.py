"""Telling strokes on a plain ground from everything else, which clean-up would only turn into false digits."""

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import skeletonize

from gaussviz.data.prepare.ink import TOUCHING, Writing, readings
from gaussviz.data.prepare.pixels import rim


def find_writing(picture: Image.Image, *, cropped: bool = False) -> Writing | None:
    """The sharpest reading that passes for handwriting, if any does."""
    checks = (_is_line, _hangs_together, _is_whole, _is_on_plain_ground)
    found = readings(picture, cropped=cropped)
    return next((reading for reading in found if all(check(reading) for check in checks)), None)


def _is_line(writing: Writing) -> bool:
    """A line of fairly even width: no speck, blob, tangle or leftover of the ruling."""
    extent = writing.extent
    mask = np.pad(writing.mask[writing.box], 3 + extent // 30)
    solid = ndimage.grey_closing(mask, size=extent // 30 | 1)  # chalk is full of holes
    radii = ndimage.distance_transform_edt(solid)[skeletonize(solid)]
    even = radii.max() < min(0.25 * extent, 2 * np.median(radii) + 1 + extent / 40)
    leftover = len(radii) < 1.15 * extent and writing.strength < 1.5 * writing.ruling
    return bool(extent >= 10 and len(radii) < 5 * extent and even and not leftover)


def _hangs_together(writing: Writing) -> bool:
    """A dry pen leaves many pieces and a shadow changes the ground, but fur and foliage do both."""
    _, pieces = ndimage.label(ndimage.maximum_filter(writing.mask[writing.box], 2), TOUCHING)
    dim, bright = np.percentile(writing.background[writing.mask], [10, 90])
    return pieces <= (16 if bright - dim < 0.3 * writing.strength else 3)


def _is_whole(writing: Writing) -> bool:
    """Not the thin part of something larger, such as a branch or a handle, whose edges would carry on nearby."""
    weakest, usual = np.percentile(writing.outline, [5, 50])
    halo = writing.within(max(10, writing.extent // 4)) & ~writing.within(writing.fringe)
    other_edges = (writing.edges[halo] > usual / 2).sum() / len(writing.outline)
    return bool(other_edges < (4 if weakest > 0.42 * usual else 1 if _is_plotted(writing) else 0.15))


def _is_plotted(writing: Writing) -> bool:
    """Large, with exactly one colour all the way round it. Such a figure may have a jagged outline and a caption."""
    if np.median(writing.edges) or writing.extent < 0.3 * min(writing.mask.shape) or rim(writing.mask).any():
        return False
    ring = writing.within(writing.fringe + 5) & ~writing.within(writing.fringe + 3)
    return bool((writing.edges[ring] > 0.1 * np.median(writing.outline)).mean() < 0.03)


def _is_on_plain_ground(writing: Writing) -> bool:
    """On a large, smooth sheet that holds little else. What lies beside the sheet does not matter."""
    paper = np.median(writing.background[writing.mask])
    sheet = np.abs(writing.background - paper) < max(0.15, 0.45 * paper)
    bare = ndimage.minimum_filter(sheet, 7) & ~writing.within(writing.fringe)
    near = bare & writing.within(max(20, writing.extent // 2))
    if sheet.mean() < 0.3 or not near.any():
        return False
    clutter = (writing.ink[bare] > 0.4 * writing.strength).sum() / writing.mask.sum()
    roughness = np.percentile(np.abs(writing.ink[bare]), 85) / writing.strength
    texture = np.median(writing.edges[near]) / max(np.median(writing.outline), 1e-6)
    return bool(clutter < 0.8 and roughness < 0.25 and texture < 0.35)
