"""A photo's file becoming the input of a model that gaussviz has exported. It needs only Pillow and NumPy.

    recipe = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    label, confidence, outlier = session.run(None, {"images": read_photo("bird.jpg", recipe)[None]})

It takes opaque files of 8 bits a sample. Each step matters: another filter or crop changes answers.
"""

import io
import math
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageCms, ImageOps


def _decoded(file: str | Path | IO[bytes], recipe: dict[str, Any]) -> Image.Image:
    """Upright and in RGB. A large picture is reduced by a whole factor, a JPEG while it is decoded."""

    def factor(picture: Image.Image) -> int:
        return max(1, math.isqrt(picture.width * picture.height // recipe["kept_pixels"]))

    with Image.open(file) as source:
        source.draft(None, (max(1, source.width // factor(source)), max(1, source.height // factor(source))))
        picture = source.convert("RGB")
        if recipe["srgb"] and (profile := source.info.get("icc_profile")):
            colours, srgb = source if source.mode in ("CMYK", "L") else picture, ImageCms.createProfile("sRGB")
            with suppress(ImageCms.PyCMSError):
                picture = ImageCms.profileToProfile(colours, io.BytesIO(profile), srgb, outputMode="RGB") or picture
        picture = picture.reduce(factor(picture))
        picture.info = source.info
    return ImageOps.exif_transpose(picture)


def _resized_size(width: int, height: int, recipe: dict[str, Any]) -> tuple[int, int]:
    (wide, high), fit = recipe["resized"], recipe["fit"]
    if fit == "squash":
        return wide, high
    if fit == "shorter-side":
        return (high, int(high * height / width)) if width <= height else (int(high * width / height), high)
    ratio = (max if fit == "inside" else min)(width / wide, height / high)
    return round(width / ratio), round(height / ratio)


def _fitted(picture: Image.Image, recipe: dict[str, Any]) -> Image.Image:
    size, filter_, fill = tuple(recipe["size"]), Image.Resampling[recipe["filter"].upper()], tuple(recipe["fill"])
    if recipe["fit"] == "middle":  # one step, from a box that need not lie on whole pixels
        return picture if picture.size == size else ImageOps.fit(picture, size, filter_, (1 - recipe["kept"]) / 2)
    if recipe["fit"] == "pad":
        return ImageOps.pad(picture, size, filter_, fill)
    picture, result = picture.resize(_resized_size(*picture.size, recipe), filter_), Image.new("RGB", size, fill)
    halved = round if recipe["margin"] == "round" else math.floor
    spare = (have - want for have, want in zip(picture.size, size, strict=True))
    left, top = (halved(each / 2) if each >= 0 else -(-each // 2) for each in spare)
    result.paste(picture, (-left, -top))
    return result


def read_photo(file: str | Path | IO[bytes], recipe: dict[str, Any]) -> np.ndarray:
    """Float32 (C, H, W) from 0 to 1. `recipe` is the export's metadata `preprocessing`."""
    picture = _fitted(_decoded(file, recipe), recipe).convert(recipe["mode"])
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1).astype(np.float32) / 255
