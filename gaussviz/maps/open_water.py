"""Where an image lies that is far from every island: a self-organising map of some outliers, spread over the sea."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.maps.bearings import principal_axes

_ROUNDS, _MOST_AXES = 12, 32
_WHITENING = 0.35  # 0.5 would give every axis the same spread
_SHARPNESS = 4.0  # more keeps kinds further apart, and makes a moving image jump


def _evened_axes(centred: Tensor) -> Tensor:
    """(d, e): principal axes, the main one last. They are partly whitened, or outliers would string out along it."""
    basis = principal_axes(centred, min(_MOST_AXES, centred.shape[1]))
    variances, turn = torch.linalg.eigh((centred @ basis).T @ (centred @ basis))
    return basis @ turn / (variances.clamp(min=0) + 0.01 * variances[-1] + 1e-12) ** _WHITENING


class OpenWater:
    def __init__(self, outliers: Tensor, spots: Tensor) -> None:
        """Each of the `spots` (S, 2) comes to stand for one kind among the outliers' features (N, d)."""
        self._spots, self._origin = spots.float(), outliers.mean(dim=0)
        self._axes = _evened_axes(outliers - self._origin)
        centred, apart = (outliers - self._origin) @ self._axes, torch.cdist(self._spots, self._spots)
        flat = centred[:, -2:]
        guesses = flat / (flat.square().mean(dim=0).sqrt() + 1e-12) * self._spots.std(dim=0)
        nearest = torch.cdist(guesses, self._spots).argmin(dim=1)
        for width in float(apart.max()) * torch.logspace(math.log10(0.25), math.log10(0.07), _ROUNDS):
            self._kinds = (-(apart[:, nearest] / width).square() / 2).softmax(dim=1) @ centred
            nearest = self._likeness(outliers).argmax(dim=1)

    def _likeness(self, features: Tensor) -> Tensor:
        """(N, S). It is a cosine, so that a kind which was not among the outliers still prefers some spots."""
        return (features - self._origin) @ self._axes @ self._kinds.T / (self._kinds.norm(dim=1) + 1e-12)

    def __call__(self, features: Tensor) -> Tensor:
        """(N, 2) for features (N, d)."""
        likeness = self._likeness(features)
        weights = (_SHARPNESS * F.layer_norm(likeness, likeness.shape[1:], eps=1e-12)).softmax(dim=1)
        return (weights @ self._spots).double()
