"""The search behind the worst case.

Each image sends a run toward each wrong centroid. The runs compete in rounds, and only those with little of their way
left go on, so the time goes to the few images whose fate is in doubt. The rounds were tuned on validation images.
"""

import math
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.geometry import L2, Ball, per_image
from gaussviz.attacks.masking import Masking
from gaussviz.attacks.outcomes import SPARE, Outcome
from gaussviz.attacks.pgd import ALL, Objective, decaying, pgd, step_within
from gaussviz.attacks.square import square_search
from gaussviz.attacks.steering import faster_copy, softened
from gaussviz.attacks.thresholds import Thresholds
from gaussviz.certificates.registry import QUICKEST, certify
from gaussviz.data.images import NO_CLASS
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import Head


class Round(NamedTuple):
    aim: Callable[[Head, Tensor], Objective]
    steps: int
    first: float  # the first step's size, in budgets
    admits: float = math.inf  # runs with less than this share of their way left
    places: float = 0  # for each image of the search. Those still free go to the next best runs, if LATITUDE allows.
    restarts: int = 0  # so many copies of each run start afresh at random; with none, it goes on from its best point
    soft: bool = False  # it follows the `softened` gradient


TARGETS = 9  # the nearest wrong centroids
MOMENTUM = 0.4
LATITUDE = 6  # times the share that a round admits
OPENING = (Round(objectives.margin, 3, 2), Round(objectives.margin, 10, 2))  # these settle the easy images
RACE = (
    Round(objectives.confidence, 3, 1.5, soft=True),
    Round(objectives.confidence, 10, 3, admits=0.45, places=2, soft=True),
    Round(objectives.pull, 25, 4, admits=0.15, places=0.4, soft=True),
    Round(objectives.pull, 25, 4, admits=0.08, places=0.2, restarts=2),
    Round(objectives.pull, 60, 4, admits=0.06, places=0.12),
    Round(objectives.pull, 30, 4, admits=0.04, places=0.1, restarts=3),
    Round(objectives.pull, 30, 0.5, admits=0.03),
)
# On fitted islands a run first has to cross the border, so its first steps say less, and more runs go on for longer.
FITTED_RACE = (
    Round(objectives.confidence, 6, 2),
    Round(objectives.confidence, 15, 3, admits=0.45, places=3),
    Round(objectives.pull, 30, 3, admits=0.15, places=1),
    Round(objectives.pull, 40, 2, admits=0.08, places=0.5, restarts=2),
    Round(objectives.pull, 80, 2, admits=0.06, places=0.25),
    Round(objectives.pull, 30, 0.5, admits=0.03),
)
# One race stops short where the way is rugged, as at d = 2. A thorough search runs this one too, whose
# random starts find the targets that the first one missed.
RERUN = (
    Round(objectives.confidence, 8, 3, restarts=1, soft=True),
    Round(objectives.pull, 30, 4, admits=0.35, places=0.6, restarts=1, soft=True),
    Round(objectives.pull, 100, 3, admits=0.12, places=0.25, soft=True),
    Round(objectives.pull, 100, 2, admits=0.05, places=0.06, restarts=2),
    Round(objectives.pull, 40, 0.3, admits=0.03),
)
# What is left to find lies mostly with the runs that came nearest in any race. These go again until that yields little.
SHORTLIST = 0.4  # runs for each image
PLAYOFF = (
    Round(objectives.pull, 30, 4, restarts=1, soft=True),
    Round(objectives.pull, 100, 3, admits=0.08, places=0.12),
    Round(objectives.pull, 100, 2, admits=0.03, places=0.03, restarts=1),
    Round(objectives.pull, 40, 0.3, admits=0.02),
)
NEAR = 0.06  # rounds that admit only runs this near to success need the network's full precision
LITTLE = 0.001  # of the images
_away = partial(objectives.confidence, sign=-1)
TO_SEA = (Round(_away, 3, 2), Round(_away, 20, 4), Round(_away, 20, 4, restarts=1))
# Behind a step or a saturated function, scores say little of how much of the way is left, so these runs are all long.
MASKED = (Round(objectives.margin, 30, 1),)
MASKED_TARGETS = 3
MASKED_RACE = (Round(objectives.pull, 30, 2, admits=0.5, places=MASKED_TARGETS),)
QUERIES, PHOTO_QUERIES = 1000, 300  # without a gradient, for each image of up to 64 × 64 pixels, and for a larger one


def _highest(groups: Tensor, values: Tensor) -> Tensor:
    """The position of the highest value in each group."""
    order = values.argsort(stable=True)
    order = order[groups[order].argsort(stable=True)]
    return order[groups[order].unique_consecutive(return_counts=True)[1].cumsum(0) - 1]


