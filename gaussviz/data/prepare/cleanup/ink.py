"""Finding the pixels of one written figure, and telling strokes on a plain ground from everything else."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.filters import apply_hysteresis_threshold
from skimage.morphology import skeletonize

from gaussviz.data.prepare.cleanup.background import ruling, spread, under_strokes
from gaussviz.data.prepare.pixels import Mask, Plane, levels, resized, rim

SIDES = (128, 400)  # the search runs on a picture whose longer side is in this range
WINDOWS = (1 / 36, 1 / 10, 1 / 3)  # the widest stroke of each attempt, as a share of that side
FAINTEST = 0.03
TOUCHING = np.ones((3, 3), bool)


@dataclass(frozen=True)
class Writing:
    """One reading of a picture: which pixels are strokes."""

    mask: Mask
    ink: Plane  # contrast against the ground, without ruled lines
    background: Plane  # the picture with the strokes painted out
    edges: Plane  # the range of the picture's levels round each pixel
    ruling: float  # the contrast of the ruled lines; 0 without any
    strays: bool  # other marks were left out
    cropped: bool  # the frame may cut through strokes, and is no part of their outline

    @cached_property
    def box(self) -> tuple[slice, slice]:
        return _box(self.mask)

    @cached_property
    def extent(self) -> int:
        return max(self.mask[self.box].shape)

    @cached_property
    def strength(self) -> float:
        return float(np.percentile(self.ink[self.mask], 75))

    @cached_property
    def outline(self) -> Plane:
        """The edges along the figure's outline, in one row."""
        return self.edges[self.mask & ~ndimage.binary_erosion(self.mask, border_value=self.cropped)]

    @cached_property
    def sharpness(self) -> float:
        """High for a long outline that is an edge all the way round; low for a shadow or a part of a stroke."""
        exits = sum(side.any() for side in (self.mask[0], self.mask[-1], self.mask[:, 0], self.mask[:, -1]))
        return float(
            len(self.outline) * np.percentile(self.outline, 20) ** 2 * 0.6 ** (0 if self.cropped else min(exits, 2))
        )

    @property
    def fringe(self) -> int:
        """How many pixels the blur of a stroke may reach beyond it."""
        return 2 + self.extent // 25

    def within(self, reach: int) -> Mask:
        return ndimage.maximum_filter(self.mask, size=2 * reach + 1)


def readings(picture: Image.Image, *, cropped: bool = False) -> list[Writing]:
    """The likeliest readings, dark or light and fine or broad, with the sharpest first.

    cropped: take a dark band along the frame for a stroke, and not for the edge of a table.
    """
    small = resized(picture, int(np.clip(max(picture.size), *SIDES)))
    if min(small.size) < 8:
        return []
    grey = ndimage.gaussian_filter(_clearest_channel(small), 0.6)
    found = [one for light in (False, True) for one in _readings(grey, light=light, cropped=cropped)]
    found.sort(key=lambda one: -one.sharpness)
    return [reading for reading in found if reading.sharpness >= 0.5 * found[0].sharpness]


def _clearest_channel(picture: Image.Image) -> Plane:
    """Brightness, unless one colour shows the marks far better, as blue does for a yellow pen."""
    planes = [levels(band) for band in (picture.convert("L"), *picture.split())]
    contrasts = [np.square(np.square(plane[2:, 2:] - plane[:-2, :-2])).mean() ** 0.25 for plane in planes]
    return planes[int(np.argmax(np.multiply(contrasts, (1.6, 1, 1, 1))))]


