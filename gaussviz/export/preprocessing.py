"""How a photo becomes a model's input, as the data that `gaussviz_input` follows, and files to try that on."""

import inspect
import io
import math
import re
from collections.abc import Iterator
from typing import Any

import torch
from PIL import ExifTags, Image
from torch import Tensor

from gaussviz.data.builtin import sample_photos
from gaussviz.data.prepare import decode, deep_samples, file_formats, pixels
from gaussviz.data.prepare.library_transform import LibraryTransform, follows_profiles, library_transform
from gaussviz.data.prepare.pipeline import kept_pixels
from gaussviz.errors import InputError
from gaussviz.export import gaussviz_input
from gaussviz.inference.file_verdicts import prepare_for
from gaussviz.models.card import Card

READER = "gaussviz_input.py"
_LEVELS = 2.01  # transformers resizes tensors, whose rounding differs from Pillow's by so much
_TURNED = 6  # the EXIF orientation of a phone that is held upright


def reader_source() -> bytes:
    """`gaussviz_input` as one file that stands alone, with the very code that decodes a model's images here."""
    parts: tuple[Any, ...] = (file_formats, deep_samples, decode, pixels.flatten, pixels.is_saved_input, gaussviz_input)
    code = re.sub(r"(?m)^from gaussviz\..*\n", "", "\n\n".join(map(inspect.getsource, parts)))
    given = (
        f"SampleRange = {pixels.SampleRange}\nINPUT_MARK = {pixels.INPUT_MARK!r}\n\n\nclass InputError(ValueError): ..."
    )
    header = f'"""{gaussviz_input.__doc__}"""\n'
    return f"{header}\n{given}\n\n\n{code.replace(header, '')}".encode()


def _by_library(transform: LibraryTransform, size: tuple[int, int]) -> dict[str, Any]:
    """timm rounds the resized sides down, and transformers puts an odd margin's spare pixel last."""
    timm = transform.library == "timm"
    fits = {
        "center": "cover" if timm and size[0] != size[1] else "shorter-side",
        "squash": "squash",
        "border": "inside" if timm else "pad",
    }
    return {
        "fit": fits[transform.crop_mode],
        "resized": [max(1, (math.floor if timm else round)(side / transform.crop_pct)) for side in size],
        "margin": "round" if timm or transform.library == "torchvision" else "floor",
        "filter": transform.interpolation,
        "fill": transform.fill,
    }


def preprocessing(card: Card) -> dict[str, Any] | None:
    """None for a model of digits or garments, whose clean-up is far more than a resize."""
    if card.preparation != "photo":
        return None
    (channels, height, width), crop = card.shape, card.crop
    recipe = {"size": (width, height), "mode": "L" if channels == 1 else "RGB"}
    decoding = {
        "srgb": follows_profiles(crop),
        "kept_pixels": kept_pixels(crop),
        "sample_range": card.sample_range,
    }
    if transform := library_transform(crop):
        return recipe | decoding | _by_library(transform, (width, height))
    kept = crop.crop_pct if isinstance(crop, LibraryTransform) else crop
    return recipe | decoding | {"fit": "middle", "kept": kept, "filter": "bicubic", "fill": (0, 0, 0)}


def photo_files() -> Iterator[bytes]:
    """Real photos: wide and tall, smaller than any input and of eight megapixels, turned, grey, JPEG and PNG."""
    sizes, turned = ((451, 300), (333, 517), (3301, 2477), (61, 47), (640, 427)), Image.Exif()
    turned[ExifTags.Base.Orientation] = _TURNED
    for number, (photo, size) in enumerate(zip(sample_photos(), sizes, strict=True)):
        picture, file = photo.resize(size).convert("L" if number == 4 else "RGB"), io.BytesIO()
        picture.save(file, "PNG" if number % 2 else "JPEG", exif=turned.tobytes() if number in (0, 2) else b"")
        yield file.getvalue()


def checked_photos(card: Card) -> list[Tensor]:
    """What the `READER` makes of the `photo_files`, each (1, C, H, W), once it is seen to be the model's own input."""
    recipe, photos = preprocessing(card), []
    for content in photo_files() if recipe else ():
        photos.append(torch.from_numpy(gaussviz_input.read_photo(io.BytesIO(content), recipe or {}))[None])
        if 255 * (photos[-1] - prepare_for(card, content).image).abs().max() > _LEVELS:
            raise InputError("The export would prepare photos otherwise than the model does, so it was not kept.")
    return photos
