"""The worst case: for each image, the most harmful result of several searches."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from gaussviz.attacks import fused, objectives
from gaussviz.attacks.climb import ALL, Objective, climb, step_within
from gaussviz.attacks.geometry import BALLS, Ball, per_image
from gaussviz.attacks.outcomes import SPARE, STRANGER, Outcome
from gaussviz.attacks.settings import check_choice, check_classes, check_eps
from gaussviz.certificates.radii import certify
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import Head

OPENING_STEPS = 20  # up the margin
TARGETS = 9  # the nearest wrong centroids, each of which gets a glance
# Every further run toward a target must be earned: the run before must leave less than this share of the way there.
GLANCING_STEPS, WORTH_SCOUTING = 4, 0.6
SCOUTING_STEPS, SECOND_CHANCES = 20, (0.35, 0.25, 0.15, 0.1, 0.1)
FINALISTS, FINAL_STEPS = 3, 50  # only so many targets get second chances
LEG = 5  # steps between dropping the images that are done

Aim = Callable[[Head, Tensor], Objective]


def decaying(eps: float, steps: int, first: float = 2.0) -> list[float]:
    """Step sizes that fall from `first` × ε to almost nothing."""
    return [first * eps * (1 + math.cos(math.pi * step / steps)) / 2 for step in range(steps)]


class _Search:
    """The most harmful version of each image so far. Harm is the outcome first, and then the margin."""

    def __init__(self, model: Classifier, images: Tensor, labels: Tensor, ball: Ball) -> None:
        self.model, self.originals, self.labels, self.ball = model, images, labels, ball
        self.features = model.embed_all(images)
        self.images = images.clone()
        self.outcomes, self.margins = self._judge(self.features, labels)
        self.proof = certify(model, images.cpu())
        self.rng = torch.Generator().manual_seed(0)

    def _judge(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        head = self.model.head
        margins = objectives.margin(head, labels)(features, ALL)
        ends = torch.where(self.model.is_outlier(head(features) + SPARE), Outcome.REJECTED, Outcome.HELD)
        return ends.masked_fill(margins > SPARE, Outcome.FOOLED), margins

    def _keep(self, rows: Tensor, images: Tensor, features: Tensor) -> None:
        ends, margins = self._judge(features, self.labels[rows])
        worse = (ends > self.outcomes[rows]) | ((ends == self.outcomes[rows]) & (margins > self.margins[rows]))
        kept = rows[worse]
        self.images[kept], self.outcomes[kept], self.margins[kept] = images[worse], ends[worse], margins[worse]

    def adopt(self, found: Tensor, eps: float) -> None:
        """Take over another attack's results, where they are within the budget and do more harm."""
        rows = (self.ball.size(found - self.originals) <= eps * (1 + 1e-5)).nonzero()[:, 0]
        points = step_within(self.ball, eps, self.originals[rows], found[rows])
        self._keep(rows, points, self.model.embed_all(points))

    def run(
        self, aim: Aim, classes: Tensor, wanted: Tensor, eps: float, sizes: list[float], start: Tensor, goal: Outcome
    ) -> Tensor:
        """Climb for the `wanted` images until each reaches the `goal`. Returns the last points, (N, C, H, W)."""
        points = start.clone()
        for first in range(0, len(sizes), LEG):
            rows = (wanted & (self.outcomes < goal)).nonzero()[:, 0]
            if len(rows) == 0:
                break
            objective, leg = aim(self.model.head, classes[rows]), sizes[first : first + LEG]
            for iterate in climb(self.model, self.originals[rows], objective, self.ball, eps, leg, points[rows]):
                self._keep(rows, iterate.images, iterate.features)
            points[rows] = iterate.images
        return points

    def _unproven(self, radii: Tensor, eps: float) -> Tensor:
        """(N,): the images whose radius is too small to rule this budget out."""
        reach = self.ball.l2_reach(eps, self.originals[0].numel())
        applies = (self.proof.label == self.labels.cpu()) | (self.labels.cpu() == STRANGER)
        return ~(applies & (radii > reach)).to(self.labels.device)

    def widen_to(self, eps: float) -> None:
        """Search within `eps`, starting from what smaller budgets found."""
        stranger, proof = self.labels == STRANGER, self.proof
        self._fool(self._unproven(torch.where(stranger.cpu(), proof.outlier_radius, proof.unfooled_radius), eps), eps)
        if self.model.head.has_sea:
            away, wanted = partial(objectives.confidence, sign=-1), ~stranger & self._unproven(proof.island_radius, eps)
            self.run(away, self.labels, wanted, eps, decaying(eps, OPENING_STEPS), self.images, Outcome.REJECTED)

    def _scout(self, target: Tensor, wanted: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        """Head for each image's target. Returns where that ends, and the share of the way that is left (N,)."""
        left = torch.full_like(self.margins, math.inf)
        for steps, first in ((GLANCING_STEPS, 1.0), (SCOUTING_STEPS, 2.0)):
            sizes = decaying(eps, steps, first)
            points = self.run(objectives.confidence, target, wanted, eps, sizes, self.originals, Outcome.FOOLED)
            wanted = wanted & (self.outcomes < Outcome.FOOLED)
            lead = objectives.pull(self.model.head, target[wanted])
            now, before = lead(fused.embed_all(self.model, points[wanted]), ALL), lead(self.features[wanted], ALL)
            left[wanted] = now / before.clamp(max=-SPARE)
            wanted = wanted & (left < WORTH_SCOUTING)
        return points, left

    def _fool(self, wanted: Tensor, eps: float) -> None:
        """Climb the margin, scout toward each wrong centroid, and then follow up the most promising."""
        head, fool = self.model.head, partial(self.run, eps=eps, goal=Outcome.FOOLED)
        fool(objectives.margin, self.labels, wanted, sizes=decaying(eps, OPENING_STEPS), start=self.images)

        targets = objectives.rivals(head.scores(self.features), self.labels, TARGETS)
        scouts = [self._scout(target, wanted, eps) for target in targets.T]
        scouted, left = (torch.stack(parts) for parts in zip(*scouts, strict=True))
        each = torch.arange(len(targets), device=targets.device)
        for share, place in zip(*left.topk(min(FINALISTS, len(left)), dim=0, largest=False), strict=True):
            for chance, limit in enumerate(SECOND_CHANCES):  # first on from the scout's end, then from random starts
                start = (
                    self.originals + eps * self.ball.sample(self.images, self.rng) if chance else scouted[place, each]
                )
                sizes = decaying(eps, FINAL_STEPS, 2.0 if chance else 0.5)
                fool(objectives.pull, targets[each, place], wanted & (share < limit), sizes=sizes, start=start)


@torch.no_grad()
def worst_cases(
    model: Classifier, images: Tensor, labels: Tensor, norm: str, budgets: Sequence[float], known: Sequence[Tensor] = ()
) -> Iterator[Tensor]:
    """`worst_case` for each budget from the smallest up. An image broken within one stays broken in the next.

    `known` holds other attacks' versions of the images, so that the result is never milder than theirs.
    """
    ball = BALLS[check_choice("norm", norm, list(BALLS))]
    model.check(images)
    labels = check_classes(model, labels, len(images), "labels")
    budgets = sorted(check_eps(eps, ball, model.card.shape) for eps in budgets)
    originals = images.detach().to(model.normalise.mean)
    batches = [slice(first, first + model.batch) for first in range(0, len(images), model.batch)]
    searches = [_Search(model, originals[batch], labels[batch], ball) for batch in batches]
    for eps in budgets:
        for batch, search in zip(batches, searches, strict=True):
            for found in known:
                search.adopt(found[batch].to(originals), eps)
            if eps > 0:
                search.widen_to(eps)
        yield torch.cat([originals[:0], *(search.images for search in searches)]).to(images.device)


def worst_case(model: Classifier, images: Tensor, labels: Tensor, norm: str = "linf", eps: float = 0.1) -> Tensor:
    """The most harmful images found within the budget: fooled if possible, else rejected, else nearest to fooled.

    norm: "linf" or "l2". labels: each image's true class, or −1 for an image that belongs to none.
    """
    return next(worst_cases(model, images, labels, norm, [eps]))


@torch.no_grad()
def summit(
    model: Classifier, originals: Tensor, objective: Objective, ball: Ball, eps: float, start: Tensor, steps: int = 30
) -> Tensor:
    """The highest point of one decaying climb, for each image."""
    best, heights = start, torch.full((len(start),), -math.inf, device=start.device)
    for iterate in climb(model, originals, objective, ball, eps, decaying(eps, steps, 0.5), start):
        best = torch.where(per_image(iterate.value > heights), iterate.images, best)
        heights = torch.maximum(heights, iterate.value)
    return best
