"""Islands for a linear classifier, without retraining it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.errors import InputError
from gaussviz.models.heads import squared_distances

REJECTED = 0.05  # the share of the validation images that is left at sea


class Islands(NamedTuple):
    centroids: Tensor  # (c, d + 1), float64
    shore: float  # the radius of every island


def fit_islands(linear: nn.Linear, training: Tensor, validation: Tensor) -> Islands:
    """Centroids whose nearest, for features (φ, 0), is always the class that `linear` picks.

    Theorem 1 with two freedoms. Z_k = (s W_k + v, h_k) with h_k² = C − ‖s W_k + v‖² − 2 s b_k gives
    −‖(φ, 0) − Z_k‖² = 2 s · logit_k + a term that all classes share. That holds for any s > 0 and any v, also where
    the theorem's own equation has no solution, so least squares can choose them to put the centroids in the data.
    """
    weight, training, validation = (part.detach().cpu().double() for part in (linear.weight, training, validation))
    bias = torch.zeros(len(weight)).double() if linear.bias is None else linear.bias.detach().cpu().double()
    chosen = weight[(training @ weight.T + bias).argmax(dim=1)]
    spread = chosen - chosen.mean(dim=0)
    if not spread.any():
        raise InputError("The network gives all these images the same class: check their size and normalisation.")
    scale = (training * spread).sum() / spread.square().sum()
    flat = scale * weight + (training - scale * chosen).mean(dim=0)
    owed = flat.square().sum(dim=1) + 2 * scale * bias
    centroids = torch.cat([flat, (owed.max() - owed).sqrt()[:, None]], dim=1)
    lifted = torch.cat([validation, torch.zeros(len(validation), 1)], dim=1)
    nearest = torch.cat([squared_distances(part, centroids).amin(dim=1) for part in lifted.split(1000)]).sqrt()
    return Islands(centroids, 1.0001 * float(nearest.quantile(1 - REJECTED, interpolation="higher")) + 1e-9)
