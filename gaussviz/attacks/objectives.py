"""What an attack climbs. All work on scores in log space, so the gradient is alive however far out a point is."""

import math

import torch
from torch import Tensor

from gaussviz.attacks.pgd import Objective
from gaussviz.detectors.base import Detector
from gaussviz.models.heads import Head, head_loss, own_class, pick

_TINY = 1e-20


def best_other(scores: Tensor, labels: Tensor) -> Tensor:
    """(N,): the highest score of any class but the label."""
    return scores.masked_fill(own_class(scores, labels), -math.inf).amax(dim=1)


def rivals(scores: Tensor, labels: Tensor, count: int) -> Tensor:
    """(N, at most `count`): the wrong classes, the nearest first."""
    count = min(count, scores.shape[1] - bool((labels >= 0).any()))
    if scores.shape[1] == 1:  # a lone class is the way for images of none
        return torch.zeros_like(labels)[:, None]
    return scores.masked_fill(own_class(scores, labels), -math.inf).topk(count, dim=1).indices


def _or_sea(head: Head, scores: Tensor) -> Tensor:
    """The sea competes like a class whose score is always log τ."""
    return scores.clamp(min=head.log_tau) if head.has_sea else scores


def _border_first(head: Head, value: Tensor, lead: Tensor, way: Tensor | None = None) -> Tensor:
    """`value`, which for fitted islands has the gradient of the wanted class's `lead` until that is clear.

    Their height outweighs the logits, so a climb would otherwise only make the image a more typical one of its class.
    way: what to climb in the lead's place.
    """
    if not head.fitted or head.classes == 1:
        return value
    guide = (lead if way is None else way).where(lead < head.get_parameter("gamma")[0], value)  # a lead can reach 2γ
    return value.detach() + (guide - guide.detach())


def push(head: Head, labels: Tensor) -> Objective:
    """Off the island: the model's own training loss, as in the paper."""
    if head.classes == 1:
        return confidence(head, labels, -1)
    return lambda features, rows: head_loss(head, features, labels[rows])


def pull(head: Head, targets: Tensor) -> Objective:
    """Onto the target's island. Positive exactly when the target accepts the image."""

    def lead(features: Tensor, rows: slice) -> Tensor:
        scores = head.scores(features)
        wanted, other = pick(scores, targets[rows]), best_other(scores, targets[rows])
        value = wanted - _or_sea(head, other)
        if not head.fitted or head.classes == 1:
            return value
        # A far target hardly shows in the scores, and the ratio of the first features follows its logit alone.
        votes = features[:, :-1].clamp(min=_TINY).log()
        return _border_first(head, value, wanted - other, pick(votes, targets[rows]) - best_other(votes, targets[rows]))

    return lead


def margin(head: Head, labels: Tensor) -> Objective:
    """Onto whichever wrong island is nearest. Positive exactly when the model is fooled.

    A lone class has no such island, so its own images head for the sea, and this is positive once they are there.
    """

    def lead(features: Tensor, rows: slice) -> Tensor:
        scores = head.scores(features)
        if head.classes == 1:
            return torch.where(labels[rows] < 0, 1, -1) * (scores[:, 0] - head.log_tau)
        own = scores.masked_fill(~own_class(scores, labels[rows]), -math.inf).amax(dim=1)
        other = best_other(scores, labels[rows])
        return _border_first(head, other - _or_sea(head, own), other - own)

    return lead


def confidence(head: Head, classes: Tensor, sign: float = 1) -> Objective:
    """Toward each class's centroid, or with a `sign` of −1 away from it."""
    if head.fitted and sign > 0:
        return pull(head, classes)
    if head.has_sea:
        return lambda features, rows: sign * pick(head.scores(features), classes[rows])

    def log_odds(features: Tensor, rows: slice) -> Tensor:
        scores = head.scores(features)
        return sign * (
            pick(scores, classes[rows]) - scores.masked_fill(own_class(scores, classes[rows]), -math.inf).logsumexp(1)
        )

    return log_odds


def overtake(head: Head, labels: Tensor, targets: Tensor) -> Objective:
    """Across the border from the label to the target, at sea or not. A lone class's border is its shore."""
    if head.classes == 1:
        return margin(head, labels)

    def gap(features: Tensor, rows: slice) -> Tensor:
        scores = head.scores(features)
        return pick(scores, targets[rows]) - pick(scores, labels[rows])

    return gap


def familiarity(detector: Detector) -> Objective:
    """Down an outlier score. It takes the features of the model's `trunk`."""
    return lambda features, _: -detector.score(features)
