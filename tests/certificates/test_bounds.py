"""Linear and interval bounds against brute force, and against answers that are known exactly."""

import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import gaussviz
from gaussviz.certificates.intervals import Interval, propagate
from gaussviz.certificates.proof import PROMISES
from gaussviz.certificates.radii import Prover
from gaussviz.certificates.registry import promises_kept
from gaussviz.certificates.relaxation import Relaxation
from gaussviz.certificates.steps import steps_at
from gaussviz.models.layers import Fold
from tests.helpers.standins import pixels, randn, two_pixels, untrained

ORDERS = {"l2": 2, "linf": math.inf}
BODIES = {
    "ReLU, then pooling": lambda: [
        nn.Conv2d(2, 3, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(3, 2, 2),
        nn.ReLU(),
    ],
    "pooling, then ReLU": lambda: [nn.Conv2d(2, 3, (2, 3)), nn.MaxPool2d(2, ceil_mode=True), nn.ReLU(inplace=True)],
    "overlapping windows": lambda: [
        nn.Conv2d(2, 2, 2),
        nn.MaxPool2d(3, 1, 1),
        nn.BatchNorm2d(2),
        nn.MaxPool2d(3, 2, 1),
    ],
    "strides": lambda: [nn.Conv2d(2, 4, 3, 2, 2), Fold(), nn.Conv2d(4, 3, 2, (1, 2), (1, 0)), nn.LeakyReLU(0.2)],
    "averages": lambda: [nn.Conv2d(2, 3, 1), nn.BatchNorm2d(3), nn.ReLU(), nn.AvgPool2d(3, 2), nn.Flatten(), Fold()],
    "dense": lambda: [nn.Flatten(), nn.LazyLinear(9), nn.BatchNorm1d(9), nn.ReLU(), nn.Linear(9, 7), nn.ReLU()],
}


def network(body, seed, shape=(2, 7, 6), head="gauss"):
    torch.manual_seed(seed)
    model = untrained(head, dim=3, shape=shape, backbone="lipschitz", seed=seed)
    layers = nn.Sequential(*body, nn.Flatten()).eval()
    layers.append(nn.Linear(layers(torch.zeros(1, *shape)).shape[1], 3)).requires_grad_(False)
    for layer in layers:
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            layer.weight.normal_()  # some gains are negative
            layer.running_mean.normal_(0, 0.2)
    model.backbone = layers
    return model.eval().double()


def highest_moves(model, image, rows, norm, eps):
    """(R,): each row's highest value on the features' move that gradient ascent finds, from several starts."""
    rows, home = rows.repeat(4, 1), model.embed(image[None])
    change, best = randn(len(rows), *image.shape), torch.zeros(len(rows), dtype=torch.float64)
    for step in range(15):
        change = change.clamp(-eps, eps) if norm == "linf" else eps * (change / eps).renorm(2, 0, 1)
        points = (image + change).clamp(0, 1).requires_grad_()
        values = ((model.embed(points) - home) * rows).sum(dim=1)
        (gradient,) = torch.autograd.grad(values.sum(), points)
        heading = gradient.sign() if norm == "linf" else (1e9 * gradient).renorm(2, 0, 1)
        best, change = best.maximum(values.detach()), points.detach() - image + 4 * eps * heading / (1 + step)
    return best.view(4, -1).amax(dim=0)


@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
@settings(max_examples=8)
@given(st.integers(0, 10**6), st.sampled_from(list(ORDERS)), st.sampled_from([0.01, 0.05, 0.2, 0.9]))
def test_no_image_within_the_budget_passes_a_bound(body, seed, norm, eps):
    model, rows = network(body(), seed), randn(6, 3, seed=seed)
    prover, image = Prover(model), (0.5 + 0.4 * randn(2, 7, 6, seed=seed)).clamp(0, 1)
    steps = steps_at(prover.network, prover.layer_bounds(), image)
    bound = Relaxation(steps, image, eps, ball=norm == "l2").largest(rows)
    assert (highest_moves(model, image, rows, norm, eps) <= bound + 1e-12).all()
    ends = propagate(prover.network.layers.values(), Interval.around(image[None], eps))
    assert (
        highest_moves(model, image, torch.eye(3).double(), norm, eps) <= ends.upper - model.embed(image[None]) + 1e-12
    ).all()


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("body", BODIES.values(), ids=BODIES)
def test_the_bound_is_exact_where_no_unit_switches(body, norm):
    """So the test above would notice a bound that is understated."""
    model, rows = network(body(), 0), randn(6, 3)
    prover, image = Prover(model), randn(2, 7, 6).sigmoid()
    steps = steps_at(prover.network, prover.layer_bounds(), image)
    bound = Relaxation(steps, image, 1e-6, ball=norm == "l2").largest(rows)
    assert bound.tolist() == pytest.approx(highest_moves(model, image, rows, norm, 1e-6).tolist(), rel=1e-3)


def two_pixel_network(seed, head):
    body = [nn.Conv2d(1, 4, 1), nn.ReLU(), nn.MaxPool2d((1, 2)), nn.Flatten(), nn.Linear(4, 8), nn.ReLU()]
    model, corners = network(body, seed, (1, 1, 2), head), pixels((0.1, 0.2), (0.9, 0.3), (0.4, 0.9))
    for layer in (model.backbone[0], model.backbone[4]):
        layer.weight.copy_(2 * randn(*layer.weight.shape, seed=seed))
    centres = model.embed(corners)
    scale = torch.pdist(centres).mean()
    if head == "gauss":
        model.head.centroids.copy_(centres)
        model.head.gamma.copy_(torch.tensor([6, 12, 24]) / scale**2)
    elif head == "duq":
        model.head.sums.copy_(model.head.project(centres)[range(3), range(3)])
        model.head.length_scale.copy_(scale / 20)
    else:
        model.head.linear.weight.copy_(2 * centres)
        model.head.linear.bias.copy_(-centres.square().sum(dim=1))
    return model


def true_radii(model, images, norm):
    """(N, 4): the distance to the nearest point of a fine grid over all images that breaks each promise."""
    grid = torch.cartesian_prod(*[torch.linspace(0, 1, 161, dtype=torch.float64)] * 2)
    scores, label = model(grid.view(-1, 1, 1, 2)), model(images).argmax(dim=1)
    other, accepted = scores.argmax(dim=1) != label[:, None], scores.amax(dim=1) >= -math.log(3)
    left = scores.T[label] < -math.log(3) if model.head.has_sea else other
    broken = torch.stack([other, left, other & accepted, accepted.expand_as(other)], dim=1)
    return torch.cdist(images.flatten(1), grid, ORDERS[norm])[:, None].where(broken, math.inf).amin(dim=2)


@pytest.mark.parametrize("norm", ORDERS)
@pytest.mark.parametrize("head", ["gauss", "duq", "softmax"])
def test_radii_against_every_image_of_two_pixels(head, norm):
    shares = []
    for seed in range(3):
        torch.manual_seed(seed)
        model, images = two_pixel_network(seed, head), randn(5, 1, 1, 2, seed=seed).sigmoid()
        truth = true_radii(model, images, norm)
        shares.append((gaussviz.certify(model, images, norm, "bounds").radii / truth).nan_to_num(0, math.inf))
        kept = promises_kept(Prover(model), images, norm, 0.05, torch.ones(5, 4, dtype=torch.bool))
        assert kept.any()
        assert (truth[kept] > 0.05).all()
    nearest = torch.cat(shares).amax(dim=0)[: 4 if model.head.has_sea else 3]
    assert (nearest <= 1).all()
    assert (1.5 * nearest > 1).all()  # the control: overstated by half, every promise would be caught


def test_a_linear_networks_radii_by_hand():
    """The border x + y = 0.8 is 0.4 / √2 away in L2 and 0.2 in L∞."""
    model, image = two_pixels([[2, 2], [6, 6]], [1, 1]), pixels((0.2, 0.2))
    for norm, truth in {"l2": 0.4 / math.sqrt(2), "linf": 0.2}.items():
        proof = gaussviz.certify(model, image, norm=norm, method="bounds")
        assert (proof.method, proof.norm, proof.probability) == ("bounds", norm, 1)
        assert 0.96 * truth < proof.radius.item() <= truth
        assert getattr(proof, PROMISES[-1]).item() == 0