def _readings(grey: Plane, *, light: bool, cropped: bool) -> Iterator[Writing]:
    """A narrow window sees a fine pen through shadows; only a wide one sees a marker."""
    dark = 1 - grey if light else grey
    edges, lines = ndimage.morphological_gradient(grey, size=3), None
    for share in WINDOWS:
        background = under_strokes(dark, int(share * max(grey.shape)) | 1, cropped=cropped)
        ink = background - dark
        if not light:  # a shadow dims paper and ink alike
            ink /= np.maximum(background / max(background.max(), FAINTEST), 0.5)
        bare = ink[::3, ::3].ravel()
        if cropped:  # strokes may cover nearly half of such a picture
            bare = bare[bare <= bare.max() / 2]
        noise = spread(bare)
        ink -= np.median(bare)
        if lines is None:
            lines = ruling(ink, max(FAINTEST / 2, 2 * noise))
        ink[(lines > 0) & (ink < 1.25 * lines + 2 * noise)] = 0
        marks = _marks(ink, max(FAINTEST, 5 * noise))
        mask = _main_figure(marks, ink)
        if mask.any():
            strays = bool((marks & ~mask).any())
            yield Writing(
                mask, ink, 1 - background if light else background, edges, float(lines.max()), strays, cropped
            )


def _marks(ink: Plane, faintest: float) -> Mask:
    """What is nearly as strong as the main stroke, with its fainter continuations. Specks set no standard."""
    labels, count = ndimage.label(ink > max(faintest, 0.25 * ink.max()), TOUCHING)
    if not count:
        return np.zeros(ink.shape, bool)
    weights = _weights(labels, ink)
    strength = np.percentile(ink[labels == weights.argmax() + 1], 85)
    return apply_hysteresis_threshold(ink, max(0.6 * faintest, 0.42 * strength), max(faintest, 0.6 * strength))


def _weights(labels: np.ndarray, ink: Plane) -> np.ndarray:
    """How much each labelled mark looks like the subject: long, strong, and not running out of the frame."""
    areas = np.bincount(labels.ravel())[1:]
    energies = np.bincount(labels.ravel(), np.square(ink).ravel())[1:]
    extents = np.array([max(labels[box].shape) for box in ndimage.find_objects(labels)])
    sides = (labels[:2], labels[-2:], labels[:, :2], labels[:, -2:])
    exits = sum(np.bincount(side.ravel(), minlength=len(areas) + 1)[1:] > 0 for side in sides)
    return energies / np.sqrt(areas) * extents * np.where(exits, 0.15 ** np.minimum(exits, 2), 1)


def _main_figure(marks: Mask, ink: Plane) -> Mask:
    """The weightiest mark and the pieces near it, such as the bar of a 5 or the dashes of a dry pen."""
    labels, count = ndimage.label(marks, TOUCHING)
    if not count:
        return marks
    weights, areas = _weights(labels, ink), np.bincount(labels.ravel())[1:]
    weights /= weights.max()
    for weighty in np.argsort(-weights)[:2]:
        if _is_frame(labels == weighty + 1):
            return _main_figure(marks & (labels != weighty + 1), ink)
    main, leaves = weights.argmax(), np.isin(np.arange(count) + 1, rim(labels))
    pieces = (weights > np.where(leaves, 0.05, 0.004)) & (areas > 0.03 * areas[main])
    figure, others = labels == main + 1, np.isin(labels, np.flatnonzero(pieces) + 1)
    while (others := others & ~figure).any():
        reach = int(0.22 * max(figure[_box(figure)].shape))
        near = others & ndimage.maximum_filter(figure, size=2 * reach + 1)
        if not near.any():
            break
        figure |= np.isin(labels, labels[near])
    return figure


def _box(mask: Mask) -> tuple[slice, slice]:
    return ndimage.find_objects(mask.view(np.uint8))[0]


def _is_frame(mark: Mask) -> bool:
    """Whether a mark is a large, hollow rectangle, such as the border of a canvas or of a form's field."""
    box = mark[_box(mark)]
    height, width = box.shape
    hollow = not box[height // 12 : -height // 12, width // 12 : -width // 12].any()
    return hollow and box.size > 0.1 * mark.size and bool(ndimage.binary_fill_holes(box).mean() > 0.9)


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
