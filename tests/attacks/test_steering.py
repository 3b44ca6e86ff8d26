"""An attack may take its direction from a faster copy of the network, and never its verdicts."""

import os

import pytest
import timm
import torch
from torch import nn

import gaussviz
from gaussviz.attacks import int8, search, steering
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.data.sets import evaluation_split
from gaussviz.device import has_bfloat16
from gaussviz.models.module_wrapper import as_classifier
from tests.helpers.standins import randn

IMAGES = torch.rand(8, 3, 16, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(autouse=True)
def _small_networks_count(monkeypatch):
    monkeypatch.setattr(steering, "_FEWEST_WEIGHTS", 0)
    steering._fast_copy.cache_clear()


def settled(network):
    """With batch statistics that are not the identity."""
    with torch.no_grad():
        for _ in range(20):
            network.train()(IMAGES)
    return network.eval()


class Reused(nn.Module):
    """The convolution's output also goes round the batch normalisation, so the two cannot be folded."""

    def __init__(self):
        super().__init__()
        self.conv, self.norm, self.out = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.Linear(784, 3)

    def forward(self, images):
        values = self.conv(images)
        return self.out((self.norm(values) - 3 * values).relu().view(len(images), -1))


@pytest.mark.parametrize("name", ["test_resnet", "test_efficientnet"])
def test_folding_changes_no_answer_and_follows_the_weights(name):
    network = settled(timm.create_model(name, num_classes=3))
    for _ in range(2):
        copy = steering.steering_copy(as_classifier(network, IMAGES), IMAGES, LINF, 0.001, 40)
        assert not any(isinstance(layer, nn.BatchNorm2d) for layer in copy.modules())
        assert torch.allclose(copy.embed(IMAGES), network(IMAGES), atol=1e-4)
        network.get_classifier().weight.data *= -2


def test_a_copy_that_disagrees_is_not_used(monkeypatch):
    class Backwards(nn.Identity):
        def forward(self, values):
            return 2 * values.detach() - values if values.dtype == torch.bfloat16 else values

    monkeypatch.setattr(steering, "has_bfloat16", lambda _: True)
    model = as_classifier(settled(Reused()), IMAGES)
    assert steering.steering_copy(model, IMAGES, LINF, 0.1, 40) is model
    for first, dtype in ((nn.Identity(), torch.bfloat16), (Backwards(), torch.float32)):
        model = as_classifier(nn.Sequential(first, nn.Flatten(), nn.Linear(768, 3)), IMAGES)
        assert steering.steering_copy(model, IMAGES, LINF, 0.1, 40).backbone[0].dtype == dtype


def test_every_verdict_is_the_networks_own_and_as_many_are_fooled(data_folder, monkeypatch):
    model, (images, labels) = gaussviz.load("cifar10-softmax"), evaluation_split("cifar10").take(slice(12))
    *_, fast = gaussviz.attack(model, images, labels, eps=2 / 255, steps=6, objective="push")
    assert steering._fast_copy.cache.currsize == 1
    assert torch.allclose(fast.log_confidences, model(fast.images), atol=1e-5)
    monkeypatch.setattr(steering, "FEWEST_GRADIENTS", 10**9)
    *_, plain = gaussviz.attack(model, images, labels, eps=2 / 255, steps=6, objective="push")
    losses = [nn.functional.nll_loss(step.log_confidences, labels) for step in (fast, plain)]
    assert losses[0] > 0.97 * losses[1]


@pytest.mark.parametrize(
    ("name", "lower", "higher"),
    [("ONEDNN_MAX_CPU_ISA", "AVX2", "AVX512_CORE_BF16"), ("ATEN_CPU_CAPABILITY", "avx2", "avx512")],
)
def test_a_cpu_that_is_held_to_avx2_has_no_bfloat16(name, lower, higher, monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"avx512_bf16": True}, raising=False)
    for setting, expected in ((lower, False), (higher, True)):
        monkeypatch.setattr(os, "environ", {name: setting})
        assert has_bfloat16(torch.device("cpu")) is expected


@pytest.mark.skipif(not int8.has_int8(), reason="needs an x86 CPU")
@pytest.mark.parametrize("coarse", [True, False])
@pytest.mark.parametrize(("taps", "stride"), [(1, 1), (3, 1), (5, 1), (3, 2), (5, 2), (7, 2)])
def test_8_bit_convolutions_give_nearly_torchs_values_and_gradient_for_each_image(taps, stride, coarse, monkeypatch):
    monkeypatch.setattr(steering, "has_bfloat16", lambda _: False)
    network = nn.Sequential(nn.Conv2d(80, 70, taps, stride, taps // 2, bias=taps == 3))
    sizes = torch.tensor([1, 1e-9, 1e3]).view(-1, 1, 1, 1)
    inputs = (sizes * randn(3, 80, 9, 12).float().clamp(min=-0.2)).requires_grad_()
    expected, copy = network(inputs), steering._fast_copy(network, inputs.detach()[:1], coarse)
    found, mixture = copy(inputs), sizes * randn(*expected.shape, seed=1).float()

    def errors(first, second):
        return (first - second).flatten(1).norm(dim=1) / second.flatten(1).norm(dim=1)

    assert errors(found, expected).max() < (0.02 if coarse else 1e-5)
    gradients = errors(*(torch.autograd.grad(each, inputs, mixture)[0] for each in (found, expected)))
    assert ((gradients > 1e-3) & (gradients < 0.03)).all()


def test_a_softened_copy_has_the_same_values_and_a_gradient_through_a_unit_that_is_nearly_on():
    dense = nn.Linear(768, 3)
    with torch.no_grad():
        dense.weight.copy_(torch.eye(3, 768))
        dense.bias.copy_(torch.tensor([-0.1, -4.0, 1.9]))  # typically 2, so the softness is 0.4
    model, black = as_classifier(nn.Sequential(nn.Flatten(), dense, nn.ReLU()), IMAGES), torch.zeros(1, 3, 16, 16)
    features = steering.softened(model).embed(black.requires_grad_())
    assert torch.equal(features, model.embed(black))
    gradient = torch.autograd.grad(features.sum(), black)[0].flatten()[:3]
    assert gradient.tolist() == pytest.approx([0.4378, 0, 0.9914], abs=1e-4)


def test_the_search_gets_past_the_dead_units_that_strand_the_true_gradient(data_folder, monkeypatch):
    model, (images, labels) = gaussviz.load("mnist-gauss-2d"), evaluation_split("mnist").take(slice(100))

    def fooled():
        found = gaussviz.worst_case(model, images, labels, thorough=False)
        return int((outcomes(model, model(found), labels, model(images)) == Outcome.FOOLED).sum())

    with_soft = fooled()
    monkeypatch.setattr(search, "softened", lambda steering: steering)
    assert with_soft >= fooled() + 5
