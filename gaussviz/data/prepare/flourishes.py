"""Two habits of handwriting that MNIST hardly has: the long flag of a 1, and the curled tail of a 9.

Each function takes a figure's centre line, and gives it back without the flourish, or None if it has another shape.
Lengths are shares of the figure's height.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.draw import line

from gaussviz.data.prepare.ink import TOUCHING
from gaussviz.data.prepare.pixels import Mask

_STRAIGHT = 0.07  # how far a straight stroke may stray from a ruler's line


def _left_of(points: NDArray, start: NDArray, end: NDArray) -> NDArray:
    """(N,): how far points (N, 2), as row and column, lie to the left of a line that runs down the page."""
    down, across = (end - start) / np.linalg.norm(end - start)
    return (points - start) @ [across, -down]


def without_flag(spine: Mask) -> Mask | None:
    """An upright stem, perhaps on a foot, with one stroke that hangs steeply from its top to the left.

    The bar of a 7 is nearly level, or bulges upwards where it ends in a hook.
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
    if not upright or offsets.min() < -_STRAIGHT or offsets.max() < 0.18 or drop < max(0.7 * reach, 0.15 * height):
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
