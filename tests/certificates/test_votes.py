"""Shrinking, the stopping rule and the sea's votes, against classifiers whose true radius is known."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, norm
from torch import nn

import gaussviz
from gaussviz.certificates.by_smoothing import looks_at
from gaussviz.certificates.confidence import ALPHA, StoppingRule
from gaussviz.certificates.pictured import change_of_size
from gaussviz.certificates.radii import Prover
from gaussviz.models import noise as noise_module
from gaussviz.models.card import Hardening
from gaussviz.models.heads import GaussHead
from gaussviz.models.module_wrapper import as_classifier
from gaussviz.models.noise import Noise, resized, stretch
from gaussviz.models.voting import SEA, elected
from tests.helpers.standins import untrained

SIDES = st.tuples(st.integers(1, 9), st.integers(1, 9))


@given(SIDES, SIDES)
def test_the_shrinkings_factor_is_its_largest_singular_value(old, new):
    matrix = resized(torch.eye(math.prod(old), dtype=torch.float64).view(-1, *old), new).flatten(1)
    assert torch.linalg.matrix_norm(matrix, 2).item() == pytest.approx(stretch(old, new))


def chance_of_overstating(rule, share):
    """Exactly, over every count at every look: that some radius passes the true one, wherever one stops."""
    counts, done = np.ones(1), 0
    for draws in rule.looks:
        counts, done = np.convolve(counts, binom.pmf(np.arange(draws - done + 1), draws - done, share)), draws
        counts[[rule.radius(hits, draws) > norm.ppf(share) for hits in range(draws + 1)]] = 0
    return 1 - counts.sum()


@dataclass(frozen=True)
class Peeking(StoppingRule):
    """Spends all of α on every look."""

    def radius(self, hits, draws):
        return StoppingRule((draws,)).radius(hits, draws)


@pytest.mark.parametrize("share", [0.5, 0.62, 0.75, 0.85])
def test_the_stopping_rule_is_paid_for(share):
    rule = StoppingRule.doubling(400, 1.25)
    assert rule.looks == (25, 50, 100, 200, 400)
    assert chance_of_overstating(rule, share) <= ALPHA < chance_of_overstating(Peeking(rule.looks), share)


def test_it_stops_once_the_radius_is_proven_or_out_of_reach():
    rule = StoppingRule.doubling(400, 1.25)
    stops = [rule.stops(hits, 100, rule.radius(hits, 100)) for hits in (100, 95, 80)]
    assert stops == [True, False, True]


def overstated(sides):
    """How many of 60 radii pass the true one, for a classifier whose border is where the mean pixel is ½."""
    layer = nn.Linear(144, 2)
    layer.weight.data, layer.bias.data = torch.tensor([[-1.0], [1]]).expand(2, 144) / 144, torch.tensor([0.5, -0.5])
    true = torch.linspace(0.3, 0.7, 60)
    images = (0.5 + true / 12).view(-1, 1, 1, 1).expand(-1, 1, 12, 12)
    prover, noise = (
        Prover(as_classifier(nn.Sequential(nn.Flatten(), layer), images)),
        Noise((1, 12, 12), 0.5, sides, (12, 12), None),
    )
    radii = torch.tensor([[*looks_at(prover, noise, image, StoppingRule((1000, 3000)))][-1].radius for image in images])
    assert (radii / true).mean() > 0.8
    return int((radii > true).sum())


@pytest.mark.parametrize("sides", [(6, 6), (4, 3)])
def test_a_radius_proven_at_a_smaller_size_holds_at_the_full_one(sides, monkeypatch):
    assert overstated(sides) <= 1
    monkeypatch.setattr(noise_module, "stretch", lambda old, new: stretch(old, new) / 1.3)  # the control
    assert overstated(sides) > 30


class Unchanged(nn.Module):
    def forward(self, noisy, sigma):
        return noisy


@pytest.fixture
def coast():
    """Hardened, on 2 × 2 pixels. Class 0 accepts a mean from 0.1 to 0.5, so the true radius is twice the gap to ½."""
    hardening = Hardening(radius=0.125, sigma=0.1, sides=(1, 1), network_sides=(1, 1), features=1)
    plain = untrained(classes=2, dim=1, shape=(1, 2, 2), backbone="lipschitz")
    card = plain.card.model_copy(
        update={"architecture": plain.card.architecture.model_copy(update={"hardening": hardening})}
    )
    model = plain.with_noise(card, nn.Sequential(nn.Flatten()), Unchanged())
    model.head, model._judges = GaussHead(1, 2).requires_grad_(False), (nn.Identity(),)
    model.head.centroids.copy_(torch.tensor([[0.3], [9.0]]))
    model.head.gamma.fill_(math.log(2) / 0.2**2)
    return model


@pytest.mark.parametrize(("side", "promise"), [(-1, "island_radius"), (1, "outlier_radius")])
def test_the_seas_votes_prove_no_more_than_the_distance_to_the_shore(coast, side, promise):
    true = torch.linspace(0.08, 0.13, 100)
    images = (0.5 + side * true / 2).view(-1, 1, 1, 1).expand(-1, 1, 2, 2)
    proof = gaussviz.certify(coast, images, samples=3000)
    radii = getattr(proof, promise)
    assert (radii > true).sum() <= 1
    assert (1.25 * radii > true).sum() > 50  # the control
    assert not (proof.outlier_radius if side < 0 else proof.radius).any()
    assert (gaussviz.predict(coast, images).outlier == (side > 0)).sum() >= 98


def test_on_the_shore_it_abstains_and_never_proves_another_answer_than_the_verdict(coast):
    images = torch.linspace(0.49, 0.51, 41).view(-1, 1, 1, 1).expand(-1, 1, 2, 2)
    proof, outlier = gaussviz.certify(coast, images, samples=3000), gaussviz.predict(coast, images).outlier
    assert proof.label[20] == -1
    assert (outlier != (images[:, 0, 0, 0] > 0.5)).any()  # so few copies cannot tell
    assert not proof.radius[outlier].any()
    assert not proof.outlier_radius[~outlier].any()


def test_a_typical_winner_stands_for_the_image_and_the_gradient_is_the_mean():
    image = torch.zeros(1, requires_grad=True)
    rounds = iter(torch.tensor([[1.0, 2, 3, 4, 9], [5, 1.5, 2.5, 3.5, 0.5]])[..., None])
    slopes = torch.tensor([[1.0], [2], [3], [4], [10]])

    def judge(features):
        return torch.where(features[:, 0] > 6, SEA, 0), -features[:, 0]

    chosen = elected(lambda _: next(rounds) + slopes * image, judge)
    assert chosen.item() in (2.5, 3)  # of ten, as four votes to one is no clear lead
    assert torch.autograd.grad(chosen, image)[0].item() == pytest.approx(4)


@pytest.mark.parametrize("radius", [0.05, 0.5, 6])
def test_the_pictured_change_has_the_size_of_the_radius(radius):
    change = change_of_size(torch.rand(3, 40, 50, generator=torch.Generator().manual_seed(0)), radius)
    assert (change.after - change.before).norm().item() == pytest.approx(radius, rel=1e-4)
    assert 0 <= change.after.min() <= change.after.max() <= 1
