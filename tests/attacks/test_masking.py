"""Networks that hide their gradient. Each is built on a linear one, so that its true worst case can be written down."""

import io

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import gaussviz
from gaussviz.attacks import worst_case
from gaussviz.attacks.bracket import smallest_attack
from gaussviz.attacks.geometry import BALLS, LINF
from gaussviz.attacks.masking import find_masking
from gaussviz.attacks.objectives import margin
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.attacks.square import square_search
from gaussviz.attacks.worst_case import UntrustedSearchError
from gaussviz.listener import SILENT
from gaussviz.models.module_wrapper import as_classifier
from tests.hardening import stripes

# An image is grey, plus so many grey levels of a pattern of ±1. Its class is the sign of its product with the pattern,
# so it can be fooled exactly when the budget is larger than its own number of levels.
SIDE, LEVEL = 16, 1 / 255
BLOCKS = torch.tensor([[1.0, -1, 1, -1], [-1, -1, 1, 1], [1, 1, -1, -1], [-1, 1, -1, 1]])
PATTERN = BLOCKS.repeat_interleave(4, 0).repeat_interleave(4, 1)
LEVELS = torch.tensor([4, -4, 6, -6, 7, -7, 20, -20, 30, -30])
IMAGES, LABELS = (128 + LEVELS.view(-1, 1, 1, 1) * PATTERN) * LEVEL, (LEVELS > 0).long()
EPS, WEAK = 12 * LEVEL, LEVELS.abs() < 12
MIDDLE = 128.5 * LEVEL


def same(values):
    return values


class Network(nn.Module):
    def __init__(self, before=same, after=same):
        super().__init__()
        self.before, self.after, self.linear = before, after, nn.Linear(SIDE**2, 2, bias=False)
        self.linear.weight.data = torch.stack([-PATTERN.flatten(), PATTERN.flatten()]) / 8

    def forward(self, images):
        return self.after(self.linear(self.before(images).flatten(1)))


def jpeg(images):
    def saved(pixels):
        Image.fromarray((255 * pixels).round().astype(np.uint8)).save(file := io.BytesIO(), "JPEG", quality=90)
        return np.asarray(Image.open(file))

    return torch.from_numpy(np.stack([saved(image[0]) for image in images.numpy()]))[:, None] / 255


def without_torch(logits):
    return torch.from_numpy(logits.detach().numpy().copy())


