"""Handwriting redrawn the way MNIST was made: light on dark, in a 20-pixel box, centred by its mass."""

import numpy as np
from PIL import Image
from scipy import ndimage
from skimage.morphology import skeletonize

from gaussviz.data.prepare.background import refuse_blank
from gaussviz.data.prepare.flourishes import without_curl, without_flag
from gaussviz.data.prepare.locate import plotted_values, writing_anywhere, writing_on
from gaussviz.data.prepare.photos import stretched
from gaussviz.data.prepare.pixels import Mask, levels, resized
from gaussviz.data.prepare.sheets import Sheet, find_sheets

BOX = 20 / 28  # the digit's share of the frame
PEN = 2.6 / 20  # the stroke's width as a share of the box
_CANVAS = 120  # pixels across the box while the strokes are redrawn
_CUT_OUT = "cut out the sheet or panel that holds the figure"
_FLOURISHES = {"left out a long flag": without_flag, "straightened a curled tail": without_curl}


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
    return plotted_values(panels[0]) if len(panels) == 1 else None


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