class Search:
    """The most harmful version of each image so far. Harm is the outcome first, and then the margin."""

    def __init__(self, model: Classifier, images: Tensor, labels: Tensor, ball: Ball, masking: Masking | None) -> None:
        self.model, self.masking = masking.guides[0] if masking else model, masking
        self.originals, self.labels, self.ball = images, labels, ball
        self.features = self.model.embed_all(images)
        self.images = images.clone()
        self.harm = self._harm(self.features, labels)
        self.proof = certify(model, images.cpu(), method=QUICKEST)
        self.steering = self.precise = self.model
        self._softened = cache(softened)
        self.rivals = objectives.rivals(self.model.head.scores(self.features), labels, TARGETS)
        self.nearest = self.features.new_full(self.rivals.shape, math.inf)  # the least share of its way that a run left
        self.rng = torch.Generator().manual_seed(0)

    def adopt(self, found: Tensor, eps: float) -> None:
        """Take over another attack's results, where they are within the budget and do more harm."""
        rows = (self.ball.size(found - self.originals) <= eps * (1 + 1e-5)).nonzero()[:, 0]
        points = step_within(self.ball, eps, self.originals[rows], found[rows])
        self._keep(rows, points, self._harm(self.model.embed_all(points), self.labels[rows]))

    def widen_to(self, eps: float, thorough: bool) -> None:
        """Search within `eps`, starting from what smaller budgets found."""
        if not self.masking:
            faster, steps = partial(faster_copy, self.model, self.originals, self.ball), sum(r.steps for r in OPENING)
            self.steering, self.precise = faster(eps, steps), faster(0, steps)
        wanted = self._foolable(eps)
        self._worsen(wanted, OPENING, eps, Outcome.FOOLED)
        self.nearest.fill_(math.inf)
        self._race(wanted, FITTED_RACE if self.model.head.fitted else RACE, eps)
        if thorough:
            self._race(wanted, RERUN, eps)
            while self._race(wanted, PLAYOFF, eps, math.ceil(SHORTLIST * len(wanted))) > LITTLE * len(wanted):
                pass
        if self.model.head.has_sea:
            ashore = (self.labels != NO_CLASS) & self._unproven(self.proof.island_radius, eps)
            self._worsen(ashore, TO_SEA, eps, Outcome.REJECTED)
        if self.masking:
            self.follow_guides(eps)

    def follow_guides(self, eps: float) -> None:
        """Along each gradient that a masked network has been given.

        A random network's images go on past their first success, which the next draw might undo.
        """
        assert self.masking
        wanted = self._foolable(eps)
        for guide in reversed(self.masking.guides):  # the race is run with the best
            self.steering = guide
            self._worsen(wanted, MASKED, eps, Outcome.FOOLED)
        self._race(wanted, MASKED_RACE, eps)
        if self.masking.random:
            self._worsen(wanted, MASKED, eps, Outcome.WRONG)
        elif self.ball is L2:
            self._cross_thresholds(eps)

    def _cross_thresholds(self, eps: float) -> None:
        for rows in filter(len, self.survivors(eps).split(self.model.batch)):
            if not (thresholds := Thresholds.of(self.model, self.originals[rows])):
                return
            head, labels = self.model.head, self.labels[rows]
            for targets in objectives.rivals(head.scores(self.features[rows]), labels, MASKED_TARGETS).T:
                for iterate in thresholds.cross(objectives.pull(head, targets), eps):
                    self._keep(rows, iterate.images, self._harm(iterate.features, labels))

    def query(self, eps: float, count: int) -> None:
        """Without gradients: `count` survivors at a time, the nearest to fooled first, until a group yields nothing."""
        rows, queries = self.survivors(eps), QUERIES if self.originals[0, 0].numel() <= 64 * 64 else PHOTO_QUERIES
        for group in rows[(self.harm[rows] % 1).argsort(descending=True)].split(count) if len(rows) else ():
            labels, before = self.labels[group], self.harm[group].floor()
            margin = objectives.margin(self.model.head, labels)
            found = square_search(
                self.model, self.originals[group], margin, self.ball, eps, self.images[group], queries
            )
            self._keep(group, found, self._harm(self.model.embed_all(found), labels))
            if torch.equal(self.harm[group].floor(), before):
                return

    def survivors(self, eps: float) -> Tensor:
        """The positions of the images that are neither fooled nor proven safe."""
        return (self._foolable(eps) & (self.harm < Outcome.FOOLED)).nonzero()[:, 0]

    def _foolable(self, eps: float) -> Tensor:
        classless = self.labels.cpu() == NO_CLASS
        unproven = self._unproven(torch.where(classless, self.proof.outlier_radius, self.proof.unfooled_radius), eps)
        return unproven & ((self.labels == NO_CLASS) | (self.model.head.classes > 1))

    def _unproven(self, radii: Tensor, eps: float) -> Tensor:
        """(N,): the images whose radius is too small to rule this budget out."""
        reach = self.ball.l2_reach(eps, self.originals[0].numel())
        applies = (self.proof.label == self.labels.cpu()) | (self.labels.cpu() == NO_CLASS)
        return ~(applies & (radii > reach)).to(self.labels.device)

    def _worsen(self, wanted: Tensor, rounds: tuple[Round, ...], eps: float, goal: Outcome) -> None:
        """One run for each image, from its worst version so far."""
        rows = wanted.nonzero()[:, 0]
        for each in rounds:
            for batch in self._batches(each, rows, torch.arange(len(rows), device=rows.device), goal):
                self._run_round(each, rows[batch], self.labels[rows[batch]], self.images[rows[batch]], eps)

    def _race(self, wanted: Tensor, rounds: tuple[Round, ...], eps: float, most: int | None = None) -> int:
        """One run for each image and target, or the `most` that came nearest before.

        The most promising go first, and a success ends the image's others. Returns how many more images are fooled.
        """
        head, wanted = self.model.head, wanted & (self.harm < Outcome.FOOLED)
        ranks, rows = wanted.expand(self.rivals.shape[1], -1).nonzero().T
        if most is not None:
            shortlist = self.nearest[rows, ranks].argsort(stable=True)[:most]
            ranks, rows = ranks[shortlist], rows[shortlist]
        targets = self.rivals[rows, ranks]
        points, left = self.originals[rows], torch.ones_like(self.harm[rows])
        for each in rounds:
            for batch in self._batches(each, rows, self._admitted(each, rows, left), Outcome.FOOLED):
                ends, features = self._run_round(each, rows[batch], targets[batch], points[batch], eps)
                lead = objectives.pull(head, targets[batch])
                share = lead(features, ALL) / lead(self.features[rows[batch]], ALL).clamp(max=-SPARE)
                best = _highest(batch, -share)
                nearer = best[share[best] < left[batch[best]]]
                points[batch[nearer]], left[batch[nearer]] = ends[nearer], share[nearer]
        self.nearest[rows, ranks] = self.nearest[rows, ranks].minimum(left)
        return int((self.harm[wanted] >= Outcome.FOOLED).sum())

    def _admitted(self, each: Round, rows: Tensor, left: Tensor) -> Tensor:
        """The runs that go on, the most promising first."""
        order = left.argsort(stable=True)
        order = order[(self.harm[rows[order]] < Outcome.FOOLED) & (left[order] < LATITUDE * each.admits)]
        return order[: max(int((left[order] < each.admits).sum()), math.ceil(each.places * len(self.originals)))]

    def _batches(self, each: Round, rows: Tensor, runs: Tensor, goal: Outcome) -> Iterator[Tensor]:
        """`runs`, which are positions in `rows`, without those whose image has met the goal by their turn."""
        waiting = runs.repeat(each.restarts or 1)
        while len(waiting := waiting[self.harm[rows[waiting]] < goal]):
            batch, waiting = waiting[: self.model.batch], waiting[self.model.batch :]
            yield batch

    def _run_round(
        self, each: Round, rows: Tensor, classes: Tensor, start: Tensor, eps: float
    ) -> tuple[Tensor, Tensor]:
        """Keep the worst iterates. Returns each run's last point, and its features."""
        originals, labels, ball = self.originals[rows], self.labels[rows], self.ball
        if each.restarts:
            start = originals + eps * ball.steepest(ball.sample(start, self.rng))
        objective, sizes = each.aim(self.model.head, classes), decaying(eps, each.steps, each.first)
        worst, most = start, torch.full_like(self.harm[rows], -math.inf)
        steering = self.steering if each.admits > NEAR else self.precise
        steering = self._softened(steering) if each.soft else steering
        for iterate in pgd(steering, originals, objective, ball, eps, sizes, start, MOMENTUM):
            harm = self._harm(iterate.features, labels)
            worst, most = torch.where(per_image(harm > most), iterate.images, worst), torch.maximum(harm, most)
        self._keep(rows, worst, most if steering is self.model else self._harm(self.model.embed_all(worst), labels))
        return iterate.images, iterate.features

    def _harm(self, features: Tensor, labels: Tensor) -> Tensor:
        """(N,): the outcome, plus a fraction that grows with the margin."""
        head = self.model.head
        margins = objectives.margin(head, labels)(features, ALL)
        ends = torch.where(self.model.is_outlier(head(features) + SPARE), Outcome.REJECTED, Outcome.HELD)
        fooled = (margins > SPARE) & ((labels == NO_CLASS) | (head.classes > 1))
        return ends.masked_fill(fooled, Outcome.FOOLED) + 0.5 + margins.asinh().clamp(-40, 40) / 100

    def _keep(self, rows: Tensor, images: Tensor, harm: Tensor) -> None:
        best = _highest(rows, harm)
        worse = best[harm[best] > self.harm[rows[best]]]
        self.images[rows[worse]], self.harm[rows[worse]] = images[worse], harm[worse]