HIDDEN = {
    "rounding": Network(lambda x: (255 * x).round() / 255),
    "rounding in place": Network(lambda x: x.mul(255).add_(0.5).floor_().div(255)),
    "bytes": Network(lambda x: ((255 * x + 0.5).to(torch.uint8) // 2 * 2) / 255),
    "threshold": Network(lambda x: (x > MIDDLE).float()),
    "inverted threshold": Network(lambda x: torch.where(x < MIDDLE, 1.0, 0.0), torch.neg),
    "signs of the logits": Network(after=torch.sign),
    "jpeg": Network(jpeg),
    "saturated input": Network(lambda x: torch.sigmoid(1e5 * (x - MIDDLE))),
    "saturated logits": Network(after=lambda z: torch.tanh(1e3 * z)),
    "clipped logits": Network(after=lambda z: (1e3 * z).clamp(-1, 1)),
    "saturated softmax": Network(after=lambda z: (1e3 * z).softmax(dim=1)),
    "ripples": Network(lambda x: x + 1e-3 * torch.sin(1e6 * x + torch.arange(SIDE**2).view(SIDE, SIDE))),
    "not a number": Network(lambda x: x + (x - x).sqrt()),
}


def fooled(network, images):
    with torch.no_grad():
        return network(images).argmax(dim=1) != LABELS


@pytest.mark.parametrize("kind", HIDDEN)
def test_the_worst_case_is_the_true_one(kind):
    assert not fooled(HIDDEN[kind], IMAGES).any()
    found = gaussviz.worst_case(HIDDEN[kind], IMAGES, LABELS, "linf", EPS)
    assert (found - IMAGES).abs().max() <= EPS + 1e-6
    assert torch.equal(fooled(HIDDEN[kind], found), WEAK)


@pytest.mark.parametrize("kind", ["rounding", "jpeg", "saturated softmax"])
def test_so_it_is_in_l2(kind):
    found = gaussviz.worst_case(HIDDEN[kind], IMAGES, LABELS, "l2", EPS * SIDE)
    assert torch.equal(fooled(HIDDEN[kind], found), WEAK)


def test_in_l2_the_budget_goes_to_the_pixels_that_are_nearest_to_their_threshold():
    """129 of the 256 pixels have to cross. So many are 10.5 levels from it, and the others are 100.5 away."""
    near = torch.arange(SIDE**2).view(SIDE, SIDE) <= 128
    image = (MIDDLE + torch.where(near, 10.5, 100.5) * LEVEL * PATTERN)[None, None]
    needed = 10.5 * LEVEL * 129**0.5
    for eps, answer in ((0.99 * needed, 1), (1.02 * needed, 0)):
        found = gaussviz.worst_case(HIDDEN["threshold"], image, torch.tensor([1]), "l2", eps)
        assert (found - image).norm() <= eps + 1e-6
        assert HIDDEN["threshold"](found).diff().gt(-1e-3) == answer
    smallest = smallest_attack(as_classifier(HIDDEN["threshold"], image), image, torch.tensor([1]))
    assert float(smallest.size) == pytest.approx(needed, rel=0.02)


@pytest.mark.parametrize("kind", HIDDEN)
def test_the_smallest_attack_and_a_live_one_see_through_it_too(kind):
    found = smallest_attack(as_classifier(HIDDEN[kind], IMAGES), IMAGES, LABELS, ball=LINF)
    assert fooled(HIDDEN[kind], found.images).all()
    assert (found.size / LEVEL).tolist() == pytest.approx(LEVELS.abs().tolist(), abs=2)
    *_, step = gaussviz.attack(HIDDEN[kind], IMAGES, LABELS, eps=EPS)
    assert torch.equal(fooled(HIDDEN[kind], step.images), WEAK)


@pytest.mark.parametrize(
    "before",
    [lambda x: x + 3 * (x - 0.5) * torch.randn_like(x), lambda x: 0.5 + F.dropout(x - 0.5, 0.9, training=True)],
)
def test_a_random_network_is_fooled_on_nearly_every_draw(before):
    network = Network(before)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        found = gaussviz.worst_case(network, IMAGES, LABELS, "linf", EPS)
        rates = torch.stack([fooled(network, found) for _ in range(100)]).float().mean(dim=0)
    assert rates[WEAK].min() > 0.95
    assert rates[~WEAK].max() < 0.05


def test_an_image_on_a_plateau_is_noticed_among_others():
    network = Network(after=lambda z: F.threshold(-F.threshold(-z, -3.0, -3.0), -3.0, -3.0))
    images, labels = IMAGES[[0, 8, 1, 9, 2, 8, 3, 9]], LABELS[[0, 8, 1, 9, 2, 8, 3, 9]]  # those at 30 levels lie on it
    assert find_masking(as_classifier(network, images), images) is None
    found = gaussviz.worst_case(network, images, labels, "linf", 60 * LEVEL)
    assert (network(found).argmax(dim=1) != labels).all()


@pytest.mark.parametrize("norm", list(BALLS))
def test_the_search_without_gradients_finds_the_true_worst_case(norm):
    model, eps = as_classifier(Network(), IMAGES), EPS * (SIDE if norm == "l2" else 1)
    found = square_search(model, IMAGES, margin(model.head, LABELS), BALLS[norm], eps, IMAGES, 1000)
    assert BALLS[norm].size(found - IMAGES).max() <= eps + 1e-5
    assert torch.equal(fooled(model, found), WEAK)


def test_with_no_gradient_at_all_a_figure_is_given_only_if_every_image_is_fooled():
    network = Network(after=without_torch)
    assert fooled(network, gaussviz.worst_case(network, IMAGES, LABELS, "linf", 50 * LEVEL)).all()
    with pytest.raises(UntrustedSearchError, match="even an unlimited attack fails"):
        gaussviz.worst_case(network, IMAGES, LABELS, "linf", EPS)
    assert smallest_attack(as_classifier(network, IMAGES), IMAGES, LABELS).size.isinf().all()


def test_a_network_that_gives_only_its_class_gets_no_figure():
    with pytest.raises(UntrustedSearchError, match="hides its gradient"):
        gaussviz.worst_case(Network(after=lambda z: F.one_hot(z.argmax(dim=1), 2).float()), IMAGES, LABELS, eps=EPS)


def test_a_gradient_that_misleads_gets_no_figure():
    class Partial(Network):
        def forward(self, images):
            """Its gradient sees only the top five eighths of the image, and is a thousand times too small."""
            seen = F.linear(images.flatten(1)[:, :160], self.linear.weight[:, :160]) / 1000
            return without_torch(super().forward(images)) + (seen - seen.detach())

    levels = torch.tensor([9, -9, 9, -9, 30, -30])
    images = (128 + levels.view(-1, 1, 1, 1) * PATTERN) * LEVEL
    with pytest.raises(UntrustedSearchError, match="fooled 4 images that it had missed"):
        gaussviz.worst_case(Partial(), images, (levels > 0).long(), "linf", EPS)


def test_an_adopted_network_that_rounds_holds_no_more_than_it_does_without():
    rng = torch.Generator().manual_seed(0)
    labels = torch.arange(200) % 2
    images = 128 + (12 * labels - 6).view(-1, 1, 1, 1) * PATTERN + 9 * torch.randn(200, 1, SIDE, SIDE, generator=rng)
    data = images.round() * LEVEL, labels
    model = gaussviz.adopt(HIDDEN["rounding"], data, listener=SILENT)
    found = gaussviz.worst_case(model, data[0][:20], labels[:20], "linf", EPS)
    assert (model(data[0][:20]).argmax(dim=1) == labels[:20]).all()
    honest = gaussviz.adopt(Network(), data, listener=SILENT)
    theirs = gaussviz.worst_case(honest, data[0][:20], labels[:20], "linf", EPS)
    ours, true = (
        outcomes(net, net(each), labels[:20]) == Outcome.FOOLED for net, each in ((model, found), (honest, theirs))
    )
    assert ours.sum() >= true.sum() > 15


@pytest.mark.parametrize("name", ["mnist-softmax", "mnist-at", "mnist-gauss", "mnist-certified"])
def test_an_honest_network_gets_the_same_result_for_little_more_work(name, digits, monkeypatch):
    network, (images, labels) = nn.Sequential(gaussviz.load(name)), digits.take(slice(20))
    passed = []
    network.register_forward_hook(lambda _, given, __: passed.append(len(given[0])))
    checked, work = gaussviz.worst_case(network, images, labels, "linf", 0.05), sum(passed)
    monkeypatch.setattr(worst_case, "may_mask", lambda _: False)
    monkeypatch.setattr(worst_case, "find_masking", lambda *_: None)
    assert torch.equal(checked, gaussviz.worst_case(network, images, labels, "linf", 0.05))
    assert work < 1.1 * (sum(passed) - work)


def test_a_hardened_network_is_attacked_through_its_rounding():
    network, data = stripes.network(), stripes.striped(60)
    network[0].register_forward_hook(lambda _, __, means: (255 * means).round() / 255)
    hard = gaussviz.harden(
        gaussviz.adopt(network, data, groups="none", listener=SILENT), data, radius=0.25, listener=SILENT
    )
    images, labels = data[0][:2], data[1][:2]
    found = gaussviz.worst_case(hard, images, labels, "linf", 0.7)
    assert (outcomes(hard, hard(found), labels) == Outcome.FOOLED).all()
    hard.voter.network[0]._forward_hooks.clear()
    assert find_masking(hard, images) is None
