"""From a file's bytes to a network's input: decoding, then a photo's crop and resize, or a figure's clean-up."""

from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageOps
from torch import Tensor

from gaussviz.data.prepare.decode import KEPT_PIXELS, decode_image, scaling_of
from gaussviz.data.prepare.library_transform import Crop, LibraryTransform, follows_profiles, library_transform
from gaussviz.data.prepare.pixels import (
    Preparation,
    SampleRange,
    Shape,
    flatten,
    is_grey,
    is_saved_input,
    levels,
    resized,
    resizing,
    rim,
    stretched,
    to_bytes,
)

PREVIEW_SIDE = 256
_VERBS = {"center": "resized and cropped", "squash": "squashed", "border": "resized and padded"}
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
    size, picture = (width, height), decode_for(content, crop, sample_range)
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
    from gaussviz.data.prepare.cleanup.background import refuse_blank

    refuse_blank(picture)
    if fits and _is_on_dark(picture):
        return picture, []
    if not clean:
        return stretched(picture, size)
    from gaussviz.data.prepare.cleanup.digits import clean_strokes
    from gaussviz.data.prepare.cleanup.garments import clean_object

    if found := (clean_strokes if preparation == "strokes" else clean_object)(picture, size):
        return found
    result, steps = cropped(picture, size)
    if _is_ink_on_paper(picture):
        return ImageOps.invert(result.convert("L")), ["made the drawing white on black", *steps]
    return result, [f"found no {preparation} on a plain ground", *steps]


def _is_ink_on_paper(picture: Image.Image) -> bool:
    """Many strokes in one tone, on a light ground: a scribble, which is too dense to be traced."""
    grey = levels(picture.convert("L"))
    shades = (grey - grey.min()) / max(float(np.ptp(grey)), 1e-6)
    edges = max(np.diff(shades > 0.5, axis=axis).sum(axis=axis).mean() for axis in (0, 1))  # that a line crosses
    return bool(np.median(rim(shades)) > 0.5 and (np.abs(shades - 0.5) > 0.25).mean() > 0.85 and edges > 3)


def _is_on_dark(picture: Image.Image) -> bool:
    """As the training images are. Garments cover much of their rim."""
    return bool(np.percentile(rim(levels(picture.convert("L"))), 20) <= _DARK)


_KEPT_FOR_A_LIBRARY = 16_000_000  # so that up to four times as many pixels reach its transform unreduced


def kept_pixels(crop: Crop) -> int:
    """How far decoding may reduce a picture that is cropped in this way."""
    return _KEPT_FOR_A_LIBRARY if library_transform(crop) and not follows_profiles(crop) else KEPT_PIXELS


def decode_for(content: bytes, crop: Crop, sample_range: SampleRange | None = None) -> Image.Image:
    """The picture that a model with this crop starts from."""
    return decode_image(content, kept_pixels(crop), sample_range, follows_profiles(crop))


def photo_pixels(picture: Image.Image, shape: Shape, crop: Crop) -> Tensor:
    """Bytes (C, H, W) for a training image: what `prepare` makes of the same photo."""
    size, opaque = (shape[2], shape[1]), flatten(picture) if picture.mode == "RGBA" else picture
    exact = picture.size == size and is_saved_input(picture)
    return to_bytes(opaque if exact else cropped(opaque, size, crop)[0], shape[0])


def cropped(picture: Image.Image, size: tuple[int, int], crop: Crop = 1) -> tuple[Image.Image, list[str]]:
    """The picture at `size` (W, H), and what was done."""
    if theirs := library_transform(crop):
        result, library = theirs.apply(picture.convert("RGB"), size), theirs.library.removesuffix("-pil")
        unchanged, verb = picture.size == size and theirs.crop_pct == 1, _VERBS[theirs.crop_mode]
        whose = "" if follows_profiles(crop) else f" as {library} does"
        return result, [] if unchanged else [f"{verb} it to {size[0]} × {size[1]}{whose}"]
    if picture.size == size:
        return picture, []
    share = crop.crop_pct if isinstance(crop, LibraryTransform) else crop
    steps = ["cropped it to the centre"] if share < 1 or picture.width * size[1] != picture.height * size[0] else []
    return ImageOps.fit(picture, size, Image.Resampling.BICUBIC, bleed=(1 - share) / 2), [*steps, resizing(size)]
