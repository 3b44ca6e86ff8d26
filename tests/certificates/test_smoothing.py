"""Randomised smoothing against a linear classifier, which smoothing leaves as it is: its true radius is known."""

import pytest
import torch
from scipy.stats import binomtest, norm
from torch import nn

import gaussviz
from gaussviz.certificates.confidence import lowest_share
from gaussviz.certificates.noise_level import noise_level
from gaussviz.certificates.radii import Prover
from gaussviz.certificates.registry import certifier
from gaussviz.data.images import Description, Split, TrainingData
from gaussviz.store.samples import save_samples
from tests.helpers.standins import pixels, two_pixels


@pytest.fixture
def halves():
    """Its border is where the first pixel is 0.5."""
    return two_pixels([[2, 5], [8, 5]], [1, 1])


@pytest.mark.parametrize(("count", "draws"), [(0, 10), (10, 10), (57, 100), (999, 1000)])
def test_the_share_is_clopper_and_pearsons(count, draws):
    expected = binomtest(count, draws, alternative="greater").proportion_ci(0.999).low
    assert lowest_share(torch.tensor([count]), draws).item() == pytest.approx(expected, abs=1e-9)


def test_a_radius_passes_the_true_one_no_more_often_than_stated(halves):
    first = torch.linspace(0.25, 0.4, 300)
    images = torch.stack([first, torch.full_like(first, 0.5)], dim=1).view(-1, 1, 1, 2)
    proof = gaussviz.certify(halves, images, method="smoothing", sigma=0.2, samples=2000)
    assert (proof.method, proof.sigma, proof.probability) == ("smoothing", 0.2, 0.999)
    assert (proof.label == 0).all()
    assert (proof.radius > 0.5 - first).sum() <= 2  # three or more has a chance of 0.4%
    assert (1.2 * proof.radius > 0.5 - first).sum() > 50  # the control
    assert not proof.island_radius.any()


def test_it_abstains_on_the_border(halves):
    proof = gaussviz.certify(halves, pixels((0.5, 0.5)), method="smoothing", sigma=0.2)
    assert (proof.label.item(), proof.radius.item()) == (-1, 0)


def test_unanimous_votes_give_the_largest_radius_that_so_many_can(halves):
    """The image is at the edge of the pixel range, where clipped noise would not be Gaussian."""
    expected, options = 0.01 * norm.ppf(0.001 ** (1 / 64)), {"method": "smoothing", "sigma": 0.01, "samples": 64}
    assert gaussviz.certify(halves, pixels((1, 0)), **options).radius.item() == pytest.approx(expected)
    assert gaussviz.certify(halves, pixels((1, 0)), "linf", **options).radius.item() == pytest.approx(expected / 2**0.5)


def test_it_works_where_no_other_proof_does_and_changes_nothing():
    network = nn.Sequential(nn.Flatten(), nn.Linear(2, 2), nn.BatchNorm1d(2), nn.SiLU(), nn.Linear(2, 2))
    network[-1].bias.data = torch.tensor([0.0, 9.0])
    before, state = {name: value.clone() for name, value in network.state_dict().items()}, torch.get_rng_state()
    assert not gaussviz.certify(network, pixels((0.2, 0.2)), method="best").proven
    proof = gaussviz.certify(network, pixels((0.2, 0.2)), method="smoothing")
    assert (proof.label.item(), proof.radius.item() > 0) == (1, True)
    assert all(layer.training for layer in network.modules())
    assert all(torch.equal(value, before[name]) for name, value in network.state_dict().items())
    assert torch.equal(torch.get_rng_state(), state)


def with_validation_images(model, key, gap):
    """Images of either class that lie `gap` from the border."""
    images = Split.of(
        (255 * pixels((0.5 - gap, 0.5), (0.5 + gap, 0.5))).round().byte().repeat(100, 1, 1, 1), torch.arange(200) % 2
    )
    save_samples(TrainingData(Description(key, model.classes, (1, 1, 2), "strokes"), images, images, images))
    model.card = model.card.model_copy(update={"data": key})
    return model


@pytest.mark.parametrize(("gap", "sigma"), [(0.03, 0.03), (0.12, 0.12), (0.5, 0.5)])
def test_the_default_noise_is_the_most_that_validation_images_bear(halves, models_folder, gap, sigma):
    """A majority of 7 votes errs on 2% of images at σ = gap, and on 13% at twice that."""
    model = with_validation_images(halves, f"gap-{gap}", gap)
    level = noise_level(model)
    assert (level.sigma, level.images, level.clean) == (sigma, 200, 200)
    assert gaussviz.certify(model, pixels((0.1, 0.5)), method="smoothing").sigma == sigma


def test_the_caveat_gives_the_probability_and_the_cost(halves, models_folder):
    model = with_validation_images(halves, "near", 0.05)
    level = noise_level(model, 0.5)
    assert level.smoothed / 200 == pytest.approx(0.587, abs=0.1)  # a majority of 7 votes, each right with Φ(0.1)
    caveat = certifier("smoothing", sigma=0.5).caveat(Prover(model))
    assert all(
        part in caveat for part in ("99.9%", "smoothed classifier", "σ = 0.5", f"100.0% to {level.smoothed / 200:.1%}")
    )
    model.card = model.card.model_copy(update={"data": "elsewhere"})
    assert "cost in accuracy is unknown" in certifier("smoothing").caveat(Prover(model))
