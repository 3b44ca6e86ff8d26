"""The sizes and the ways of resizing that `train` considers for a user's images."""

import math
from statistics import median
from typing import NamedTuple

from gaussviz.adoption.preprocessing import share_cut
from gaussviz.data.sources import Source
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.pixel_cache import sides_of_some
from gaussviz.errors import Message, Setting
from gaussviz.listener import Listener
from gaussviz.models.foreign.library import LARGEST_SIDE
from gaussviz.models.pretrained import Pretrained

Sides = tuple[int, int]  # H, W
_MANY = 2000  # images
_LITTLE_CUT, _MUCH_CUT = 0.03, 0.36  # of an image; a photo of 3:2 loses a third
_ROOM = 1.2  # times the usual side that images need for a larger one to show more
_MANY_TIMES = 6


class Framing(NamedTuple):
    sides: Sides
    resize: str


def usual_resize(source: Source, sides: Sides) -> str:
    """A crop, unless that would lose much of a typical image."""
    return "squash" if share_cut(sides_of_some(source), sides) > _MUCH_CUT else "crop"


def _in_proportion(found: list[Sides], side: int, step: int) -> Sides:
    """As many pixels as a square of this side has, in the images' own proportions if those are far from a square's."""
    ratio = median(height / width for height, width in found)
    if min(ratio, 1 / ratio) >= 1 - _MUCH_CUT:
        return side, side
    lengths = side * math.sqrt(ratio), side / math.sqrt(ratio)
    height, width = (step * min(max(2, round(length / step)), LARGEST_SIDE // step) for length in lengths)
    return height, width


def framings(
    backbone: Pretrained, source: Source, size: Sides | None, resize: str | None, *, one_class: bool
) -> list[Framing]:
    """From the cheapest. What the user has chosen is kept. One class has no labels to choose by, and gets the last."""
    found = sides_of_some(source) or [(backbone.side, backbone.side)]
    count, typical = (
        len(source.items if isinstance(source, FolderScan) else source),
        median(map(math.prod, found)) ** 0.5,
    )
    side = backbone.small_side if count > _MANY and typical <= backbone.small_side else backbone.side
    square, step = size or (side, side), backbone.patch or 1
    cut = share_cut(found, square)
    if size or resize:
        whole = (cut > _LITTLE_CUT and one_class) or cut > _MUCH_CUT
        if resize or whole:
            return [Framing(square, resize or "squash")]
        return [Framing(square, "crop"), *[Framing(square, "squash")] * (cut > _LITTLE_CUT)]
    tried = [Framing(square, "crop")] * (_LITTLE_CUT < cut <= _MUCH_CUT)
    sides = [side, *[backbone.large_side] * (typical > _ROOM * side and backbone.large_side > side)]
    tried += [Framing(_in_proportion(found, each, step), "squash") for each in sides]
    return tried[-1:] if one_class else tried


def note_shrinking(source: Source, sides: Sides, listener: Listener) -> None:
    found = sides_of_some(source)
    if found and (times := math.sqrt(median(map(math.prod, found)) / math.prod(sides))) >= _MANY_TIMES:
        cause = f"A typical image is shrunk {times:.0f} times, so a detail of under {2 * times:.0f} pixels is lost"
        listener.note(Message(cause, ": if such details matter, give a larger ", Setting("size"), "."))
