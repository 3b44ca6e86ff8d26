"""Shrinking, the stopping rule and the sea's votes, against classifiers whose true radius is known."""

import itertools
import math
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest, norm
from torch import nn

import gaussviz
from gaussviz.certificates.by_smoothing import Smoothing
from gaussviz.certificates.by_vote import Vote
from gaussviz.certificates.confidence import ALPHA, StoppingRule
from gaussviz.certificates.pictured import change_of_size
from gaussviz.certificates.radii import Prover
from gaussviz.models import noise as noise_module
from gaussviz.models import voting
from gaussviz.models.card import Hardening, IslandSizes
from gaussviz.models.heads import GaussHead
from gaussviz.models.island_features import IslandFeatures
from gaussviz.models.module_wrapper import as_classifier
from gaussviz.models.noise import Noise, resized, stretch
from gaussviz.models.smoothed import SmoothedClassifier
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
    radii = torch.tensor(
        [[*Smoothing().looks(prover, noise, image, StoppingRule((1000, 3000)))][-1].radius for image in images]
    )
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


class Level(IslandFeatures):
    """Its one feature, at height 0."""

    def forward(self, features):
        return torch.cat([features, 0 * features], dim=1)


def smoothed(centroids, reach):
    """On 2 × 2 pixels, whose mean is its feature. The true radius is twice the gap from that to a border."""
    hardening = Hardening(radius=0.125, sigma=0.1, sides=(1, 1), network_sides=(1, 1), features=1)
    plain = untrained(classes=2, dim=1, shape=(1, 2, 2), backbone="lipschitz")
    card = plain.card.model_copy(
        update={"architecture": plain.card.architecture.model_copy(update={"hardening": hardening})}
    )
    head = GaussHead(2, 2).requires_grad_(False)
    head.centroids.copy_(torch.tensor([[each, 0] for each in centroids]))
    head.gamma.fill_(math.log(2) / reach**2)
    islands = nn.Sequential(nn.Identity(), Level(1, 2, IslandSizes(bank=1, outliers=1, held_out=1)))
    bare = SmoothedClassifier.unfitted(plain, card, nn.Sequential(nn.Flatten()), Unchanged())
    return bare.with_parts(backbone=islands, head=head)


def flat(means):
    return means.view(-1, 1, 1, 1).expand(-1, 1, 2, 2)


@pytest.fixture
def coast():
    """Class 0 accepts a mean from 0.1 to 0.5."""
    return smoothed([0.3, 9], 0.2)


@pytest.fixture
def border():
    """Class 0 accepts a mean below 0.5, and class 1 a mean above it."""
    return smoothed([0.3, 0.7], 0.5)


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


def test_on_the_shore_it_is_undecided_and_proves_nothing(coast):
    images = flat(torch.linspace(0.49, 0.51, 41))
    proof, answers = gaussviz.certify(coast, images, samples=3000), gaussviz.predict(coast, images)
    assert answers.undecided.sum() >= 39
    assert answers.outlier[answers.undecided].all()
    assert (answers.confidence[answers.undecided] < 0.5).all()
    assert (proof.label[answers.undecided] == -1).all()
    assert not proof.radii[answers.undecided].any()


def without_the_test(monkeypatch):
    """The control: the commonest of six votes is the answer."""
    monkeypatch.setattr(voting, "LEVELS", {6: 1.0})


def test_images_that_differ_in_one_pixel_at_a_split_vote_get_no_two_decided_answers(border, monkeypatch):
    images = flat(torch.full((40,), 0.5)).clone()
    images[:, 0, 0, 0] += 1e-5 * torch.arange(40)

    def answers():
        found = gaussviz.predict(border, images)
        return set(found.label[~found.outlier].tolist())

    assert answers() == set()
    without_the_test(monkeypatch)
    assert answers() == {0, 1}


def test_no_change_within_a_radius_gets_another_decided_answer(border, monkeypatch):
    """The attack goes straight for the border, with many changes of nearly the whole radius, each with new noise."""
    images = flat(torch.linspace(0.44, 0.46, 10))
    proof = gaussviz.certify(border, images, samples=5000)
    assert ((proof.label == 0) & (proof.radius > 0.06)).all()
    attacked = flat((images[:, 0, 0, :1] + proof.radius[:, None].float() / 2 * torch.linspace(0.98, 1, 20)).flatten())

    def broken():
        found = gaussviz.predict(border, attacked)
        return int((~found.undecided & (found.outlier | (found.label == 1))).sum())

    assert broken() == 0
    without_the_test(monkeypatch)
    assert broken() > 30


def test_the_p_value_is_the_one_sided_binomial_tests():
    for winner, runner_up in ((12, 0), (20, 4), (40, 31), (1, 1)):
        expected = binomtest(winner, winner + runner_up, alternative="greater").pvalue
        assert voting.p_value(winner, runner_up) == pytest.approx(expected)


def test_the_repeated_tests_are_paid_for():
    """Exactly, over every count: how often an answer that has just under half of the votes is decided on."""

    def chance(levels):
        counts, done = np.ones(1), 0
        for copies, level in levels.items():
            counts, done = np.convolve(counts, binom.pmf(np.arange(copies - done + 1), copies - done, 0.5)), copies
            counts[[voting.p_value(wrong, copies - wrong) <= level for wrong in range(copies + 1)]] = 0
        return 1 - counts.sum()

    assert chance(voting.LEVELS) <= voting.ERROR < chance(dict.fromkeys(voting.LEVELS, voting.ERROR))
    assert Vote.alpha + voting.ERROR == pytest.approx(ALPHA)


def election(values):
    """A copy's one feature is its strangeness. Above 6 it is an outlier."""
    coming = itertools.cycle(values)

    def draw(count):
        return torch.tensor([[next(coming)] for _ in range(count)])

    return voting.elect(draw(5), draw, lambda features: (torch.where(features[:, 0] > 6, voting.SEA, 0), -features))


def test_a_clear_vote_takes_twelve_copies_and_a_typical_winner_stands_for_the_image():
    for values, typical, decided, copies in (
        ([1.0, 2, 2, 3], 2, True, 12),
        ([7.0, 8, 8, 9], 8, True, 12),
        ([1.0, 2, 3, 3, 3, 4, 5, 9], 3, True, 48),
        ([5.0, 7], None, False, 24),
        ([5.0, 5, 7], 5, False, 96),
    ):
        found = election(values)
        assert (found.decided, found.copies) == (decided, copies)
        assert typical in (None, found.features.item())


def test_the_gradient_is_that_of_the_mean_of_the_copies(border):
    image = flat(torch.tensor([0.3])).clone().requires_grad_()
    assert torch.autograd.grad(border.embed(image)[0, 0], image)[0].flatten().tolist() == pytest.approx([0.25] * 4)


@pytest.mark.parametrize("radius", [0.05, 0.5, 6])
def test_the_pictured_change_has_the_size_of_the_radius(radius):
    change = change_of_size(torch.rand(3, 40, 50, generator=torch.Generator().manual_seed(0)), radius)
    assert (change.after - change.before).norm().item() == pytest.approx(radius, rel=1e-4)
    assert 0 <= change.after.min() <= change.after.max() <= 1
