"""What can be said of images from their pixels and files alone: the plain causes of a change."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import median

import torch
from torch import Tensor

from gaussviz.data.images import Split
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.sources.files import read_file
from gaussviz.errors import InputError
from gaussviz.models.image_quality import sharpness

NEAR_COPIES = "near copies"
_LOOKED_AT = 200  # images
_FILES = 9  # that are opened for their size
_RARE = 0.05  # the share of familiar images that may be as extreme as a group's median


def _grey(images: Split) -> Tensor:
    return torch.cat([batch.mean(dim=1) for batch, _ in images.part(slice(_LOOKED_AT)).batches(50)])


def _brightness_and_sharpness(images: Split) -> Tensor:
    """(N, 2)."""
    grey = _grey(images)
    return torch.stack([grey.mean(dim=(1, 2)), sharpness(grey)], dim=1)


def _is_enlarged(paths: list[Path], side: int) -> bool:
    sides = []
    for path in paths:
        with suppress(InputError):
            sides.append(min(decode_image(read_file(path)).size))
    return bool(sides) and median(sides) < 0.6 * side


class Causes:
    """Says how some images differ from `familiar` ones, where a word or two can."""

    def __init__(self, familiar: Split | None, images: Split, path_of: Callable[[int], Path] | None) -> None:
        self._images, self._path_of = images, path_of
        usual = _brightness_and_sharpness(familiar or images)
        self._low, self._high = usual.quantile(torch.tensor([_RARE, 1 - _RARE]), dim=0)
        self._middle = usual.median(dim=0).values

    def __call__(self, rows: Tensor) -> str | None:
        own = _brightness_and_sharpness(self._images.part(rows)).median(dim=0).values
        darker, blurrier = ((own < self._low) & (own < 0.6 * self._middle)).tolist()
        brighter, noisier = ((own > self._high) & (own > 1.6 * self._middle)).tolist()
        paths = [self._path_of(row) for row in rows[:_FILES].tolist()] if blurrier and self._path_of else []
        smaller = _is_enlarged(paths, min(self._images.pixels.shape[2:]))
        signs = {"darker": darker, "brighter": brighter, "smaller" if smaller else "blurrier": blurrier}
        return (
            " and ".join(word for word, holds in (signs | {"noisier": noisier and not darker}).items() if holds) or None
        )
