"""The one loop behind FGSM, PGD and the worst case, and the step that adversarial training shares with them."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.attacks.geometry import Ball, per_image
from gaussviz.models.classifier import Classifier, evaluating

# The features (n, d) of some rows of the attacked images, and which rows → what the attack wants higher, (n,)
Objective = Callable[[Tensor, slice], Tensor]
ALL = slice(None)


class Iterate(NamedTuple):
    images: Tensor  # (N, C, H, W)
    features: Tensor  # (N, d)
    value: Tensor  # (N,), of the objective


def gradient_at(model: Classifier, images: Tensor, objective: Objective) -> tuple[Iterate, Tensor]:
    """The objective and its gradient with respect to the images only: nothing lands on the model."""

    def batch(rows: slice) -> tuple[Tensor, Tensor, Tensor]:
        with torch.inference_mode(False), torch.enable_grad():
            probe = images[rows].detach().clone().requires_grad_()
            features = model.embed(probe)
            value = objective(features, rows)
            return features.detach(), value.detach(), torch.autograd.grad(value.sum(), probe)[0]

    with evaluating(model):
        batches = model.in_batches(len(images), batch)
    features, value, gradient = (torch.cat(parts) for parts in zip(*batches, strict=True))
    return Iterate(images, features, value), gradient


def step_within(ball: Ball, eps: float | Tensor, originals: Tensor, images: Tensor) -> Tensor:
    """`images` pulled back inside [0, 1] and then the budget, so that none of it is spent outside the pixel range."""
    return (originals + ball.project(images.clamp(0, 1) - originals, eps)).clamp_(0, 1)


def pgd(
    model: Classifier,
    originals: Tensor,
    objective: Objective,
    ball: Ball,
    eps: float | Tensor,
    step_sizes: Iterable[float | Tensor],
    start: Tensor | None = None,
    momentum: float = 0,
) -> Iterator[Iterate]:
    """Projected gradient ascent. Yields the start, then the iterate after each step."""
    images = originals if start is None else step_within(ball, eps, originals, start)
    heading = None
    for step_size in step_sizes:
        iterate, gradient = gradient_at(model, images, objective)
        yield iterate
        heading = gradient if heading is None or not momentum else gradient.add_(heading, alpha=momentum)
        images = step_within(ball, eps, originals, images + step_size * ball.steepest(heading))
    with torch.no_grad(), evaluating(model):
        features = model.embed_all(images)
        last = Iterate(images, features, objective(features, ALL))
    yield last


def decaying(eps: float, steps: int, first: float) -> list[float]:
    """Step sizes that fall from `first` × ε to almost nothing."""
    return [first * eps * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]


@torch.no_grad()
def best_iterate(
    model: Classifier, originals: Tensor, objective: Objective, ball: Ball, eps: float, start: Tensor, steps: int = 30
) -> Tensor:
    """The highest point of one run with decaying steps, for each image."""
    best, heights = start, torch.full((len(start),), -math.inf, device=start.device)
    for iterate in pgd(model, originals, objective, ball, eps, decaying(eps, steps, 0.5), start):
        best = torch.where(per_image(iterate.value > heights), iterate.images, best)
        heights = torch.maximum(heights, iterate.value)
    return best
