"""A search that needs no gradient, after Square Attack (Andriushchenko et al. 2020).

Each query makes one random square of the image lighter or darker in each channel, and is kept unless it loses ground.
The squares shrink to single pixels. In L2 the same squares are added, and the change is scaled back to the budget.
"""

import torch
from torch import Generator, Tensor

from gaussviz.attacks.geometry import Ball, per_image
from gaussviz.attacks.outcomes import SPARE
from gaussviz.attacks.pgd import ALL, Objective, step_within
from gaussviz.device import send
from gaussviz.models.classifier import Classifier

_FIRST_SIDE, _LAST_SIDE = 0.7, 0.03  # as shares of the image's


def _signs(rng: Generator, *shape: int) -> Tensor:
    return 2.0 * torch.randint(2, shape, generator=rng) - 1


def _squares(shape: torch.Size, share: float, rng: Generator) -> Tensor:
    """(N, C, H, W): ±1 within one square of each image, and 0 elsewhere."""
    count, channels, *sides = shape
    spans = []
    for side in sides:
        length = max(1, round(share * side))
        offsets = torch.arange(side) - torch.randint(side - length + 1, (count, 1), generator=rng)
        spans.append((offsets >= 0) & (offsets < length))
    return _signs(rng, count, channels, 1, 1) * (spans[0][:, None, :, None] & spans[1][:, None, None, :])


@torch.no_grad()
def square_search(
    model: Classifier, originals: Tensor, objective: Objective, ball: Ball, eps: float, start: Tensor, queries: int
) -> Tensor:
    """The highest points found, from `start` or from random stripes. An image is left once its value is positive."""
    rng, (_, channels, _, width), values = torch.Generator().manual_seed(0), start.shape, start[0].numel()
    height = ball.l2_reach(eps, values) / values**0.5  # of a change that is spread evenly over the pixels
    best, features = start.clone(), model.embed_all(start)
    highest = objective(features, ALL)
    for query in range(queries):
        if not len(rows := (highest <= SPARE).nonzero()[:, 0]):
            break
        if query == 0:
            tried = originals[rows] + height * send(_signs(rng, len(rows), channels, 1, width), start.device)
        else:
            share = _FIRST_SIDE * (_LAST_SIDE / _FIRST_SIDE) ** (query / queries) ** 0.5
            tried = best[rows] + 2 * height * send(_squares(best[rows].shape, share, rng), start.device)
        tried = step_within(ball, eps, originals[rows], tried)
        features[rows] = model.embed_all(tried)
        reached = objective(features, ALL)[rows]
        kept = reached >= highest[rows]
        best[rows], highest[rows[kept]] = torch.where(per_image(kept), tried, best[rows]), reached[kept]
    return best
