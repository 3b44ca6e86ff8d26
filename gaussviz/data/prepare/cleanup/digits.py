"""Handwriting redrawn the way MNIST was made: light on dark, in a 20-pixel box, centred by its mass."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage
from skimage.draw import line
from skimage.morphology import skeletonize

from gaussviz.data.prepare.cleanup.background import refuse_blank
from gaussviz.data.prepare.cleanup.ink import TOUCHING
from gaussviz.data.prepare.cleanup.locate import Sheet, find_sheets, plotted_values, writing_anywhere, writing_on
from gaussviz.data.prepare.pixels import Mask, levels, resized, rim, stretched

BOX = 20 / 28  # the digit's share of the frame
PEN = 2.6 / 20  # the stroke's width as a share of the box
_CANVAS = 120  # pixels across the box while the strokes are redrawn
_RAGGED = 16  # changes of tone round a panel's rim; a block of dense scribble has more
_CUT_OUT = "cut out the sheet or panel that holds the figure"


def clean_strokes(picture: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, list[str]] | None:
    """A grey image of `size` (W, H) and what was done, or None unless the picture is strokes on a plain ground."""
    sheets = find_sheets(picture)
    on_sheet = writing_on(sheets)
    if on_sheet is None and (panel := _lone_panel(sheets)):
        refuse_blank(panel)
        result, resizing = stretched(panel, size)
        return result, [_CUT_OUT, "made its ground black", *resizing]
    if (writing := on_sheet or writing_anywhere(picture)) is None:
        return None
    box, (drawn, simplified) = max(1, round(BOX * min(size))), _redrawn(writing.mask[writing.box])
    steps = {
        _CUT_OUT: on_sheet is not None,
        "evened out the lighting": np.ptp(writing.background) > 0.05,
        "removed ruled lines": writing.ruling > 0,
        "left out stray marks": writing.strays,
        "made the strokes white on black": True,
        **dict.fromkeys(simplified, True),
        "evened out the stroke width": True,
        f"fitted the strokes to {box} pixels and centred them": True,
    }
    return _centred(drawn, box, size), [step for step, done in steps.items() if done]


def _lone_panel(sheets: list[Sheet]) -> Image.Image | None:
    """A plot's one panel is its subject, whatever that shows. Its title or colour bar could pass for a figure."""
    panels = [sheet for sheet in sheets if sheet.stands_alone and sheet.share > 0.1]
    if len(panels) != 1 or (values := plotted_values(panels[0])) is None:
        return None
    return values if np.diff(rim(levels(values)) == 1).sum() <= _RAGGED else None


def _redrawn(mask: Mask) -> tuple[Image.Image, list[str]]:
    """The figure traced with MNIST's pen and cropped, and what was done about flourishes.

    What is wider than the usual stroke keeps its bulk.
    """
    pen = PEN * _CANVAS
    figure = ndimage.binary_closing(np.pad(_scaled(mask, round(_CANVAS - pen / 2)), round(pen)), iterations=3)
    spine, depth = skeletonize(figure), ndimage.distance_transform_edt(figure)
    bulk, steps = depth > max(0, np.median(depth[spine]) - 0.6 * pen), []
    for step, without in _FLOURISHES.items():
        if (plain := without(spine)) is not None:
            spine, bulk, steps = plain, plain, [step]
            break
    drawn = Image.fromarray((ndimage.distance_transform_edt(~spine) <= pen / 2) | bulk).convert("L")
    return drawn.crop(drawn.getbbox()), steps


def _scaled(mask: Mask, side: int) -> Mask:
    """Smoothed, with a margin. A stroke so thin that smoothing would erase it is put back."""
    cover = np.pad(levels(resized(Image.fromarray(mask).convert("L"), side)), 3)
    smoothed = ndimage.gaussian_filter(cover, 0.8) > 0.2
    lost = (cover > 0.1) & ~ndimage.binary_dilation(smoothed, iterations=3)
    return smoothed | ndimage.binary_dilation(lost)


