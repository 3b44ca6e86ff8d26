"""A network's input as a PNG that says what it is."""

import io

from PIL import Image
from PIL.PngImagePlugin import PngImageFile, PngInfo
from torch import Tensor

from gaussviz.data.prepare.pixels import to_picture

_INPUT, _MODEL = "gaussviz-input", "gaussviz-model"  # the keys of its text chunks


def to_png(image: Tensor, model: str | None = None) -> bytes:
    """A network input (C, H, W), rounded to 8 bits and marked so that `prepare` reads it back pixel for pixel.

    model: the name of the model that it was made for.
    """
    text, file = PngInfo(), io.BytesIO()
    text.add_text(_INPUT, "1")
    if model:
        text.add_text(_MODEL, model)
    to_picture(image).save(file, "PNG", pnginfo=text)
    return file.getvalue()


def is_saved_input(picture: Image.Image) -> bool:
    return _INPUT in picture.info


def saved_model(content: bytes) -> str | None:
    """The name that `to_png` recorded, or None for any other file. No pixels are decoded. Anyone can forge it."""
    try:
        header = PngImageFile(io.BytesIO(content))
    except (SyntaxError, OSError, ValueError):
        return None
    name = header.info.get(_MODEL)
    return str(name) if name and is_saved_input(header) else None
