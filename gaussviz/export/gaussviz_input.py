"""A photo becoming the input of a model that gaussviz has exported.

    recipe = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    label, confidence, outlier, *_ = session.run(None, {"images": read_photo("bird.jpg", recipe)[None]})

It needs NumPy and Pillow 11.3 or later; HEIC files need pillow-heif too, and those of more than 8 bits a sample need
imagecodecs and tifffile. Each step matters: another filter or crop changes answers.
"""

import math
from pathlib import Path
from typing import IO, Any

import numpy as np
from PIL import Image, ImageOps

from gaussviz.data.prepare.decode import decode_frame, decode_image
from gaussviz.data.prepare.pixels import flatten, is_saved_input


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


def read_photo(photo: str | Path | IO[bytes] | np.ndarray, recipe: dict[str, Any]) -> np.ndarray:
    """Float32 (C, H, W) from 0 to 1. `recipe` is the export's metadata `preprocessing`.

    photo: a file, or a frame (H, W) or (H, W, C) in RGB order, whose samples are read as a TIFF file's would be.
    """
    kept, sample_range = recipe["kept_pixels"], recipe.get("sample_range") and tuple(recipe["sample_range"])
    if isinstance(photo, np.ndarray):
        picture = decode_frame(photo, kept, sample_range)
    else:
        content = Path(photo).read_bytes() if isinstance(photo, str | Path) else photo.read()
        picture = decode_image(content, kept, sample_range, recipe["srgb"])
    exact = is_saved_input(picture) and picture.size == tuple(recipe["size"])
    picture = flatten(picture) if picture.mode == "RGBA" else picture
    picture = (picture if exact else _fitted(picture, recipe)).convert(recipe["mode"])
    return np.atleast_3d(np.asarray(picture)).transpose(2, 0, 1).astype(np.float32) / 255
