"""A photo cropped and resized to a network's input."""

from PIL import Image, ImageOps
from torch import Tensor

from gaussviz.data.library_transform import Crop, LibraryTransform
from gaussviz.data.prepare.decode import KEPT_PIXELS
from gaussviz.data.prepare.pixels import flatten, to_bytes
from gaussviz.data.prepare.saved_input import is_saved_input
from gaussviz.data.split import Shape

_KEPT_FOR_A_LIBRARY = 16_000_000  # so that up to four times as many pixels reach its transform unreduced


def kept_pixels(crop: Crop) -> int:
    """How far decoding may reduce a picture that is cropped in this way."""
    return _KEPT_FOR_A_LIBRARY if isinstance(crop, LibraryTransform) else KEPT_PIXELS


def photo_pixels(picture: Image.Image, shape: Shape, crop: Crop) -> Tensor:
    """Bytes (C, H, W) for a training image: what `prepare` makes of the same photo."""
    size, opaque = (shape[2], shape[1]), flatten(picture) if picture.mode == "RGBA" else picture
    exact = picture.size == size and is_saved_input(picture)
    return to_bytes(opaque if exact else cropped(opaque, size, crop)[0], shape[0])


def cropped(picture: Image.Image, size: tuple[int, int], crop: Crop = 1) -> tuple[Image.Image, list[str]]:
    """The picture at `size` (W, H), and what was done."""
    if isinstance(crop, LibraryTransform):
        result, library = crop.apply(picture.convert("RGB"), size), crop.library.removesuffix("-pil")
        unchanged = picture.size == size and crop.crop_pct == 1
        return result, [] if unchanged else [f"resized and cropped it to {size[0]} × {size[1]} as {library} does"]
    if picture.size == size:
        return picture, []
    steps = ["cropped it to the centre"] if crop < 1 or picture.width * size[1] != picture.height * size[0] else []
    return ImageOps.fit(picture, size, Image.Resampling.BICUBIC, bleed=(1 - crop) / 2), [*steps, _resizing(size)]


def stretched(picture: Image.Image, size: tuple[int, int]) -> tuple[Image.Image, list[str]]:
    if picture.size == size:
        return picture, []
    return picture.resize(size, Image.Resampling.BICUBIC), [_resizing(size)]


def _resizing(size: tuple[int, int]) -> str:
    return f"resized it to {size[0]} × {size[1]}"
