"""The worst case: for each image, the most harmful result of several searches."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from gaussviz.attacks import objectives
from gaussviz.attacks.base import check_classes, check_eps
from gaussviz.attacks.defaults import DIGITS, sizes
from gaussviz.attacks.geometry import BALLS, Ball
from gaussviz.attacks.masking import PROBES, Masking, find_masking, may_mask, wins_unbounded
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.pgd import best_iterate
from gaussviz.attacks.search import Search
from gaussviz.attacks.steering import steering_copy
from gaussviz.errors import InputError, check_choice
from gaussviz.models.classifier import Classifier
from gaussviz.models.module_wrapper import as_classifier

_QUERIED = 16  # images at a time
_BOLDER_STEPS = 30
_GENTLE = 4 / 255  # in each pixel
_FEW_MISSES, _MISSED_SHARE = 2, 0.1  # the gradients may miss so many images, or this share, that the checks then fool


class UntrustedSearchError(InputError):
    """Images withstood a search that failed its own checks, so they cannot be called robust."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"No worst case can be given, because {cause}.")


class _Searches:
    """One `Search` for each batch of the images, and the checks that they found what there is (Carlini et al. 2019)."""

    def __init__(self, model: Classifier, originals: Tensor, labels: Tensor, ball: Ball, thorough: bool) -> None:
        self.model, self.originals, self.labels, self.ball, self.thorough = model, originals, labels, ball, thorough
        self._start(find_masking(model, originals))

    def _start(self, masking: Masking | None) -> None:
        self.masking = masking
        self.size = 2 * self.model.batch  # the last rounds have few runs, and would leave a batch mostly empty
        batches = zip(self.originals.split(self.size), self.labels.split(self.size), strict=True)
        self.parts = [Search(self.model, *batch, self.ball, masking) for batch in batches if len(self.originals)]

    @property
    def images(self) -> Tensor:
        return torch.cat([self.originals[:0], *(part.images for part in self.parts)])

    def widen_to(self, eps: float, known: Sequence[Tensor]) -> None:
        for number, part in enumerate(self.parts):
            for found in known:
                part.adopt(found.split(self.size)[number].to(self.originals), eps)
            if eps > 0:
                part.widen_to(eps, self.thorough)
        if eps == 0 or not self.parts or not may_mask(self.model):
            return
        if self.masking:
            self._check(self.masking, eps)
        elif len(stuck := self._stuck(self.model, eps)):
            found = self.images
            self._start(find_masking(self.model, stuck, suspected=True))
            self.widen_to(eps, [found])

    def _survivors(self, eps: float) -> Tensor:
        return torch.cat([part.originals[part.survivors(eps)] for part in self.parts])

    def _stuck(self, guide: Classifier, eps: float) -> Tensor:
        """Of the few survivors that are furthest from fooled, those that even an unbounded budget does not move."""
        margins = torch.cat([part.harm[part.survivors(eps)] % 1 for part in self.parts])
        probes = self._survivors(eps)[margins.argsort()[:PROBES]]
        return probes[~wins_unbounded(guide, probes)] if len(probes) else probes

    def _check(self, masking: Masking, eps: float) -> None:
        """Half the budget and a search without gradients should add little, and an unbounded budget must win."""
        before = len(self._survivors(eps))
        for part in () if masking.random else self.parts:  # there, a second try would only pick out lucky draws
            part.follow_guides(eps / 2)
            part.query(eps, _QUERIED)
        if not (left := len(self._survivors(eps))):
            return
        if all(2 * len(self._stuck(guide, eps)) > min(left, PROBES) for guide in masking.guides):
            raise UntrustedSearchError("the network hides its gradient so well that even an unlimited attack fails")
        if before - left > max(_FEW_MISSES, _MISSED_SHARE * len(self.originals)):
            raise UntrustedSearchError(
                f"the network's gradient misleads: weaker attacks fooled {before - left} images that it had missed"
            )


def _gentler(model: Classifier, ball: Ball, eps: float) -> list[float]:
    """Smaller budgets to try first on a model that judges patches, to which a large step's own grain is a fault."""
    size = math.prod(model.card.shape)
    fine = model.card.architecture.normal_class is None or ball.l2_reach(eps, size) <= _GENTLE * math.sqrt(size)
    return [] if fine else [*_gentler(model, ball, eps / 4), eps / 4]


@torch.no_grad()
def worst_cases(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    norm: str,
    budgets: Sequence[float],
    known: Sequence[Tensor] = (),
    *,
    thorough: bool = False,
) -> Iterator[Tensor]:
    """`worst_case` for each budget from the smallest up. An image broken within one stays broken in the next.

    `known` holds other attacks' versions of the images, so that the result is never milder than theirs.
    """
    ball = BALLS[check_choice("norm", norm, list(BALLS))]
    model.check(images)
    labels = check_classes(model, labels, len(images), "labels")
    budgets = sorted(check_eps(eps, ball, model.card.shape) for eps in budgets)
    searches = _Searches(model, images.detach().to(model.normalise.mean), labels, ball, thorough)
    for eps in _gentler(model, ball, budgets[0]) if budgets else ():
        searches.widen_to(eps, ())
    for eps in budgets:
        searches.widen_to(eps, known)
        yield searches.images.to(images.device)


@torch.no_grad()
def maximise_confidence(
    model: Classifier, images: Tensor, labels: Tensor, found: Tensor, ball: Ball, eps: float
) -> Tensor:
    """A search stops at its first success. This carries each fooled image on toward the class that accepted it."""
    before = model.scores_all(model.embed_all(found))
    if not len(rows := (outcomes(model, before, labels) == Outcome.FOOLED).nonzero()[:, 0]):
        return found
    inland = objectives.confidence(model.head, before[rows].argmax(dim=1))
    steering = steering_copy(model, images[rows], ball, eps, _BOLDER_STEPS)
    bolder = best_iterate(steering, images[rows], inland, ball, eps, found[rows], _BOLDER_STEPS)
    still = outcomes(model, model.scores_all(model.embed_all(bolder)), labels[rows]) == Outcome.FOOLED
    return found.index_put((rows[still],), bolder[still])


def needs_thorough_search(model: Classifier) -> bool:
    """Where the way is so rugged that the quick search misses images that AutoAttack fools.

    That is with more than two classes squeezed into a plane, and with fitted islands on small grey images.
    """
    return model.card.architecture.dim <= 2 < len(model.classes) or (model.head.fitted and sizes(model) is DIGITS)


def worst_case(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    norm: str = "linf",
    eps: float = 0.1,
    *,
    thorough: bool | None = None,
) -> Tensor:
    """The most harmful images found within the budget: fooled if possible, else rejected, else nearest to fooled.

    model: a gaussviz model, or any nn.Module that takes images in [0, 1] and returns logits.
    norm: "linf" or "l2". labels: each image's true class, or −1 for an image that belongs to none.
    thorough: search again from random starts until that finds little more. It is several times
        slower, and the default only where the quick search misses much: at d = 2, and for adopted digit networks.

    Rounding, thresholds, JPEG, saturation and randomness in the network do not hide an attack. If images withstand
    a search that cannot be trusted, it raises `UntrustedSearchError`.
    """
    classifier = as_classifier(model, images)
    thorough = needs_thorough_search(classifier) if thorough is None else thorough
    return next(worst_cases(classifier, images, labels, norm, [eps], thorough=thorough))
