"""Pictures that explain a radius."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_WINDOW, _SPOT = 24, 4  # pixels


class Change(NamedTuple):
    before: Tensor  # (C, h, w): the middle of the image
    after: Tensor  # the same, with a square spot made lighter or darker
    side: int  # of the spot
    amount: float  # by which each of its values changed


def change_of_size(image: Tensor, radius: float) -> Change:
    """A change to `image` (C, H, W) whose L2 length is `radius`. Spread over a whole photo, it could not be seen."""
    channels, height, width = image.shape
    side = min(max(_SPOT, math.ceil(2 * radius / math.sqrt(channels))), height, width)  # so no value moves by over ½
    amount = min(radius / (side * math.sqrt(channels)), 0.5)

    def middle(values: Tensor, size: int) -> Tensor:
        top, left = (max(0, (length - size) // 2) for length in values.shape[1:])
        return values[:, top : top + size, left : left + size]

    before = middle(image, max(_WINDOW, side))
    spot = middle(after := before.clone(), side)
    step = amount if spot.mean() < 0.5 else -amount
    spot += torch.where((spot + step - 0.5).abs() <= 0.5, step, -step)
    return Change(before, after, side, amount)
