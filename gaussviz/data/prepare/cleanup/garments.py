"""A garment cut out the way Fashion-MNIST was made: light on black, with its longer side filling the frame."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage

from gaussviz.data.prepare.pixels import Mask, levels, resized, rim

SIDE = 224  # of the picture that is searched
FAINTEST = 0.04
ROUGHEST = 0.07  # the most that a plain ground differs from a smooth one


def clean_object(picture: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, list[str]] | None:
    """A grey image of `size` (W, H) and what was done, or None unless the picture is a thing on a plain ground."""
    colours = levels(resized(picture, SIDE))
    contrast = np.sqrt(np.square(colours - _background(colours)).mean(axis=-1))
    roughness = np.percentile(rim(contrast), 65)
    mask = _silhouette(contrast > max(FAINTEST, 3 * roughness))
    if roughness > ROUGHEST or mask.mean() < 0.005:
        return None
    shading = np.clip(contrast / np.percentile(contrast[mask], 99.5), 0, 1) * mask
    cut_out = Image.fromarray(np.rint(255 * shading).astype(np.uint8))
    cut_out = cut_out.crop(cut_out.getbbox())
    framed = ImageOps.pad(resized(cut_out, min(size)), size, Image.Resampling.NEAREST)
    return framed, ["made the ground black and the object light", "fitted the object to the frame"]


def _background(colours: NDArray) -> NDArray:
    """(H, W, 3): a smooth surface through the picture's rim, fitted without the parts that the object covers."""
    y, x = np.meshgrid(*(np.linspace(-1, 1, side) for side in colours.shape[:2]), indexing="ij")
    terms = np.stack([np.ones_like(x), x, y, x * y], axis=-1)
    known, places = rim(colours), rim(terms)
    surface = np.outer([1, 0, 0, 0], np.median(known, axis=0))
    for _ in range(4):
        misfit = np.abs(known - places @ surface).sum(axis=-1)
        kept = misfit <= np.percentile(misfit, 65)
        surface = np.linalg.lstsq(places[kept], known[kept], rcond=None)[0]
    return terms @ surface


def _silhouette(differs: Mask) -> Mask:
    """The largest region and those of comparable size, such as a second shoe, with their holes filled."""
    labels, count = ndimage.label(ndimage.binary_fill_holes(ndimage.median_filter(differs, 3)))
    if not count:
        return labels > 0
    areas = np.bincount(labels.ravel())[1:]
    return np.isin(labels, np.flatnonzero(areas >= 0.1 * areas.max()) + 1)
