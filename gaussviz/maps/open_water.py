"""Where an image lies that is far from every island: a self-organising map of some outliers, spread over the sea."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.maps.bearings import principal_axes

_ROUNDS = 12
_SHARPNESS = 4.0  # more keeps kinds further apart, and makes a moving image jump


class OpenWater:
    def __init__(self, outliers: Tensor, spots: Tensor) -> None:
        """Each of the `spots` (S, 2) comes to stand for one kind among the outliers' features (N, d)."""
        self._spots, self._origin = spots.float(), outliers.mean(dim=0)
        centred, apart = outliers - self._origin, torch.cdist(self._spots, self._spots)
        flat = centred @ principal_axes(centred, min(2, centred.shape[1]))
        guesses = flat / (flat.square().mean(dim=0).sqrt() + 1e-12) * self._spots.std(dim=0)
        nearest = torch.cdist(guesses, self._spots).argmin(dim=1)
        for width in float(apart.max()) * torch.logspace(math.log10(0.25), math.log10(0.07), _ROUNDS):
            self._kinds = (-(apart[:, nearest] / width).square() / 2).softmax(dim=1) @ centred
            nearest = self._likeness(outliers).argmax(dim=1)

    def _likeness(self, features: Tensor) -> Tensor:
        """(N, S). It is a cosine, so that a kind which was not among the outliers still prefers some spots."""
        return (features - self._origin) @ self._kinds.T / (self._kinds.norm(dim=1) + 1e-12)

    def __call__(self, features: Tensor) -> Tensor:
        """(N, 2) for features (N, d)."""
        likeness = self._likeness(features)
        weights = (_SHARPNESS * F.layer_norm(likeness, likeness.shape[1:], eps=1e-12)).softmax(dim=1)
        return (weights @ self._spots).double()
