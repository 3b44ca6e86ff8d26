"""Handwriting redrawn the way MNIST was made: light on dark, in a 20-pixel box, centred by its mass."""

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage
from skimage.morphology import skeletonize

from gaussviz.data.prepare.handwriting import find_writing
from gaussviz.data.prepare.ink import Writing
from gaussviz.data.prepare.pixels import Mask, levels, resized, rim

BOX = 20 / 28  # the digit's share of the frame
PEN = 2.6 / 20  # the stroke's width as a share of the box
_CANVAS = 120  # pixels across the box while the strokes are redrawn
_SMALL = 1 / 5  # a figure that spans less of the picture is looked at again from close by


def clean_strokes(picture: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, list[str]] | None:
    """A grey image of `size` (W, H) and what was done, or None unless the picture is strokes on a plain ground."""
    writing = _tightly_cropped(picture) or find_writing(picture)
    if writing is None:
        return None
    if writing.extent < _SMALL * max(writing.mask.shape):
        writing = find_writing(_close_up(picture, writing)) or writing
    box = max(1, round(BOX * min(size)))
    steps = {
        "evened out the lighting": np.ptp(writing.background) > 0.05,
        "removed ruled lines": writing.ruling > 0,
        "left out stray marks": writing.strays,
        "made the strokes white on black": True,
        "evened out the stroke width": True,
        f"fitted the strokes to {box} pixels and centred them": True,
    }
    return _centred(_redrawn(writing.mask[writing.box]), box, size), [step for step, done in steps.items() if done]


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


def _redrawn(mask: Mask) -> Image.Image:
    """The figure traced with MNIST's pen and cropped. What is wider than the usual stroke keeps its bulk."""
    pen = PEN * _CANVAS
    scaled = levels(resized(Image.fromarray(mask).convert("L"), round(_CANVAS - pen / 2)))
    figure = np.pad(ndimage.gaussian_filter(np.pad(scaled, 3), 0.8) > 0.2, round(pen))
    figure = ndimage.binary_closing(figure, iterations=3)
    spine = skeletonize(figure)
    depth = ndimage.distance_transform_edt(figure)
    excess = max(0, np.median(depth[spine]) - 0.6 * pen)
    drawn = Image.fromarray((ndimage.distance_transform_edt(~spine) <= pen / 2) | (depth > excess)).convert("L")
    return drawn.crop(drawn.getbbox())


def _centred(drawn: Image.Image, box: int, size: tuple[int, int]) -> Image.Image:
    digit = resized(drawn, box)
    y, x = ndimage.center_of_mass(np.asarray(digit))
    left = np.clip(round(size[0] / 2 - x), 0, size[0] - digit.width)
    top = np.clip(round(size[1] / 2 - y), 0, size[1] - digit.height)
    frame = Image.new("L", size)
    frame.paste(digit, (int(left), int(top)))
    return frame
