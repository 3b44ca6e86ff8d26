import copy
import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gaussviz
from gaussviz.attacks.base import parse_eps
from gaussviz.attacks.geometry import BALLS, round_to_8_bits
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.registry import ATTACKS
from gaussviz.paper.protocol import paper_attack
from tests.helpers.standins import pixels, two_pixels, untrained


def last(*args, **settings):
    *_, step = gaussviz.attack(*args, **settings)
    return step


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-softmax"])
@pytest.mark.parametrize("method", ["fgsm", "pgd-linf", "pgd-l2"])
def test_from_the_same_start_it_agrees_with_advertorch(name, method, digits):
    # In float64, so that no gradient's sign is down to rounding. advertorch leaves a gradient shorter than 1e-6
    # unnormalised, so these are the images whose loss is largest.
    model = gaussviz.load(name).double()
    images, labels = digits.take(model(digits.images[:1000]).amax(dim=1).argsort()[:16])
    theirs = paper_attack(model, images.double(), labels, method, seed=None)
    ours = last(model, images.double(), labels, method, 0.1, 40, objective="push", step_size=0.01).images
    assert (theirs - images).abs().max() > 0.01
    assert torch.allclose(ours, theirs, atol=1e-6)


@given(
    st.sampled_from(["fgsm", "pgd-linf", "pgd-l2"]),
    st.sampled_from(["softmax", "gauss", "duq"]),
    st.floats(0, 1),
    st.sampled_from([{}, {"objective": "push"}, {"target": 2}, {"seed": 3}, {"step_size": 5.0}]),
)
def test_no_step_leaves_the_budget_or_the_pixel_range(method, head, eps, settings):
    images = torch.rand(4, 1, 12, 12, generator=torch.Generator().manual_seed(0)).mul(2).sub(0.5).clamp(0, 1)
    steps = list(gaussviz.attack(untrained(head), images, torch.tensor([0, 1, 2, 0]), method, eps, 5, **settings))
    assert [step.number for step in steps] == ([1] if method == "fgsm" else [1, 2, 3, 4, 5])
    for step in steps:
        order = 2 if method == "pgd-l2" else math.inf
        assert (step.images - images).flatten(1).norm(order, dim=1).max() <= eps + 1e-6
        assert 0 <= step.images.min() <= step.images.max() <= 1


@pytest.mark.parametrize("method", [name for name, attack in ATTACKS.items() if attack.ball])
def test_no_budget_returns_the_input(gauss, digits, method):
    images, labels = digits.take(slice(4))
    assert torch.equal(last(gauss, images, labels, method, 0, 5, seed=1).images, images)


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-softmax", "mnist-duq"])
def test_a_targeted_attack_arrives(name, digits):
    model = gaussviz.load(name)
    step = last(model, *digits.take(slice(20)), "pgd-linf", 0.35, target=8)
    arrived = (step.log_confidences.argmax(dim=1) == 8) & ~model.is_outlier(step.log_confidences)
    assert arrived.sum() >= 18
    assert torch.allclose(step.log_confidences, model(step.images), atol=1e-3)


def test_carlini_wagner_changes_the_class(digits):
    model, (images, labels) = gaussviz.load("mnist-softmax"), digits.take(slice(4))
    assert (last(model, images, labels, "cw").log_confidences.argmax(dim=1) != labels).all()


def test_attacks_leave_the_model_the_images_and_the_random_state_alone(gauss, digits):
    model, (images, labels) = copy.deepcopy(gauss).requires_grad_(True), digits.take(torch.arange(3))
    model.head.gamma.grad = torch.ones(10)
    random_state = torch.get_rng_state()
    for method in ATTACKS:
        last(model, images, labels, method, 0.1, 3, seed=1)
    paper_attack(model, images, labels, "pgd-linf")
    gaussviz.worst_case(model, images, labels)
    assert model.weights_hash() == gauss.weights_hash()
    assert [name for name, value in model.named_parameters() if value.grad is not None] == ["head.gamma"]
    assert torch.equal(model.head.gamma.grad, torch.ones(10))
    assert all(value.requires_grad for value in model.parameters())
    assert torch.equal(images, digits.images[:3])
    assert torch.equal(torch.get_rng_state(), random_state)


