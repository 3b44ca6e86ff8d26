"""From a file's bytes to a network's input: decoding, and the preparation that the model asks for."""

from dataclasses import dataclass

import numpy as np
from PIL import Image
from torch import Tensor

from gaussviz.data.library_transform import Crop
from gaussviz.data.prepare.decode import decode_image, scaling_of
from gaussviz.data.prepare.photos import cropped, kept_pixels, stretched
from gaussviz.data.prepare.pixels import flatten, is_grey, levels, resized, rim, to_bytes
from gaussviz.data.prepare.saved_input import is_saved_input
from gaussviz.data.split import Preparation, SampleRange, Shape

PREVIEW_SIDE = 256
_DARK = 0.35  # black still counts as dark after an L∞ attack of 0.3


@dataclass(frozen=True)
class Prepared:
    image: Tensor  # (C, H, W) in [0, 1], on 8-bit levels
    preview: Image.Image  # the original in RGB, at most PREVIEW_SIDE pixels a side
    steps: tuple[str, ...]  # what was done; empty when the file is used pixel for pixel


def prepare(
    content: bytes,
    shape: Shape,
    preparation: Preparation,
    *,
    clean: bool = True,
    crop: Crop = 1,
    sample_range: SampleRange | None = None,
) -> Prepared:
    """The input of `shape` (C, H, W) that a file stands for. With `clean` off it is only resized.

    crop: how much of a photo's shorter side is kept, or a library's own transform.
    sample_range: black and white in a deep file that does not declare them. By default they follow from its samples.
    """
    channels, height, width = shape
    size, picture = (width, height), decode_image(content, kept_pixels(crop), sample_range)
    saved, steps = is_saved_input(picture), []
    if scaling := scaling_of(picture):
        steps.append("scaled its samples from {:g} to {:g} into 8 bits".format(*scaling.sample_range))
    opaque = picture.mode != "RGBA" or np.asarray(picture.getchannel("A")).min() == 255
    if picture.mode == "RGBA":
        if not opaque:
            steps.append("filled in the transparent parts")
        picture = flatten(picture)
    preview = resized(picture, min(PREVIEW_SIDE, max(picture.size)))

    fits = opaque and picture.size == size and (channels != 1 or is_grey(picture))
    done: list[str]
    if fits and saved:
        result, done = picture, []
    elif preparation == "photo":
        result, done = cropped(picture, size, crop) if clean else stretched(picture, size)
    else:
        result, done = _figure(picture, size, preparation, clean=clean, fits=fits)
    if channels == 1 and not is_grey(result):
        done.append("turned it grey")
    return Prepared(to_bytes(result, channels).float() / 255, preview, (*steps, *done))


def _figure(
    picture: Image.Image, size: tuple[int, int], preparation: Preparation, *, clean: bool, fits: bool
) -> tuple[Image.Image, list[str]]:
    """For a model of digits or garments. Only these need scipy and scikit-image, which are slow to import."""
    from gaussviz.data.prepare.background import refuse_blank

    refuse_blank(picture)
    if fits and _is_on_dark(picture):
        return picture, []
    if not clean:
        return stretched(picture, size)
    from gaussviz.data.prepare.digits import clean_strokes
    from gaussviz.data.prepare.garments import clean_object

    if found := (clean_strokes if preparation == "strokes" else clean_object)(picture, size):
        return found
    result, steps = cropped(picture, size)
    return result, [f"found no {preparation} on a plain ground", *steps]


def _is_on_dark(picture: Image.Image) -> bool:
    """As the training images are. Garments cover much of their rim."""
    return bool(np.percentile(rim(levels(picture.convert("L"))), 20) <= _DARK)
