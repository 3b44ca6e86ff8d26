"""One image's bracket: proven safe up to here, unknown, and broken from the smallest attack on. Also Theorem 2."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.defaults import effort
from gaussviz.attacks.geometry import BALLS, L2, Ball, per_image
from gaussviz.attacks.masking import DRAWS, find_masking
from gaussviz.attacks.outcomes import SPARE
from gaussviz.attacks.pgd import ALL, gradient_at, step_within
from gaussviz.attacks.steering import faster_copy
from gaussviz.attacks.straight_through import past_the_clip
from gaussviz.attacks.thresholds import Thresholds
from gaussviz.data.images import NO_CLASS
from gaussviz.inference.prediction import Predictor, Verdicts
from gaussviz.inference.rough import is_frozen_photo_model
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import DuqHead

_FIRST_CHANGE = 0.1 / 255  # of each pixel, where the gradient is hidden
_ROUGH = 0.9  # of the steps on a frozen backbone follow a faster copy, whose successes do not count


class Smallest(NamedTuple):
    images: Tensor  # (N, C, H, W); the original where nothing was found
    size: Tensor  # (N,), in the norm of the search; infinite where nothing was found


def smallest_attack(
    model: Classifier, images: Tensor, labels: Tensor, targets: int = 9, steps: int = 60, ball: Ball = L2
) -> Smallest:
    """Make a class other than the label the nearest or, for the label −1, make any class accept the image.

    One search runs toward each of the nearest `targets` classes. Its budget grows until it succeeds, and from then
    on shrinks after each success and grows after each failure, by less and less.
    """
    own = _shrunk(model, images, labels, targets, steps, ball)
    if not model.card.architecture.clipped:
        return own
    other = _shrunk(past_the_clip(model), images, labels, targets, steps, ball)  # each wins on about half the digits
    return Smallest(
        torch.where(per_image(other.size < own.size), other.images, own.images), own.size.minimum(other.size)
    )


@torch.no_grad()
def _shrunk(model: Classifier, images: Tensor, labels: Tensor, targets: int, steps: int, ball: Ball) -> Smallest:
    images, labels = images.to(model.normalise.mean), labels.to(model.device)
    rivals = objectives.rivals(model.head.scores(model.embed_all(images)), labels, targets)
    originals, own = (values.repeat_interleave(rivals.shape[1], dim=0) for values in (images, labels))
    ashore = objectives.pull(model.head, rivals.flatten())
    across = objectives.overtake(model.head, own.clamp(min=0), rivals.flatten())
    masking, spare = find_masking(model, images), originals.new_full((len(own),), SPARE)

    def lead(features: Tensor, rows: slice) -> Tensor:
        must_land = (own[rows] == NO_CLASS) | model.traits.smoothed  # an undecided vote breaks no promise
        return torch.where(must_land, ashore(features, rows), across(features, rows)) - spare[rows]

    if masking and masking.random:  # an attack has to work on most draws
        spare += 2 * torch.stack([lead(model.embed_all(originals), ALL) for _ in range(DRAWS)]).std(dim=0)
    guide, least = masking.guides[0] if masking else model, ball.size(torch.full_like(images[:1], _FIRST_CHANGE))
    points, best, sizes = originals, originals, originals.new_full((len(own),), math.inf)
    rough = round(_ROUGH * steps) if is_frozen_photo_model(model) and not masking else 0
    quick = faster_copy(model, originals, ball, 1, rough)
    for step in range(steps):
        iterate, gradient = gradient_at(quick if step < rough else guide, points, lead)
        size, broken = ball.size(points - originals), iterate.value > 0
        better = broken & (size < sizes) & (step >= rough)
        best, sizes = torch.where(per_image(better), points, best), torch.where(better, size, sizes)
        pace = 0.002 + (1 + math.cos(math.pi * step / steps)) / 2
        # Pixels that are already black or white cannot follow the gradient any further.
        gradient = gradient.masked_fill(((points <= 0) & (gradient < 0)) | ((points >= 1) & (gradient > 0)), 0)
        heading = ball.steepest(gradient)
        shortfall = (-iterate.value / (gradient * heading).flatten(1).sum(dim=1).clamp(min=1e-12)).clamp(0, 1)
        if masking:  # a stand-in's slope says nothing of the distance
            shortfall = torch.where(sizes.isinf(), 0.4 * size + least, 0.05 * pace * size)
        eps = per_image(torch.where(broken, size * (1 - 0.1 * pace), (size + shortfall) * (1 + 0.02 * pace) + 1e-5))
        stride = torch.maximum(0.5 * pace * eps, eps - per_image(size))
        points = step_within(ball, eps, originals, points + stride * heading)
    if masking and not masking.random and ball is L2 and (thresholds := Thresholds.of(model, originals)):
        best = thresholds.shrink(lead, best)
        sizes = sizes.where(sizes.isinf(), ball.size(best - originals))
    sizes, choice = sizes.view(rivals.shape).min(dim=1)
    return Smallest(best.unflatten(0, rivals.shape)[torch.arange(len(images)), choice], sizes)


@dataclass(frozen=True)
class TheoremTwo:
    """‖Δ‖ ≥ (‖Z_l − Z_k‖ − ‖φ(x+Δ) − Z_l‖ − ‖φ(x) − Z_k‖) / L, for one attack Δ."""

    between: float
    from_attacked: float
    from_image: float
    lipschitz: float

    @property
    def bound(self) -> float:
        return (self.between - self.from_attacked - self.from_image) / self.lipschitz


@dataclass(frozen=True)
class Bracket:
    """The promise is that the class stays or, for an outlier, that it stays one. Sizes are in the norm of `ball`."""

    ball: Ball
    proven: float | None  # by the quick proof; None without one
    broken: float | None  # the size of the smallest attack found; None if none was
    image: Tensor  # (C, H, W): that attack
    after: Verdicts
    pair: tuple[int, int]  # the image's nearest class and its rival
    theorem_two: TheoremTwo | None


def _theorem_two(predictor: Predictor, before: Verdicts, after: Verdicts, pair: tuple[int, int]) -> TheoremTwo | None:
    centres = None if isinstance(predictor.head, DuqHead) else predictor.head.centres()
    if centres is None or math.isinf(predictor.lipschitz):
        return None
    home, away = centres[list(pair)].cpu()
    lengths = (away - home, after.features[0] - away, before.features[0] - home)
    between, from_attacked, from_image = (float(length.norm()) for length in lengths)
    return TheoremTwo(between, from_attacked, from_image, predictor.lipschitz)


def _smallest(model: Classifier, image: Tensor, labels: Tensor, ball: Ball) -> Tensor:
    """(1, C, H, W). Where a flat gradient stalls the search in this norm, another norm's attack still counts."""
    for each in dict.fromkeys((ball, *BALLS.values())):
        found = smallest_attack(model, image[None], labels, effort(model).rivals, ball=each)
        if found.size.isfinite():
            break
    return found.images.cpu()


def bracket(model: Classifier, predictor: Predictor, image: Tensor, ball: Ball = L2) -> Bracket:
    before = predictor(image[None])
    own, outlier = int(before.label), bool(before.outlier)
    found = _smallest(model, image, before.presumed_labels(), ball)
    after = predictor(found)
    by_the_shore = outlier or len(model.classes) == 1
    succeeded = bool(after.outlier) != outlier if by_the_shore else int(after.label) != own and not after.undecided
    pair = own, next((k for k in after.top_two() if k != own), own)
    return Bracket(
        ball,
        before.proof.in_norm(ball.name, image.numel()).headline(outlier),
        float(ball.size(found.double() - image)) if succeeded else None,
        found[0],
        after,
        pair,
        _theorem_two(predictor, before, after, pair) if succeeded and not outlier and ball is L2 else None,
    )
