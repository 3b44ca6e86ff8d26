"""The certifier that bounds the network round each image: with intervals, and with linear bounds."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.certificates.certifier import Certifier
from gaussviz.certificates.head_rules import rules_for
from gaussviz.certificates.intervals import Interval, propagate
from gaussviz.certificates.lipschitz import product
from gaussviz.certificates.network import Network
from gaussviz.certificates.proof import ABOUT_SHORES, CLASS, ISLAND, OUTLIER, PROMISES, SLACK, UNFOOLED, Proof, l2_reach
from gaussviz.certificates.radii import Prover, top_class
from gaussviz.certificates.relaxation import Relaxation
from gaussviz.certificates.steps import has_steps, steps_at
from gaussviz.listener import QUIET, Listener
from gaussviz.models.heads import Head, own_class, pick

MOST_VALUES = 2**18  # in any one layer; with more, a proof would take minutes
MOST_PRODUCTS = 1e10  # the network's multiplications, times the linear functions that its head needs bounded
_FIRST_GUESS = 0.02  # in L∞
_L2_SHARE = 0.25  # of the L2 size of that
_AIM = 0.99  # each try goes for this share of the estimated radius, so that it tends to succeed
_TRIES = {"headline": (6, 1.03), "other": (3, 1.1)}  # how many there are, and within what factor they stop
_VALUES_AT_ONCE = 2**19

# Rows (N or 1, R, d) → (N, R): at least the largest value of each row times the move of that image's features.
Largest = Callable[[Tensor], Tensor]


def _share(loss: Tensor, margin: Tensor) -> Tensor:
    return torch.where(margin > SLACK, (loss.clamp(min=0) * (1 + SLACK) + SLACK) / margin, math.inf)


def risks(head: Head, features: Tensor, largest: Largest) -> Tensor:
    """(N, 4): for each promise, the largest share of its margin that the features' move can use up.

    Below 1 it is proven. It is infinite where the promise does not apply.
    """
    rules, scores, label = rules_for(head), head.scores(features), top_class(head, features)
    assert rules
    gradients, curvature = rules.expansion(head, features, label)
    gradients = gradients.expand(len(label), -1, -1)
    own, own_gradient = pick(scores, label), gradients[torch.arange(len(label)), label][:, None]
    if curvature is None:
        losses = largest(gradients - own_gradient)
        border = _share(losses, own[:, None] - scores).masked_fill(own_class(scores, label), 0).amax(dim=1)
        return torch.stack([border, border, border, torch.full_like(border, math.inf)], dim=1)
    # Between the ends of its interval, each square of q lies below its chord.
    above, below = largest(torch.cat([curvature.projection, -curvature.projection], dim=1)).chunk(2, dim=1)
    chord, height = (above - below)[:, None] @ curvature.projection, (above * below).sum(dim=1, keepdim=True)
    rows = [
        gradients - own_gradient + curvature.lead[..., None] * chord,
        curvature.own[:, None, None] * chord - own_gradient,
        gradients,
    ]
    overtaking, leaving, entering = largest(torch.cat(rows, dim=1)).split([head.classes, 1, head.classes], dim=1)
    borders = _share(overtaking + curvature.lead * height, own[:, None] - scores).masked_fill(
        own_class(scores, label), 0
    )
    island = _share(leaving[:, 0] + curvature.own * height[:, 0], own - head.log_tau)
    # A distance is convex, so it lies above its tangent. This is how far the score's tangent rises up to the shore.
    shores = _share(entering, -2 * (scores + (scores * head.log_tau).sqrt()))
    return torch.stack([borders.amax(dim=1), island, borders.minimum(shores).amax(dim=1), shores.amax(dim=1)], dim=1)


def _interval_risks(network: Network, images: Tensor, eps: float) -> Tensor:
    """(N, 4), for pixels that each change by up to `eps`. A last dense layer is folded into the head's rows."""
    layers, images = list(network.layers.values()), images.to(network.device, torch.float64)
    last = layers.pop() if type(layers[-1]) is nn.Linear else nn.Identity()
    hidden, ends = nn.Sequential(*layers)(images), propagate(layers, Interval.around(images, eps))
    shift, reach = (ends.lower + ends.upper) / 2 - hidden, (ends.upper - ends.lower) / 2

    def largest(rows: Tensor) -> Tensor:
        rows = rows @ last.weight if isinstance(last, nn.Linear) else rows
        return torch.einsum("nrd,nd->nr", rows, shift) + torch.einsum("nrd,nd->nr", rows.abs(), reach)

    return risks(network.head, last(hidden), largest)


def _linear_risks(prover: Prover, network: Network, image: Tensor, norm: str) -> Callable[[float], list[float]]:
    """One image's four risks, as a function of the budget."""
    image, features = image.to(network.device, torch.float64), network.features(image[None])
    steps = steps_at(network, prover.layer_bounds(), image)

    def at(eps: float) -> list[float]:
        relaxation = Relaxation(steps, image, eps, ball=norm == "l2")
        found = risks(network.head, features, lambda rows: relaxation.largest(rows[0])[None])
        return found[0].nan_to_num(math.inf, math.inf).tolist()

    return at


class _Try(NamedTuple):
    eps: float
    risk: float


def _estimate(tries: list[_Try]) -> float:
    """The budget at which the risk reaches 1. Near there it grows about as a power of the budget."""
    nearest, *others = sorted(tries, key=lambda each: abs(math.log(each.risk)))
    power = 2.0
    if others:
        power = min(max(math.log(others[0].risk / nearest.risk) / math.log(others[0].eps / nearest.eps), 0.5), 30)
    return nearest.eps * nearest.risk ** (-1 / power)