def test_eight_threads_get_what_each_would_alone(gauss, digits):
    def run(index):
        return last(gauss, *digits.take(slice(index, index + 1)), "pgd-linf", 0.2, seed=index).images

    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(run, range(8)))
    assert all(torch.equal(result, run(index)) for index, result in enumerate(together))


@pytest.mark.parametrize("context", [torch.no_grad, torch.inference_mode])
def test_it_works_where_gradients_are_switched_off(gauss, digits, context):
    expected = last(gauss, *digits.take(slice(2)), "pgd-l2", 1, 3).images
    with context():
        assert torch.equal(last(gauss, *digits.take(slice(2)), "pgd-l2", 1, 3).images, expected)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"eps": 8}, "8/255"),
        ({"eps": -0.1}, "0 or more"),
        ({"eps": math.nan}, "finite"),
        ({"eps": None}, "needs a budget"),
        ({"eps": 29, "method": "pgd-l2"}, "28 at most"),
        ({"steps": 0}, "steps"),
        ({"steps": math.nan}, "steps"),
        ({"step_size": math.nan}, "step size"),
        ({"target": 10}, "0 to 9"),
        ({"target": 3, "objective": "push"}, "takes no target"),
        ({"method": "pgd"}, "pgd-linf"),
        ({"labels": torch.tensor([1, 2, 3])}, "one for each"),
    ],
)
def test_a_mistaken_setting_is_refused_before_the_first_step(gauss, digits, settings, cause):
    with pytest.raises(gaussviz.InputError, match=cause):
        gaussviz.attack(gauss, digits.images[:2], **{"labels": digits.labels[:2], "eps": 0.1} | settings)


def test_a_budget_may_be_a_fraction():
    assert parse_eps("8/255") == 8 / 255
    with pytest.raises(gaussviz.InputError, match="'1/0'"):
        parse_eps("1/0")


def test_outcomes_by_hand():
    model, labels = two_pixels([[1, 1], [7, 1]], [1, 1]), torch.tensor([0, 0, 0, 1, -1, -1])
    clean = model(pixels(*[(0.1, 0.1)] * 4, (0.1, 0.9), (0.1, 0.9)))
    after = model(pixels((0.1, 0.1), (0.6, 0.9), (0.7, 0.1), (0.7, 0.1), (0.1, 0.8), (0.1, 0.1)))
    names = [Outcome(end).name for end in outcomes(model, after, labels, clean).tolist()]
    assert names == ["HELD", "REJECTED", "FOOLED", "WRONG", "REJECTED", "FOOLED"]


@given(st.sampled_from(list(BALLS)), st.floats(0, 1), st.integers(0, 10**6))
def test_rounding_to_8_bits_stays_within_the_budget(norm, eps, seed):
    ball, rng = BALLS[norm], torch.Generator().manual_seed(seed)
    originals = torch.randint(256, (8, 1, 12, 12), generator=rng) / 255
    attacked = (originals + eps * ball.steepest(torch.randn(originals.shape, generator=rng))).clamp(0, 1)
    saved = round_to_8_bits(attacked, originals, ball, eps)
    assert torch.equal(saved, (saved * 255).round().byte() / 255)
    assert ball.size(saved - originals).max() <= eps + 1e-6
    assert (saved - attacked).abs().max() <= 1.001 / 255


@pytest.mark.parametrize("method", ["pgd-l2", "fgsm", "cw"])
def test_an_empty_batch_is_attacked_like_any_other(method, gauss, digits):
    *_, last = gaussviz.attack(gauss, *digits.take(slice(0)), method, 0.1, 2)
    assert last.log_confidences.shape == (0, 10)