def _centred(drawn: Image.Image, box: int, size: tuple[int, int]) -> Image.Image:
    digit = resized(drawn, box)
    y, x = ndimage.center_of_mass(np.asarray(digit))
    left = np.clip(round(size[0] / 2 - x), 0, size[0] - digit.width)
    top = np.clip(round(size[1] / 2 - y), 0, size[1] - digit.height)
    frame = Image.new("L", size)
    frame.paste(digit, (int(left), int(top)))
    return frame


_STRAIGHT = 0.07  # how far a straight stroke may stray from a ruler's line


def _left_of(points: NDArray, start: NDArray, end: NDArray) -> NDArray:
    """(N,): how far points (N, 2), as row and column, lie to the left of a line that runs down the page."""
    down, across = (end - start) / np.linalg.norm(end - start)
    return (points - start) @ [across, -down]


def without_flag(spine: Mask) -> Mask | None:
    """An upright stem, perhaps on a foot, with one stroke that hangs steeply from its top to the left.

    The bar of a 7 is nearly level, or bulges upwards where it ends in a hook. On a stem that leans as a 7's
    does, it may rise steeply too.
    """
    points = np.argwhere(spine)
    height = int(np.ptp(points[:, 0]))
    if height < 0.8 * np.ptp(points[:, 1]) or height < 10:
        return None
    points = _above_foot(points, height)
    top, bottom = points[points[:, 0] == points[0, 0]][-1], points[-1]
    offsets = _left_of(points, top, bottom) / height
    on_stem, tip = np.abs(offsets) < _STRAIGHT, points[offsets.argmax()]
    drop, reach = tip[0] - top[0], top[1] - tip[1]
    upright = abs(bottom[1] - top[1]) < 0.45 * height and len(np.unique(points[on_stem, 0])) > 0.85 * height
    least_drop = max((1.1 if top[1] - bottom[1] > 0.25 * height else 0.7) * reach, 0.15 * height)
    if not upright or offsets.min() < -_STRAIGHT or offsets.max() < 0.18 or drop < least_drop:
        return None
    bulges = _left_of(points[~on_stem], top, tip) / height
    if bulges.max() > 0.04 or bulges.min() < -0.1:
        return None
    return _with_line(np.zeros_like(spine), top, bottom)


def _above_foot(points: NDArray, height: int) -> NDArray:
    """A foot is level, and reaches out on both sides of the stem."""
    low = points[:, 0] > points[-1, 0] - 0.1 * height
    stem = points[~low][-1, 1]
    return points[~low] if min(stem - points[low, 1].min(), points[low, 1].max() - stem) > 0.1 * height else points


def without_curl(spine: Mask) -> Mask | None:
    """One loop at the top, and a tail that comes down its right side and curls to the left, well clear of it.

    The lower half of an 8 that is left open starts from the middle, and comes back near the loop.
    """
    points = np.argwhere(spine)
    top, bottom, height = points[0, 0], points[-1, 0], np.ptp(points[:, 0])
    closed = ndimage.distance_transform_edt(~spine) <= 0.05 * height
    holes, count = ndimage.label(ndimage.binary_fill_holes(closed) & ~closed)
    if count != 1:
        return None
    rows, columns = ndimage.find_objects(holes)[0]
    cut = rows.stop + round(0.1 * height)
    if rows.start > top + 0.15 * height or cut > top + 0.72 * height:
        return None
    tail = points[points[:, 0] >= cut]
    first_row, end = tail[tail[:, 0] == tail[0, 0], 1], tail[tail[:, 0] > bottom - 0.12 * height, 1]
    one_stroke = ndimage.label(spine[cut:], TOUCHING)[1] == 1 and np.ptp(first_row) < 0.05 * height
    on_the_right = columns.stop - 0.05 * height < tail[0, 1] > tail[:, 1].max() - _STRAIGHT * height
    if not (one_stroke and on_the_right and np.ptp(end) > 0.22 * height and end.min() < tail[0, 1] - 0.3 * height):
        return None
    head = spine.copy()
    head[cut:] = False
    return _with_line(head, tail[0], np.array([bottom, tail[0, 1] - (bottom - cut) // 4]))


def _with_line(spine: Mask, start: NDArray, end: NDArray) -> Mask:
    spine[line(*start, *end)] = True
    return spine


_FLOURISHES = {"left out a long flag": without_flag, "straightened a curled tail": without_curl}
