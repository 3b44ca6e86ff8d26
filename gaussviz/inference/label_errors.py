"""What the other images say about each one's label. A model that was fitted to a wrong label has learnt it by heart."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gaussviz.models.heads import own_class, pick

NEIGHBOURS = 10
LIKELY_WRONG = 0.8  # the suspicion from which a label is more likely wrong than right
_COMPARED = 20_000  # images that have a say
_ROWS = 1024
_VOTES = 0.25  # their weight beside the linear fit
_RIDGE = 1.0  # beside the summed squares, with features of length 1


def nearest_others(features: Tensor) -> Tensor:
    """(N, k): indices, the nearest first, and without the image itself."""
    bank, found = features[:_COMPARED], []
    for first in range(0, len(features), _ROWS):
        distances = torch.cdist(features[first : first + _ROWS], bank)
        distances[:, first : first + _ROWS].diagonal().fill_(torch.inf)
        found.append(distances.topk(min(NEIGHBOURS, len(bank) - 1), largest=False).indices)
    return torch.cat(found)


def _left_out_fit(points: Tensor, labels: Tensor, classes: int, fitted: Tensor) -> Tensor:
    """(N, c): ridge regression on the `fitted` rows' one-hot labels. Each of those is scored as if it were absent."""
    own = points[fitted]
    inverse = torch.linalg.inv(own.T @ own + _RIDGE * torch.eye(points.shape[1], dtype=points.dtype))
    weights = inverse @ points.new_zeros(classes, points.shape[1]).index_add_(0, labels[fitted], own).T
    scores, leverage = points @ weights, (points @ inverse * points).sum(dim=1) * fitted
    scores[torch.arange(len(labels)), labels] -= leverage
    return scores / (1 - leverage[:, None])


def out_of_fold(features: Tensor, labels: Tensor, classes: int, neighbours: Tensor) -> Tensor:
    """(N, c): about the probability of each class, to which an image's own label has not contributed.

    It is a linear fit, made twice so as to leave out the labels that the first one doubts, together with the votes of
    the neighbours whose labels are believed. Those decide where no line can tell the classes apart.
    """
    points = F.pad(F.normalize(features - features.mean(dim=0), dim=1), (0, 1), value=1)

    def estimate(believed: Tensor) -> Tensor:
        votes = torch.zeros(len(labels), classes).scatter_add_(1, labels[neighbours], believed[neighbours].float())
        linear = _left_out_fit(points, labels, classes, believed).clamp(0, 1)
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


def doubts(features: Tensor, labels: Tensor, logits: Tensor, seen: Tensor) -> Doubts:
    """From a model's penultimate `features` (N, d) and `logits` (N, c). Those of `seen` (N,) images are not believed.

    Suspicion is the mean of two votes against the label: how far another class leads it, and the share of the
    neighbours that have another label.
    """
    neighbours, prediction, by_model = nearest_others(features), logits.argmax(dim=1), _lead(logits, labels)
    probability = torch.zeros(len(labels))
    if (seen := seen & (labels.bincount()[labels] > 2)).any():  # a class needs other images to speak for it
        others = out_of_fold(features, labels, logits.shape[1], neighbours)
        probability, theirs = others.max(dim=1)
        prediction, by_model = theirs.where(seen, prediction), _lead(others, labels).where(seen, by_model)
    possible = (labels.bincount()[labels] - 1).clamp(max=neighbours.shape[1])  # a small class cannot fill them
    around = labels[neighbours]
    agreeing = around == labels[:, None]
    by_neighbours = torch.where(possible > 0, 1 - agreeing.sum(dim=1) / possible.clamp(min=1), by_model)
    support = (around[:, :, None] == around[:, None]).sum(dim=2).masked_fill(agreeing, 0)
    rival = pick(around, support.argmax(dim=1)) if neighbours.shape[1] else prediction
    differs = prediction != labels
    suspicion, contradicted = (by_model + by_neighbours) / 2, differs | (by_neighbours > 0.5)
    return Doubts(prediction, probability * seen, suspicion, contradicted, prediction.where(differs, rival), neighbours)
