"""Small operations on pictures, pictures as arrays and tensors, and a network's input as a PNG that says what it is."""

import io
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo
from torch import Tensor

Plane = NDArray[np.float32]  # (H, W), where 1 is the distance from black to white
Mask = NDArray[np.bool_]  # (H, W)


def resized(picture: Image.Image, side: int) -> Image.Image:
    """The picture with its longer side at `side` pixels."""
    scale = side / max(picture.size)
    size = max(1, round(picture.width * scale)), max(1, round(picture.height * scale))
    return picture.resize(size, Image.Resampling.BICUBIC, reducing_gap=2)


def levels(picture: Image.Image) -> Plane:
    return np.asarray(picture, np.float32) / np.float32(255)


def rim(pixels: NDArray) -> NDArray:
    """The outermost pixels, in one row."""
    return np.concatenate([pixels[0], pixels[-1], pixels[:, 0], pixels[:, -1]])


def is_grey(picture: Image.Image) -> bool:
    return not np.ptp(np.atleast_3d(np.asarray(picture)), axis=-1).any()


def flatten(picture: Image.Image) -> Image.Image:
    """RGBA → RGB, on black or white, whichever shows the visible part better."""
    alpha = picture.getchannel("A")
    counts = picture.convert("L").histogram(mask=alpha.point(lambda level: 255 * (level > 31)))
    light = sum(counts[160:]) > sum(counts[:160])
    background = Image.new("RGB", picture.size, "black" if light else "white")
    background.paste(picture, mask=alpha)
    return background


def to_bytes(picture: Image.Image, channels: int) -> Tensor:
    """(C, H, W), grey or RGB."""
    pixels = torch.from_numpy(np.atleast_3d(np.array(picture.convert("L" if channels == 1 else "RGB"))))
    return pixels.permute(2, 0, 1).contiguous()


def to_picture(image: Tensor) -> Image.Image:
    """From (C, H, W): bytes, or floats in [0, 1]."""
    pixels = image.detach().cpu()
    if pixels.is_floating_point():
        pixels = (pixels.clamp(0, 1) * 255).round().byte()
    return Image.fromarray(pixels.permute(1, 2, 0).squeeze(2).numpy())


Preparation = Literal["strokes", "object", "photo"]


Shape = tuple[int, int, int]  # C, H, W


SampleRange = tuple[float, float]  # the samples that stand for black and white, in files deeper than 8 bits


INPUT_MARK, _MODEL_MARK = "gaussviz-input", "gaussviz-model"  # the keys of its text chunks


def to_png(image: Tensor, model: str | None = None) -> bytes:
    """A network input (C, H, W), rounded to 8 bits and marked so that `prepare` reads it back pixel for pixel.

    model: the name of the model that it was made for.
    """
    text, file = PngInfo(), io.BytesIO()
    text.add_text(INPUT_MARK, "1")
    if model:
        text.add_text(_MODEL_MARK, model)
    to_picture(image).save(file, "PNG", pnginfo=text)
    return file.getvalue()


def is_saved_input(picture: Image.Image) -> bool:
    return INPUT_MARK in picture.info


def saved_model(content: bytes) -> str | None:
    """The name that `to_png` recorded, or None for any other file. No pixels are decoded. Anyone can forge it."""
    try:
        header = PngImageFile(io.BytesIO(content))
    except (SyntaxError, OSError, ValueError):
        return None
    name = header.info.get(_MODEL_MARK)
    return str(name) if name and is_saved_input(header) else None


def stretched(picture: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, list[str]]:
    """The picture at `size` (W, H), and what was done."""
    if picture.size == size:
        return picture, []
    return picture.resize(size, Image.Resampling.BICUBIC), [resizing(size)]


def resizing(size: tuple[int, int]) -> str:
    return f"resized it to {size[0]} × {size[1]}"
