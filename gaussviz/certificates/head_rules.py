"""What the certifiers know about each kind of head. Features (N, d) and heads are in float64."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gaussviz.certificates.lipschitz import matrix_bound
from gaussviz.models.heads import DduHead, DuqHead, GaussHead, Head, SoftmaxHead, by_rows, pick
from gaussviz.models.layers import is_altered

_CANCELLATION = 1e-12  # of its terms, by which an expanded square may be off

# Two (N, c) distances in feature space, exact or understated: to the border between the label and each class, and to
# each class's shore (negative on the island). A head without a sea has no shores.
Distances = tuple[Tensor, Tensor | None]


class Curvature(NamedTuple):
    """How a move u in feature space bends the scores away from their tangents, in terms of q = ‖projection · u‖²."""

    projection: Tensor  # (N or 1, e, d)
    own: Tensor  # (N,): the label's score lies at most own · q below its tangent
    lead: Tensor  # (N, c): its lead over each class lies at most lead · q below its tangent


class Expansion(NamedTuple):
    gradients: Tensor  # (N or 1, c, d), of the scores
    curvature: Curvature | None  # None for a linear head. Any other's score is −γ times a squared distance.


def _squared_gaps(points: Tensor, label: Tensor) -> Tensor:
    """(N, c): at least the squared distance from each label's point to each of `points` (c, d)."""
    lengths = points.square().sum(dim=1) * (1 + _CANCELLATION)
    return lengths[label, None] + lengths - 2 * points[label] @ points.T


def _leads(scores: Tensor, label: Tensor) -> Tensor:
    return pick(scores, label)[:, None] - scores


def _linear_distances(head: SoftmaxHead, features: Tensor, label: Tensor) -> Distances:
    """The logit gap over ‖W_k − W_l‖."""
    return _leads(head.scores(features), label) / _squared_gaps(head.linear.weight, label).sqrt(), None


def _gauss_distances(head: GaussHead, features: Tensor, label: Tensor) -> Distances:
    """ρ_l = g / (‖a‖ + √(γ_k γ_l) ‖Z_k − Z_l‖), with g the lead and ‖a‖² = γ_k γ_l ‖Z_k − Z_l‖² + (γ_l − γ_k) g."""
    gamma, scores = head.gamma, head.scores(features)
    leads, apart = _leads(scores, label), gamma[label, None] * gamma * _squared_gaps(head.centroids, label)
    slopes = (apart * (1 + _CANCELLATION) + (gamma - gamma[label, None]) * leads).sqrt()
    return leads / (slopes + apart.sqrt()), (-scores / gamma).sqrt() - head.shore_radii()


def _duq_distances(head: DuqHead, features: Tensor, label: Tensor) -> Distances:
    """Class k's projected distance changes at most ‖W_k‖ times as fast as the features do."""
    distances = by_rows(head, head.distances, features)
    speeds = distances.new_tensor([matrix_bound(projection) for projection in head.projections])
    return _leads(-distances, label) / (speeds + speeds[label, None]), (distances - head.shore_radii()) / speeds


def _gauss_expansion(head: GaussHead, features: Tensor, label: Tensor) -> Expansion:
    gamma, identity = head.gamma, torch.eye(features.shape[1], dtype=features.dtype, device=features.device)
    curvature = Curvature(identity[None], gamma[label], (gamma[label, None] - gamma).clamp(min=0))
    return Expansion(-2 * gamma[:, None] * (features[:, None] - head.centroids), curvature)


def _duq_expansion(head: DuqHead, features: Tensor, label: Tensor) -> Expansion:
    gradients = torch.einsum("nce,ced->ncd", head.project(features) - head.centroids, head.projections)
    own = head.gamma[label]
    curvature = Curvature(head.projections[label], own, own[:, None].expand(-1, head.classes))
    return Expansion(-2 * head.gamma[:, None] * gradients, curvature)


class Rules(NamedTuple):
    """Each takes the head, the features and their labels (N,)."""

    distances: Callable[[Any, Tensor, Tensor], Distances]
    expansion: Callable[[Any, Tensor, Tensor], Expansion]
    holds: Callable[[Any], Any] = lambda _: True  # whether they hold for this head's weights


_LINEAR = Rules(_linear_distances, lambda head, *_: Expansion(head.linear.weight[None], None))
_RULES: dict[type[Head], Rules] = {
    SoftmaxHead: _LINEAR,
    DduHead: _LINEAR,
    GaussHead: Rules(_gauss_distances, _gauss_expansion, lambda head: (head.gamma > 0).all()),
    DuqHead: Rules(_duq_distances, _duq_expansion),
}


def rules_for(head: Head) -> Rules | None:
    """None where nothing can be proven of this head."""
    rules = _RULES.get(type(head))
    return rules if rules and not any(map(is_altered, head.modules())) and rules.holds(head) else None
