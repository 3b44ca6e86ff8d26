"""The four radii that follow from a Lipschitz bound. docs/certificates.md derives them."""

import math
import threading

import torch
from cachetools import FIFOCache
from torch import Tensor, nn

from gaussviz.certificates.head_rules import Rules, rules_for
from gaussviz.certificates.lipschitz import layer_bound, product
from gaussviz.certificates.network import Network
from gaussviz.certificates.proof import SLACK, Proof
from gaussviz.data.images import Split
from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import tensors_hash
from gaussviz.models.heads import Head, by_rows, own_class, pick

_ROWS_AT_ONCE = 512
_KEPT_VOTES = 4096


def top_class(head: Head, features: Tensor) -> Tensor:
    return by_rows(head, head, features).argmax(dim=1)


def _distances(rules: Rules, head: Head, features: Tensor, label: Tensor) -> Tensor:
    """(N, 4): how far the features can move before each promise can break."""
    borders, shores = rules.distances(head, features, label)
    borders = borders.masked_fill(own_class(borders, label), math.inf)
    border = borders.amin(dim=1)
    if shores is None:  # the top class of a softmax is never below τ
        return torch.stack([border, border, border, torch.zeros_like(border)], dim=1)
    unfooled = torch.maximum(borders, shores).amin(dim=1)
    return torch.stack([border, -pick(shores, label), unfooled, shores.amin(dim=1)], dim=1)


def radii(head: Head, features: Tensor, lipschitz: float) -> Proof:
    """The L2 proof for float64 features (N, d) under a float64 head."""
    label, rules = top_class(head, features), rules_for(head)
    if rules is None or math.isinf(lipschitz):
        return Proof.nothing(label)
    groups = zip(features.split(_ROWS_AT_ONCE), label.split(_ROWS_AT_ONCE), strict=True)
    distances = torch.cat([_distances(rules, head, *group) for group in groups])
    return Proof.of(label, ((distances * (1 - SLACK) - SLACK) / lipschitz).nan_to_num(0).clamp(min=0), lipschitz)


class Prover:
    """What all proofs about one model share: its float64 copy and, from the first time they are needed, its bounds.

    Where there is no proof to protect, the backbone stays as it is: float64 is many times slower.
    """

    def __init__(self, model: Classifier) -> None:
        self.model, self.network = model, Network.of(model.own_network or model)
        self.is_exact = self.network is not None and model.own_network is None  # its verdicts can be in float64 too
        self.end = model.with_layers(nn.Identity()).exact()  # in float64, all that follows the penultimate features
        self.head = self.end.head
        self.sees_shores = model.islands is None  # an adopted model's class is proven from its logits alone
        self._bounds: dict[str, float] = {}
        self._votes = FIFOCache[str, Tensor](_KEPT_VOTES)
        self._lock = threading.Lock()

    def layer_bounds(self) -> dict[str, float]:
        """The Lipschitz bound of each of the network's layers."""
        with self._lock:
            if self.network and not self._bounds:
                inputs = self.network.inputs
                self._bounds = {name: layer_bound(layer, inputs[name]) for name, layer in self.network.layers.items()}
        return self._bounds

    @property
    def lipschitz(self) -> float:
        """L, from pixels to the features of `embed`. Infinite if there is no proof, as for fitted islands."""
        return product(self.layer_bounds().values()) if self.network and self.sees_shores else math.inf

    def rough_penultimate(self, images: Tensor | Split) -> Tensor:
        """As `penultimate`, but worked out in the model's own precision."""
        if not (self.model.traits.smoothed and isinstance(images, Tensor) and len(images) == 1):
            return self.model.trunk.embed_all(images).to(self.end.device).double()
        key = tensors_hash({"": images})  # a verdict and its proof both need the vote
        if (found := self._votes.get(key)) is None:
            found = self.model.trunk.embed_all(images).to(self.end.device).double()
            with self._lock:
                self._votes[key] = found
        return found

    @torch.no_grad()
    def penultimate(self, images: Tensor | Split) -> Tensor:
        """(N, d) in float64, on the head's device."""
        return self._proven_features(images) if self.is_exact else self.rough_penultimate(images)

    @torch.no_grad()
    def _proven_features(self, images: Tensor | Split) -> Tensor:
        """What the proofs start from, which leaves any reference network out."""
        if not (network := self.network):
            return self.rough_penultimate(images)
        take = images.__getitem__ if isinstance(images, Tensor) else lambda rows: images.take(rows).images
        return torch.cat(self.model.in_batches(len(images), lambda rows: network.features(take(rows))))

    def embed(self, images: Tensor | Split) -> Tensor:
        """φ, in the same form."""
        return self.end.map_features(self.penultimate(images))

    def _top_class(self, penultimate: Tensor) -> Tensor:
        return top_class(self.head, penultimate) if self.sees_shores else self.end.logits(penultimate).argmax(dim=1)

    def labels(self, images: Tensor) -> Tensor:
        """(N,), on the CPU: the most confident classes."""
        features = self._proven_features(images)
        return (top_class(self.network.head, features) if self.network else self._top_class(features)).cpu()

    @torch.no_grad()
    def prove(self, features: Tensor) -> Proof:
        """The L2 proof from φ alone, which for an adopted model is none."""
        return radii(self.head, features, self.lipschitz)

    def proof_from(self, penultimate: Tensor) -> Proof:
        """The Lipschitz proof in L2, on the CPU."""
        if not self.network:
            return Proof.nothing(self._top_class(penultimate).cpu())
        proof = radii(self.network.head, penultimate, product(self.layer_bounds().values())).to("cpu")
        return proof if self.sees_shores else proof.without_shores()

    def lipschitz_proof(self, images: Tensor | Split) -> Proof:
        return self.proof_from(self._proven_features(images))
