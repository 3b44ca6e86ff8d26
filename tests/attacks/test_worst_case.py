import math

import pytest
import torch

import gaussviz
from benchmarks.worst_case import apgd
from gaussviz.attacks.bracket import smallest_attack
from gaussviz.attacks.geometry import BALLS
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.worst_case import worst_cases
from tests.helpers.standins import pixels, two_pixels

ISLANDS = [[2, 2], [8, 2], [5, 8]], [math.log(3), math.log(3) / 4, math.log(3)]  # radii 1, 2 and 1


def ends(model, images, labels):
    return outcomes(model, model(images), labels)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.05), ("linf", 0.2), ("linf", 0.4), ("l2", 0.1), ("l2", 0.4)])
def test_it_finds_the_harm_that_brute_force_finds(norm, eps):
    model, ball = two_pixels(*ISLANDS), BALLS[norm]
    images = torch.rand(60, 1, 1, 2, generator=torch.Generator().manual_seed(0))
    labels = model(images).argmax(dim=1)
    grid = torch.cartesian_prod(*[torch.linspace(-eps, eps, 61)] * 2).view(-1, 1, 1, 2)
    grid = 0.99 * grid[ball.size(grid) <= eps]
    brute = torch.stack([ends(model, (x + grid).clamp(0, 1), y).max() for x, y in zip(images, labels, strict=True)])
    found = gaussviz.worst_case(model, images, labels, norm, eps)
    assert ball.size(found - images).max() <= eps + 1e-6
    assert (ends(model, found, labels) >= brute).all()


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-softmax"])
def test_it_fools_at_least_as_many_as_either_objective(name, digits):
    model, (images, labels) = gaussviz.load(name), digits.take(slice(100))
    worst = (ends(model, gaussviz.worst_case(model, images, labels, "linf", 0.1), labels) == Outcome.FOOLED).sum()
    for objective in ("push", "pull"):
        *_, step = gaussviz.attack(model, images, labels, "pgd-linf", 0.1, objective=objective)
        assert worst >= (ends(model, step.images, labels) == Outcome.FOOLED).sum() > 0


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-gauss-2d"])
def test_it_fools_at_least_as_many_as_autoattack_does(name, digits):
    gauss, (images, labels) = gaussviz.load(name), digits.take(digits.labels == 0)
    images, labels = images[:30], labels[:30]
    theirs, ours = (
        ends(gauss, attack(gauss, images, labels), labels) == Outcome.FOOLED for attack in (apgd, gaussviz.worst_case)
    )
    assert ours.sum() >= theirs.sum() > 0


def test_at_d_2_the_default_is_thorough_which_loses_nothing_and_fools_more(digits):
    model, (images, labels) = gaussviz.load("mnist-gauss-2d"), digits.take(slice(150))
    quick, thorough = (gaussviz.worst_case(model, images, labels, thorough=flag) for flag in (False, None))
    assert (thorough - images).abs().max() <= 0.1 + 1e-6
    before, after = (ends(model, found, labels) == Outcome.FOOLED for found in (quick, thorough))
    assert after[before].all()
    assert after.sum() > before.sum()


def test_harm_never_falls_as_the_budget_grows(gauss, digits):
    images, labels = digits.take(slice(40))
    harm = torch.stack(
        [ends(gauss, found, labels) for found in worst_cases(gauss, images, labels, "linf", [0, 0.08, 0.09, 0.2])]
    )
    assert (harm.diff(dim=0) >= 0).all()
    assert harm[-1].sum() > harm[0].sum()


def test_an_image_that_is_proven_safe_is_not_worked_on():
    model, safe = two_pixels(*ISLANDS), pixels((0.21, 0.2))
    assert torch.equal(gaussviz.worst_case(model, safe, torch.tensor([0]), "l2", 0.05), safe)


def test_the_smallest_attack_by_hand():
    """The border is 3 away from the first image, and the shore 2 away from the second, with L = 10."""
    model = two_pixels([[1, 1], [7, 1]], [math.log(2)] * 2)
    found = smallest_attack(model, pixels((0.1, 0.1), (0.1, 0.4)), torch.tensor([0, -1]))
    assert found.size.tolist() == pytest.approx([0.3, 0.2], rel=0.005)
    assert ends(model, found.images, torch.tensor([0, -1])).tolist() == [Outcome.REJECTED, Outcome.FOOLED]
