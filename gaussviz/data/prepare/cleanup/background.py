"""What lies behind the subject: bare paper, uneven light and ruled lines."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from gaussviz.data.prepare.pixels import Plane, levels, resized
from gaussviz.errors import InputError

_SLOPES = np.linspace(-0.2, 0.2, 81)  # of ruled lines: the page may be turned by 11° either way
_PROBES = 24  # points at which a line is looked for


class _Line(NamedTuple):
    row: int  # in the middle column
    slope: float
    darkness: float


def spread(values: NDArray) -> float:
    """A standard deviation that ignores outliers, from the median absolute deviation."""
    return 1.48 * float(np.median(np.abs(values - np.median(values))))


def refuse_blank(picture: Image.Image) -> None:
    """Blank is where there is only shading and faint noise, in every channel, from afar and from close by."""
    for side, faintest in ((96, 0.025), (640, 0.012)):
        for channel in resized(picture, min(side, max(picture.size))).split():
            plane = np.pad(levels(channel), 8, mode="reflect")
            detail = (ndimage.gaussian_filter(plane, 0.8) - ndimage.gaussian_filter(plane, 2))[8:-8, 8:-8]
            if np.abs(detail).max() > np.clip(7 * spread(detail), faintest, 0.07):
                return
    raise InputError("The image is blank: there is nothing in it to classify.")


def under_strokes(grey: Plane, window: int, *, cropped: bool) -> Plane:
    """The ground with every dark mark narrower than `window` painted out. Shadows and table edges are wider.

    cropped: bare paper lies beyond the frame. Otherwise whatever touches the frame goes on beyond it.
    """
    margin = window // 2 + 1
    padded = (
        np.pad(grey, margin, constant_values=np.percentile(grey, 60)) if cropped else np.pad(grey, margin, mode="edge")
    )
    closed = ndimage.grey_closing(padded, size=window)
    return closed[margin:-margin, margin:-margin]


def ruling(ink: Plane, faintest: float) -> Plane:
    """How dark the ruled lines are at every pixel, across and down; zero away from them."""
    across, down = _lines(ink, faintest), _lines(ink.T, faintest)
    if max(len(across), len(down)) < 2:  # a single line may be part of the digit
        return np.zeros_like(ink)
    return np.maximum(_drawn(across, ink.shape), _drawn(down, ink.T.shape).T)


def _rows(row: NDArray | int, slope: NDArray | float, columns: NDArray, width: int) -> NDArray:
    """The row that a line has reached at each of the columns."""
    return row + np.rint(slope * (columns - width / 2)).astype(int)


def _lines(ink: Plane, faintest: float) -> list[_Line]:
    """A Hough transform that scores a line by its weaker parts, so that a long stroke does not count as one."""
    height, width = ink.shape
    columns = np.linspace(0, width - 1, _PROBES).astype(int)
    probed = ndimage.maximum_filter1d(ink[:, columns], 3, axis=0)
    rows = _rows(np.arange(height)[:, None, None], _SLOPES[:, None], columns, width)  # (row, slope, probe)
    along = np.sort(probed[rows.clip(0, height - 1), np.arange(_PROBES)] * ((rows >= 0) & (rows < height)))
    fit, darkness = along.mean(axis=-1), along[..., _PROBES * 2 // 3]
    found = _peaks(fit * (along[..., _PROBES // 3] > faintest))
    if len(found) < 4:  # too few to be sure of ruled paper, unless they run from edge to edge
        found = _peaks(fit * (along[..., 1] > faintest))
    return [_Line(row, _SLOPES[slope], darkness[row, slope]) for row, slope in found]


def _peaks(fit: Plane) -> list[tuple[int, int]]:
    """The (row, slope) of each line that fits better than those a few rows away."""
    best = fit.max(axis=1)
    peaks, count = ndimage.label((best > 0) & (best == ndimage.maximum_filter1d(best, 9)))
    rows = [int(np.flatnonzero(peaks == peak + 1).mean()) for peak in range(count)]
    return [(row, int(fit[row].argmax())) for row in rows]


def _drawn(lines: list[_Line], shape: tuple[int, ...]) -> Plane:
    """A line that is darker than its fellows may be a stroke along it, so only their darkness is drawn."""
    drawn, columns = np.zeros(shape, np.float32), np.arange(shape[1])
    for line in lines:
        rows = _rows(line.row, line.slope, columns, shape[1]).clip(0, shape[0] - 1)
        drawn[rows, columns] = min(line.darkness, 1.2 * np.median([other.darkness for other in lines]))
    return ndimage.maximum_filter1d(drawn, 7, axis=0)
