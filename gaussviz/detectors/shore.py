"""Setting the shore: scaling every island alike, so that a chosen share of familiar images lies at sea."""

import math

import torch
from torch import Tensor

from gaussviz.models.heads import Head

REJECTED = 0.05  # the usual share of familiar images to leave at sea
_SPARE = 1e-4  # float32 scores vary with the batch, so the shore never passes exactly through an image


def conformal_threshold(scores: Tensor, rejected: float) -> float:
    """The outlier score that a new familiar image exceeds with a chance of at most `rejected`.

    It is the ⌈(n + 1)(1 − rejected)⌉-th lowest of the n `scores`. With too few for that rank it is their highest,
    which a new image exceeds with a chance of 1 / (n + 1).
    """
    rank = math.ceil((len(scores) + 1) * (1 - rejected) - 1e-9)
    return float(scores.kthvalue(min(max(rank, 1), len(scores))).values)


@torch.no_grad()
def set_shore(head: Head, log_confidences: Tensor, rejected: float) -> float:
    """Widen or narrow the islands, given `head`'s log-confidences (N, c) for validation images. No class changes.

    Returns the factor by which every γ grew.
    """
    threshold = conformal_threshold(-log_confidences.amax(dim=1).cpu(), rejected)
    head.scale_islands(factor := -head.log_tau / max(threshold * (1 + _SPARE), 1e-9))
    return factor
