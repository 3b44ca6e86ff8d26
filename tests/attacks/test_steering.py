"""An attack may take its direction from a faster copy of the network, and never its verdicts."""

import os

import pytest
import timm
import torch
from torch import nn

import gaussviz
from gaussviz.attacks import steering
from gaussviz.attacks.geometry import LINF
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


@pytest.mark.parametrize(("shape", "bias"), [((3, 64, 48, 48), True), ((5, 128, 25, 30), False)])
def test_without_bfloat16_winograd_gives_torchs_values_and_gradient(shape, bias, monkeypatch):
    monkeypatch.setattr(steering, "has_bfloat16", lambda _: False)
    network = nn.Sequential(nn.Conv2d(shape[1], 70, 3, padding=1, bias=bias), nn.Tanh())
    inputs = randn(*shape).float().requires_grad_()
    expected, copy = network(inputs), steering._fast_copy(network, inputs.detach()[:1], False)
    monkeypatch.delattr("torch.nn.functional.conv2d")
    found, mixture = copy(inputs), randn(*expected.shape, seed=1).float()
    assert torch.allclose(found, expected, atol=1e-4)
    assert torch.allclose(*(torch.autograd.grad(each, inputs, mixture)[0] for each in (found, expected)), atol=1e-4)
