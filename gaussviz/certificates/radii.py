"""The four certified radii. docs/certificates.md derives them."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from gaussviz.certificates.lipschitz import SLACK, is_altered, lipschitz_bound, matrix_bound
from gaussviz.data.split import Split
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import DduHead, DuqHead, GaussHead, Head, SoftmaxHead, by_rows, row_groups
from gaussviz.models.losses import own_class, pick


@dataclass(frozen=True)
class Proof:
    """No change to the pixels whose L2 norm is below a radius can break its promise. Radii are (N,), float64."""

    label: Tensor  # the most confident class
    radius: Tensor  # the class stays `label`: "the certified radius"
    island_radius: Tensor  # the label's confidence stays at or above τ; 0 for an outlier
    unfooled_radius: Tensor  # no other class accepts the image
    outlier_radius: Tensor  # an outlier stays one; 0 for any other image
    lipschitz: float  # infinite where there is no proof, and then every radius is 0

    @property
    def proven(self) -> bool:
        return math.isfinite(self.lipschitz)

    def to(self, device: str | torch.device) -> "Proof":
        moved: dict[str, Any] = {name: value.to(device) for name, value in vars(self).items() if torch.is_tensor(value)}
        return replace(self, **moved)


# Each rule gives two (N, c) distances in feature space, exact or understated: to the border between the label and
# each class, and to each class's shore (negative on the island). A head without a sea has no shores.
Distances = tuple[Tensor, Tensor | None]


def _linear(head: SoftmaxHead, features: Tensor, label: Tensor) -> Distances:
    """The logit gap over ‖W_k − W_l‖."""
    scores, weight = head.scores(features), head.linear.weight
    return (pick(scores, label)[:, None] - scores) / (weight[label, None] - weight).norm(dim=2), None


def _gauss(head: GaussHead, features: Tensor, label: Tensor) -> Distances:
    """ρ_l = (γ_l d_l² − γ_k d_k²) / (‖γ_l (φ − Z_l) − γ_k (φ − Z_k)‖ + √(γ_k γ_l) ‖Z_k − Z_l‖)."""
    gamma, centroids = head.gamma, head.centroids
    offsets = features[:, None] - centroids
    scores, slopes = -gamma * offsets.square().sum(dim=2), gamma[:, None] * offsets
    own_slope = slopes[torch.arange(len(label)), label][:, None]
    apart = (gamma[label, None] * gamma).sqrt() * (centroids[label, None] - centroids).norm(dim=2)
    borders = (pick(scores, label)[:, None] - scores) / ((slopes - own_slope).norm(dim=2) + apart)
    return borders, offsets.norm(dim=2) - head.shore_radii()


def _duq(head: DuqHead, features: Tensor, label: Tensor) -> Distances:
    """Class k's projected distance changes at most ‖W_k‖ times as fast as the features do."""
    distances = head.distances(features)
    speeds = distances.new_tensor([matrix_bound(projection) for projection in head.projections])
    borders = (distances - pick(distances, label)[:, None]) / (speeds + speeds[label, None])
    return borders, (distances - head.shore_radii()) / speeds


_RULES: dict[type[Head], Callable[[Any, Tensor, Tensor], Distances]] = {
    SoftmaxHead: _linear,
    DduHead: _linear,
    GaussHead: _gauss,
    DuqHead: _duq,
}


def radii(head: Head, features: Tensor, lipschitz: float) -> Proof:
    """The proof for float64 features (N, d) under a float64 head."""
    label = by_rows(head, head, features).argmax(dim=1)
    rule = _RULES.get(type(head))
    if rule is None or math.isinf(lipschitz) or any(is_altered(part) for part in head.modules()):
        nothing = features.new_zeros(len(label))
        return Proof(label, nothing, nothing, nothing, nothing, math.inf)

    def in_pixels(distance: Tensor) -> Tensor:
        return ((distance * (1 - SLACK) - SLACK) / lipschitz).nan_to_num(0).clamp(min=0)

    groups = row_groups(head, features)
    found = [rule(head, *group) for group in zip(groups, label.split([len(rows) for rows in groups]), strict=True)]
    borders, shores = (None if parts[0] is None else torch.cat(parts) for parts in zip(*found, strict=True))
    assert borders is not None
    borders = borders.masked_fill(own_class(borders, label), math.inf)
    radius = in_pixels(borders.amin(dim=1))
    if shores is None:  # the top class of a softmax is never below τ
        return Proof(label, radius, radius, radius, torch.zeros_like(radius), lipschitz)
    unfooled = in_pixels(torch.maximum(borders, shores).amin(dim=1))
    return Proof(label, radius, in_pixels(-pick(shores, label)), unfooled, in_pixels(shores.amin(dim=1)), lipschitz)


class Prover:
    """A model's Lipschitz bound and its float64 copy, made once for any number of proofs.

    Where there is no proof to protect, the backbone stays as it is: float64 is many times slower.
    """

    def __init__(self, model: Classifier) -> None:
        self.lipschitz = lipschitz_bound(model)
        self._network = model.exact() if math.isfinite(self.lipschitz) else model
        self.head = model.exact_head()

    def embed(self, images: Tensor | Split) -> Tensor:
        """(N, d) in float64, on the head's device."""
        return self._network.embed_all(images).to(next(self.head.parameters()).device).double()

    @torch.no_grad()
    def prove(self, features: Tensor) -> Proof:
        return radii(self.head, features, self.lipschitz)


def certify(model: Classifier, images: Tensor) -> Proof:
    """Prove what can be proven about each image, in float64 whatever precision the model runs in."""
    model.check(images)
    prover = Prover(model)
    proof = prover.prove(prover.embed(images))
    return proof if images.is_mps else proof.to(images.device)
