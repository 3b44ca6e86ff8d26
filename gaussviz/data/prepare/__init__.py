"""A person's file becoming the network's input, and the network's input becoming a file."""

import io
from dataclasses import dataclass

import numpy as np
import torch
from PIL import Image, ImageOps
from PIL.PngImagePlugin import PngInfo
from torch import Tensor

from gaussviz.data.prepare.background import flatten, is_blank, levels, resized, rim
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.prepare.digits import clean_strokes
from gaussviz.data.prepare.garments import clean_object
from gaussviz.data.split import Preparation, Shape
from gaussviz.errors import InputError

PREVIEW_SIDE = 256
_MARK = "gaussviz-input"  # the key of the PNG text chunk that `to_png` writes
_DARK = 0.35  # black still counts as dark after an L∞ attack of 0.3
_CLEANERS = {"strokes": clean_strokes, "object": clean_object}


@dataclass(frozen=True)
class Prepared:
    image: Tensor  # (C, H, W) in [0, 1], on 8-bit levels
    preview: Image.Image  # the original in RGB, at most PREVIEW_SIDE pixels a side
    steps: tuple[str, ...]  # what was done; empty when the file is used pixel for pixel


def prepare(content: bytes, shape: Shape, preparation: Preparation, *, clean: bool = True, crop: float = 1) -> Prepared:
    """The input of `shape` (C, H, W) that a file stands for. With `clean` off it is only resized.

    crop: how much of a photo's shorter side is kept.
    """
    channels, height, width = shape
    size, mode = (width, height), "L" if channels == 1 else "RGB"
    picture = decode_image(content)
    marked, steps = _MARK in picture.info, []
    if picture.mode == "RGBA":
        steps += ["filled in the transparent parts"] if np.asarray(picture.getchannel("A")).min() < 255 else []
        picture = flatten(picture)
    preview = resized(picture, min(PREVIEW_SIDE, max(picture.size)))

    fits = not steps and picture.size == size and (mode == "RGB" or is_grey(picture))
    if fits and (marked or _is_native(picture, preparation)):
        result = picture
    elif is_blank(picture):
        raise InputError("The image is blank: there is nothing in it to classify.")
    else:
        result, done = _cleaned(picture, size, preparation, crop) if clean else _stretched(picture, size)
        steps += done
    if mode == "L" and not is_grey(result):
        steps.append("turned it grey")
    return Prepared(_tensor(result, channels).float() / 255, preview, tuple(steps))


def _tensor(picture: Image.Image, channels: int) -> Tensor:
    pixels = torch.from_numpy(np.atleast_3d(np.array(picture.convert("L" if channels == 1 else "RGB"))))
    return pixels.permute(2, 0, 1).contiguous()


def photo_pixels(picture: Image.Image, shape: Shape, crop: float) -> Tensor:
    """Bytes (C, H, W) for a training image: what `prepare` makes of the same photo, though it may be blank."""
    size, opaque = (shape[2], shape[1]), flatten(picture) if picture.mode == "RGBA" else picture
    return _tensor(_cropped(opaque, size, crop)[0], shape[0])


def to_picture(image: Tensor) -> Image.Image:
    pixels = (image.detach().cpu().clamp(0, 1) * 255).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())


def to_png(image: Tensor) -> bytes:
    """A network input (C, H, W), rounded to 8 bits and marked so that `prepare` reads it back pixel for pixel."""
    mark, file = PngInfo(), io.BytesIO()
    mark.add_text(_MARK, "1")
    to_picture(image).save(file, "PNG", pnginfo=mark)
    return file.getvalue()


def is_grey(picture: Image.Image) -> bool:
    return not np.ptp(np.atleast_3d(np.asarray(picture)), axis=-1).any()


def _is_native(picture: Image.Image, preparation: Preparation) -> bool:
    """Whether a picture of the right size looks like the training images. Garments cover much of their rim."""
    if preparation == "photo":
        return bool(np.ptp(np.asarray(picture), axis=(0, 1)).any())
    on_dark = np.percentile(rim(levels(picture.convert("L"))), 20) <= _DARK
    return bool(on_dark and not is_blank(picture))


def _cleaned(
    picture: Image.Image, size: tuple[int, int], preparation: Preparation, crop: float
) -> tuple[Image.Image, list[str]]:
    if preparation == "photo":
        return _cropped(picture, size, crop)
    if found := _CLEANERS[preparation](picture, size):
        return found
    result, steps = _cropped(picture, size)
    return result, [f"found no {preparation} on a plain ground", *steps]


def _cropped(picture: Image.Image, size: tuple[int, int], crop: float = 1) -> tuple[Image.Image, list[str]]:
    if picture.size == size:
        return picture, []
    cropped = crop < 1 or picture.width * size[1] != picture.height * size[0]
    steps = ["cropped it to the centre"] * cropped + [_resizing(size)]
    return ImageOps.fit(picture, size, Image.Resampling.BICUBIC, bleed=(1 - crop) / 2), steps


def _stretched(picture: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, list[str]]:
    return picture.resize(size, Image.Resampling.BICUBIC), [_resizing(size)] * (picture.size != size)


def _resizing(size: tuple[int, int]) -> str:
    return f"resized it to {size[0]} × {size[1]}"
