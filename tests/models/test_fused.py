import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gaussviz
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.steering import steering_copy
from gaussviz.models.fused_lenet import FusedLeNet
from gaussviz.models.heads import head_loss
from tests.helpers.standins import randn, untrained


def through_fused(model):
    return lambda images: FusedLeNet(model.backbone)(model.normalise(images))


def gradient(embed, images, direction):
    probe = images.clone().requires_grad_()
    features = embed(probe)
    return features, torch.autograd.grad(features, probe, direction)[0]


@given(st.integers(0, 10**6), st.sampled_from([(1, 28, 28), (3, 12, 16), (3, 20, 12)]), st.integers(2, 5))
def test_the_fused_lenet_gives_torchs_features_and_gradient(seed, shape, dim):
    model = untrained(shape=shape, dim=dim, seed=seed).double()
    images, direction = randn(67, *shape, seed=seed).sigmoid(), randn(67, dim, seed=seed)
    ours, torchs = (gradient(embed, images, direction) for embed in (through_fused(model), model.embed))
    assert all(torch.allclose(*pair, atol=1e-12) for pair in zip(ours, torchs, strict=True))


def test_ties_on_a_black_ground_go_where_torch_sends_them(gauss, digits):
    model, images = gauss.exact(), digits.images[:40].double()
    ours, torchs = (gradient(embed, images, randn(40, 10))[1] for embed in (through_fused(model), model.embed))
    assert ours.sum(dim=(1, 2, 3)) == pytest.approx(torchs.sum(dim=(1, 2, 3)))
    assert (ours - torchs).norm() < 0.05 * torchs.norm()


def test_a_hook_is_honoured(digits):
    model = untrained(shape=(1, 28, 28))
    model.backbone.conv1.register_forward_hook(lambda _, __, output: 3 * output)
    assert steering_copy(model, digits.images[:200], LINF, 0.1, 40) is model


def test_sides_that_do_not_halve_twice_are_left_to_torch():
    model = untrained(shape=(1, 14, 14))
    assert steering_copy(model, torch.rand(200, 1, 14, 14), LINF, 0.1, 40) is model


@pytest.mark.parametrize("unpadded", [False, True])
def test_an_attack_on_a_lenet_really_goes_through_it(unpadded, digits, monkeypatch):
    model, batch = untrained(classes=10, shape=(1, 28, 28), unpadded=unpadded), digits.take(slice(100))
    monkeypatch.delattr("torch.nn.functional.conv2d")
    *_, step = gaussviz.attack(model, *batch, eps=0.1, steps=3)
    monkeypatch.undo()
    assert torch.equal(step.log_confidences, model(step.images))
    assert (
        head_loss(model.head, step.features, batch.labels).mean()
        > head_loss(model.head, model.embed(batch.images), batch.labels).mean()
    )


@given(st.integers(0, 10**6), st.booleans())
def test_the_weights_get_torchs_gradient_also_from_a_gradient_penalty(seed, unpadded):
    model = untrained(shape=(1, 20, 20), seed=seed, unpadded=unpadded).double().requires_grad_()

    def weight_gradients(embed):
        images = randn(40, 1, 20, 20, seed=seed).sigmoid().requires_grad_()
        loss = embed(images).square().sum()
        (slope,) = torch.autograd.grad(loss, images, create_graph=True)
        return torch.autograd.grad(loss + 100 * slope.square().sum(), list(model.backbone.parameters()))

    ours, torchs = weight_gradients(through_fused(model)), weight_gradients(model.embed)
    assert all(torch.allclose(*pair, atol=1e-10) for pair in zip(ours, torchs, strict=True))
