"""Blur, overexposure and low contrast, measured on the pixels. A backbone sees past them; a small network does not."""

from typing import Literal, get_args

import torch
import torch.nn.functional as F
from torch import Tensor

Damage = Literal["blurred", "overexposed", "faint"]
DAMAGES: tuple[Damage, ...] = get_args(Damage)  # what each of `damage_scores` rises for
_GRAIN = 1e-6  # a little under the energy that rounding to 8 bits leaves in a flat image
_WHITE = 0.97  # from here up, a value counts more and more as clipped
_HIGHLIGHTS = 0.03  # a share of clipped values that means nothing
_FLAT = 0.01  # likewise a standard deviation


def sharpness(grey: Tensor) -> Tensor:
    """(N, H, W) → (N,): the energy of second differences over that of first ones, which exposure leaves alone."""
    down, across = grey[:, 1:] - grey[:, :-1], grey[:, :, 1:] - grey[:, :, :-1]

    def energy(first: Tensor, second: Tensor) -> Tensor:
        total = first.square().sum(dim=(1, 2)) + second.square().sum(dim=(1, 2))
        return _GRAIN + total / (grey.shape[1] * grey.shape[2])

    return energy(down[:, 1:] - down[:, :-1], across[:, :, 1:] - across[:, :, :-1]) / energy(down, across)


def damage_scores(images: Tensor) -> Tensor:
    """(N, C, H, W) in [0, 1] → (N, 3). They are logarithms, so that a difference means the same on any images."""
    clipped = F.relu(images - _WHITE).mean(dim=(1, 2, 3)) / (1 - _WHITE)
    grey = images.mean(dim=1)
    contrast = ((grey - grey.mean(dim=(1, 2), keepdim=True)).square().mean(dim=(1, 2)) + _FLAT**2).sqrt()
    return torch.stack([1 / sharpness(grey), clipped + _HIGHLIGHTS, 1 / contrast], dim=1).log()