class _Search:
    """For each promise, the largest budget at which it is proven. Every try counts for all four."""

    def __init__(self, risks_at: Callable[[float], list[float]], first: float, limit: float) -> None:
        self._risks_at, self._limit = risks_at, limit
        self._tried = {first: risks_at(first)}

    def radius(self, promise: int) -> float:
        return max((eps for eps, found in self._tried.items() if found[promise] < 1), default=0.0)

    def narrow(self, promise: int, count: int, factor: float, known: float) -> None:
        """Stops early once it is clear that the radius will not pass a `known` one."""
        for number in range(3 * count):
            tries = [_Try(eps, found[promise]) for eps, found in self._tried.items() if 0 < found[promise] < math.inf]
            proven = self.radius(promise)
            failed = min((each.eps for each in tries if each.eps > proven), default=math.inf)
            if not tries or failed <= known or (proven and number >= count):
                return
            eps = min(_AIM * _estimate(tries), self._limit)
            if not proven / factor < eps < failed:
                eps = math.sqrt(proven * failed) if proven and failed < math.inf else min(failed / 2, self._limit)
            if _AIM * factor * proven >= eps:
                return
            self._tried[eps] = self._risks_at(eps)


def _radii(prover: Prover, network: Network, image: Tensor, norm: str, known: Tensor) -> list[float]:
    """One image's four radii, or 0 in place of one that does not pass the `known` ones (4,)."""
    limit = l2_reach("linf", image.numel()) if norm == "l2" else 1.0  # every image lies within it
    guess = _FIRST_GUESS * (_L2_SHARE * limit if norm == "l2" else 1)
    headline = OUTLIER if known[OUTLIER] else CLASS
    floor = float(known[headline])
    search = _Search(
        _linear_risks(prover, network, image, norm), min(floor if floor > guess / 10 else guess, limit), limit
    )
    for promise in (OUTLIER, CLASS, ISLAND, UNFOOLED):
        search.narrow(promise, *_TRIES["headline" if promise in (OUTLIER, CLASS) else "other"], float(known[promise]))
        if promise == headline and search.radius(promise) < floor:
            break  # as on a 1-Lipschitz network, where the known proof is better all round
    return [search.radius(promise) for promise in range(len(PROMISES))]


def _sizes(network: Network) -> tuple[int, int]:
    """The most values in one layer, and the multiplications for one image."""
    values, products = 0, 0
    for name, layer in network.layers.items():
        shape = network.inputs[name].shape[1:]
        values = max(values, shape.numel())
        if isinstance(layer, nn.Conv2d):
            products += layer.weight.numel() * shape[1:].numel() // math.prod(layer.stride)
        elif isinstance(layer, nn.Linear):
            products += layer.weight.numel()
    return values, products


def bounded_network(prover: Prover) -> Network | None:
    """The prover's network, if bounds can go through it in reasonable time."""
    network = prover.network
    if not (network and has_steps(network) and rules_for(network.head)):
        return None
    values, products = _sizes(network)
    features = network.features(torch.zeros(0, *prover.model.card.shape)).shape[1]
    rows = 2 * (network.head.classes + features) if network.head.has_sea else network.head.classes
    return network if values <= MOST_VALUES and products * rows <= MOST_PRODUCTS else None


class Bounds(Certifier):
    name = "bounds"
    title = "linear bounds"

    def prove(self, prover: Prover, images: Tensor, norm: str, listener: Listener = QUIET) -> Proof:
        return self.improve(prover, images, Proof.nothing(prover.labels(images), norm=norm), listener)

    def can_improve(self, prover: Prover, norm: str) -> bool:
        """A network that keeps lengths has a nearly exact Lipschitz radius in L2."""
        return not (prover.model.traits.keeps_lengths and norm == "l2") and bounded_network(prover) is not None

    @torch.no_grad()
    def improve(self, prover: Prover, images: Tensor, known: Proof, listener: Listener = QUIET) -> Proof:
        if not (network := bounded_network(prover)):
            return Proof.nothing(known.label, norm=known.norm, method=self.name)
        radii = torch.zeros_like(known.radii)
        for number, (image, floor) in enumerate(zip(images, known.radii, strict=True)):
            listener.stage("Bounding the network", number / len(images))
            radii[number] = radii.new_tensor(_radii(prover, network, image, known.norm, floor))
        proof = Proof.of(known.label, radii, product(prover.layer_bounds().values()), norm=known.norm, method=self.name)
        return proof if prover.sees_shores else proof.without_shores()

    @torch.no_grad()
    def holds(self, prover: Prover, images: Tensor, norm: str, eps: float, wanted: Tensor) -> Tensor:
        """Intervals first, which take all images at once, and linear bounds for those that are left."""
        if not (network := bounded_network(prover)):
            return torch.zeros_like(wanted)
        wanted = wanted if prover.sees_shores else wanted & ~ABOUT_SHORES
        batches = images.split(max(1, _VALUES_AT_ONCE // _sizes(network)[0]))
        found = torch.cat([_interval_risks(network, batch, eps) for batch in batches]).cpu()
        for row in (wanted & (found >= 1) & found.isfinite()).any(dim=1).nonzero()[:, 0]:
            found[row] = found[row].fmin(found.new_tensor(_linear_risks(prover, network, images[row], norm)(eps)))
        return (found < 1) & wanted
