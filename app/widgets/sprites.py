"""A set's images as one picture, from which the map cuts its thumbnails."""

import math
from functools import lru_cache

import torch
import torch.nn.functional as F
from PIL import Image

from app import frontend
from app.frontend import html
from app.frontend.payloads import SpriteSheet
from gaussviz.data.images import ImageSet

_LARGEST_TILE, _LARGEST_SHEET = 84, 6000  # pixels a side
_MOST = 100_000  # images; any more would be too small to make out


@lru_cache(8)
def _sprite_sheet(found: ImageSet, count: int) -> tuple[bytes, int]:
    """A JPEG, and how many columns it has."""
    images = found.images.part(slice(count))
    pixels, columns = images.pixels[images.rows], math.isqrt(len(images) - 1) + 1
    side = min(pixels.shape[2], _LARGEST_TILE, _LARGEST_SHEET // columns)
    if pixels.shape[2:] != (side, side):
        pixels = F.interpolate(pixels, (side, side), mode="bilinear", antialias=True)
    pixels = torch.cat([pixels, pixels.new_zeros(-len(pixels) % columns, *pixels.shape[1:])])
    grid = pixels.unflatten(0, (-1, columns)).permute(0, 3, 1, 4, 2).flatten(2, 3).flatten(0, 1)
    return html.encoded(Image.fromarray(grid.squeeze(2).numpy()), "jpeg"), columns


def served(found: ImageSet | None, count: int | None) -> SpriteSheet | None:
    """The sprite sheet of the first `count` images, or None without any."""
    if found is None:
        return None
    count = min(len(found.images), count or _MOST)
    content, columns = _sprite_sheet(found, count)
    return {"url": frontend.serve(content, "image/jpeg"), "columns": columns, "count": count}
