"""The smallest change found that breaks an image's certified promise: the far end of the bracket."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.geometry import L2, Ball, per_image
from gaussviz.attacks.outcomes import SPARE
from gaussviz.attacks.pgd import gradient_at, step_within
from gaussviz.data.split import NO_CLASS
from gaussviz.models.classifier import Classifier


class Smallest(NamedTuple):
    images: Tensor  # (N, C, H, W); the original where nothing was found
    size: Tensor  # (N,), in the norm of the search; infinite where nothing was found


@torch.no_grad()
def smallest_attack(
    model: Classifier, images: Tensor, labels: Tensor, targets: int = 9, steps: int = 60, ball: Ball = L2
) -> Smallest:
    """Make a class other than the label the nearest or, for the label −1, make any class accept the image.

    One search runs toward each of the nearest `targets` classes. Its budget grows until it succeeds, and from then
    on shrinks after each success and grows after each failure, by less and less.
    """
    images, labels = images.to(model.normalise.mean), labels.to(model.device)
    rivals = objectives.rivals(model.head.scores(model.embed_all(images)), labels, targets)
    originals, own = (values.repeat_interleave(rivals.shape[1], dim=0) for values in (images, labels))
    ashore = objectives.pull(model.head, rivals.flatten())
    across = objectives.overtake(model.head, own.clamp(min=0), rivals.flatten())

    def lead(features: Tensor, rows: slice) -> Tensor:
        return torch.where(own[rows] == NO_CLASS, ashore(features, rows), across(features, rows)) - SPARE

    points, best, sizes = originals, originals, originals.new_full((len(own),), math.inf)
    for step in range(steps):
        iterate, gradient = gradient_at(model, points, lead)
        size, broken = ball.size(points - originals), iterate.value > 0
        better = broken & (size < sizes)
        best, sizes = torch.where(per_image(better), points, best), torch.where(better, size, sizes)
        pace = 0.002 + (1 + math.cos(math.pi * step / steps)) / 2
        # Pixels that are already black or white cannot follow the gradient any further.
        gradient = gradient.masked_fill(((points <= 0) & (gradient < 0)) | ((points >= 1) & (gradient > 0)), 0)
        heading = ball.steepest(gradient)
        shortfall = (-iterate.value / (gradient * heading).flatten(1).sum(dim=1).clamp(min=1e-12)).clamp(0, 1)
        eps = per_image(torch.where(broken, size * (1 - 0.1 * pace), (size + shortfall) * (1 + 0.02 * pace) + 1e-5))
        stride = torch.maximum(0.5 * pace * eps, eps - per_image(size))
        points = step_within(ball, eps, originals, points + stride * heading)
    sizes, choice = sizes.view(rivals.shape).min(dim=1)
    return Smallest(best.unflatten(0, rivals.shape)[torch.arange(len(images)), choice], sizes)
