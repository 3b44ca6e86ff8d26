"""The default attack keeps what it has reached."""

import math

import pytest
import torch

import gaussviz
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.trace import AttackConfig, trace_attack
from tests.helpers.standins import pixels, two_pixels


def test_an_island_smaller_than_a_step_is_not_left_again():
    """Steps of 0.05 from 0.1 reach the island, which spans 0.49 to 0.53, at 0.5, and the next would go on to 0.55."""
    model = two_pixels([[1, 5], [5.1, 5]], [math.log(2), math.log(2) / 0.04])
    start, label = pixels((0.1, 0.5)), torch.tensor([0])
    for step_size, ends in ((None, {Outcome.FOOLED}), (0.05, {Outcome.FOOLED, Outcome.REJECTED})):
        steps = list(gaussviz.attack(model, start, label, eps=0.6, steps=30, step_size=step_size))
        assert {int(outcomes(model, step.log_confidences, label)) for step in steps[7:]} == ends


@pytest.mark.parametrize(("name", "eps"), [("mnist-certified-linf", 0.5), ("mnist-gauss-2d", 0.2), ("mnist-duq", 0.2)])
def test_the_fooled_count_never_falls_and_an_odd_number_of_steps_changes_little(name, eps, digits):
    model, (images, labels), ends = gaussviz.load(name), digits.take(slice(20)), []
    for steps in (39, 40):
        trace = trace_attack(model, images, labels, AttackConfig("pgd-linf", eps, steps, "pull"))
        fooled = (trace.outcomes == Outcome.FOOLED).int()
        assert (fooled.diff(dim=0) >= 0).all()
        assert torch.equal(trace.summary(), trace.outcomes[-1])
        ends.append(int(fooled[-1].sum()))
    assert abs(ends[0] - ends[1]) <= 1 < min(ends)


def test_a_summary_counts_an_image_that_crossed_a_wrong_island_on_its_way_to_sea():
    model = two_pixels([[1, 5], [5, 5]], [math.log(2), 4 * math.log(2)])
    trace = trace_attack(model, pixels((0.12, 0.5)), torch.tensor([0]), AttackConfig("pgd-linf", 0.8, 40, "push"))
    assert (trace.outcomes[-1, 0], trace.summary()[0]) == (Outcome.REJECTED, Outcome.FOOLED)
    assert 0.45 <= trace.first_images[trace.decisive_frame(), 0, 0, 0] <= 0.55


def test_python_pulls_by_default_as_the_app_does(gauss, digits):
    default, pull = (
        list(gaussviz.attack(gauss, *digits.take(slice(3)), eps=0.2, steps=5, **settings))[-1].images
        for settings in ({}, {"objective": "pull"})
    )
    assert torch.equal(default, pull)
