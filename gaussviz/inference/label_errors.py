"""What the other images say about each one's label. A model that was fitted to a wrong label has learnt it by heart."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.data.groups import merged
from gaussviz.data.images import first_of_each, rank_in_class
from gaussviz.models.heads import own_class, pick

NEIGHBOURS = 10
LIKELY_WRONG = 0.8  # the suspicion from which a label is more likely wrong than right
_COMPARED = 20_000  # images that have a say
_ROWS = 1024
_VOTES = 0.25  # their weight beside the linear fit
_UNEVEN = 1.5  # times as many images in one class as in another
_RARE = 3  # times fewer images than the largest class has
_RIDGE = 1.0  # beside the summed squares, with features of length 1


def nearest_others(features: Tensor, groups: Tensor) -> Tensor:
    """(N, k): indices, the nearest first. They are one image from each of k other groups."""
    bank, found = first_of_each(groups).nonzero()[:_COMPARED, 0], []
    for rows in torch.arange(len(features)).split(_ROWS):
        distances = torch.cdist(features[rows], features[bank]).masked_fill_(
            groups[rows, None] == groups[bank], torch.inf
        )
        found.append(bank[distances.topk(min(NEIGHBOURS, len(bank) - 1), largest=False).indices])
    return torch.cat(found)


def _left_out_fit(points: Tensor, labels: Tensor, classes: int, weights: Tensor, first: Tensor) -> Tensor:
    """(N, c): weighted ridge regression on one-hot labels. A row is scored without the `first` of its group."""
    weighted = points * weights[:, None]
    inverse = torch.linalg.inv(weighted.T @ points + _RIDGE * torch.eye(points.shape[1], dtype=points.dtype))
    scores = points @ (inverse @ points.new_zeros(classes, points.shape[1]).index_add_(0, labels, weighted).T)
    pull = (points @ inverse * weighted[first]).sum(dim=1)
    residuals = -scores[first]
    residuals[torch.arange(len(labels)), labels[first]] += 1
    return scores - residuals * (pull / (1 - pull[first]))[:, None]


def out_of_fold(
    features: Tensor, labels: Tensor, classes: int, neighbours: Tensor, groups: Tensor, weights: Tensor
) -> Tensor:
    """(N, c): about the probability of each class, to which no label in an image's own group has contributed.

    It is a linear fit to one image of each group, made twice so as to leave out the labels that the first one doubts,
    together with the votes of the neighbours whose labels are believed. Those decide where no line can.
    """
    points, first = F.pad(F.normalize(features - features.mean(dim=0), dim=1), (0, 1), value=1), merged(groups)

    def estimate(believed: Tensor) -> Tensor:
        counted = weights * believed * first_of_each(groups)
        votes = torch.zeros(len(labels), classes).scatter_add_(1, labels[neighbours], counted[neighbours])
        linear = _left_out_fit(points, labels, classes, counted, first).clamp(0, 1)
        return torch.lerp(linear, F.normalize(votes, p=1, dim=1), _VOTES)

    believed = estimate(torch.ones_like(labels, dtype=torch.bool)).argmax(dim=1) == labels
    return estimate(believed | (labels.bincount(believed.float())[labels] == 0))  # or a small class would vanish


class Doubts(NamedTuple):
    """Each (N,), but for `neighbours` (N, k)."""

    prediction: Tensor
    probability: Tensor  # of the prediction, where that is out of fold
    suspicion: Tensor  # from 0 to 1
    contradicted: Tensor  # by the prediction, or by most neighbours
    suggestion: Tensor  # the prediction or, where that is the label, the neighbours' commonest other one
    neighbours: Tensor


def _lead(scores: Tensor, labels: Tensor) -> Tensor:
    """(N,), from 0 to 1: how far another class leads the label, beside the usual gap."""
    lead = scores.masked_fill(own_class(scores, labels), -torch.inf).amax(dim=1) - pick(scores, labels)
    return (3 * lead / lead.abs().median().clamp(min=1e-12)).sigmoid()


def doubts(features: Tensor, labels: Tensor, logits: Tensor, seen: Tensor, groups: Tensor | None = None) -> Doubts:
    """From a model's penultimate `features` (N, d) and `logits` (N, c). Those of `seen` (N,) images are not believed.

    Suspicion is the mean of two votes against the label: how far another class leads it, and the share of the
    neighbours that have another label. Common classes would outvote a rare one anywhere, so where classes differ in
    size it is worked out again as if they did not, and the lower one counts.
    """
    groups = torch.arange(len(labels)) if groups is None else groups
    neighbours = nearest_others(features, groups)
    sizes = labels[first_of_each(groups)].bincount(minlength=int(labels.max()) + 1).clamp(min=1)[labels]
    found = _doubts(features, labels, logits, seen & (sizes > 2), neighbours, groups, sizes, torch.ones(len(labels)))
    if sizes.max() < _UNEVEN * sizes.min():
        return found
    weights = 1 / (sizes * (1 / sizes).mean())
    even = _doubts(features, labels, logits, sizes > 2, neighbours, groups, sizes, weights)
    return found._replace(suspicion=found.suspicion.minimum(even.suspicion))


def _doubts(
    features: Tensor,
    labels: Tensor,
    logits: Tensor,
    refitted: Tensor,
    neighbours: Tensor,
    groups: Tensor,
    sizes: Tensor,
    weights: Tensor,
) -> Doubts:
    """`sizes` (N,) are those of each image's class, which needs other images to speak for it if it is `refitted`."""
    prediction, by_model, probability = logits.argmax(dim=1), _lead(logits, labels), torch.zeros(len(labels))
    if refitted.any():
        others = out_of_fold(features, labels, logits.shape[1], neighbours, groups, weights)
        probability, theirs = others.max(dim=1)
        prediction, by_model = theirs.where(refitted, prediction), _lead(others, labels).where(refitted, by_model)
    around, possible = labels[neighbours], (sizes - 1).clamp(max=neighbours.shape[1])  # a small class cannot fill them
    agreeing, count = around == labels[:, None], (around == labels[:, None]).sum(dim=1)
    against = (
        (weights[neighbours] * ~agreeing).sum(dim=1)
        * (possible - count).clamp(min=0)
        / (~agreeing).sum(dim=1).clamp(min=1)
    )
    by_neighbours = torch.where(possible > 0, against / (against + weights * count).clamp(min=1e-12), by_model)
    support = (around[:, :, None] == around[:, None]).sum(dim=2).masked_fill(agreeing, 0)
    rival = pick(around, support.argmax(dim=1)) if neighbours.shape[1] else prediction
    differs = prediction != labels
    suspicion, contradicted = (by_model + by_neighbours) / 2, differs | (by_neighbours > 0.5)
    suggestion = prediction.where(differs, rival)
    return Doubts(prediction, probability * refitted, suspicion, contradicted, suggestion, neighbours)


def to_change(suspicion: Tensor, labels: Tensor) -> Tensor:
    """(N,): the labels that are likely wrong, but no larger a share of a rare class than of the common ones.

    Less is known of a rare class, so more of its right labels look wrong; and each one that it loses costs more.
    """
    likely, sizes = suspicion >= LIKELY_WRONG, labels.bincount()[labels]
    rare, order = _RARE * sizes <= sizes.max(), suspicion.argsort(descending=True, stable=True)
    rank = torch.empty_like(labels).index_put((order,), rank_in_class(labels[order]))
    return likely & (~rare | (rank + 1 <= sizes * likely[~rare].double().mean()))
