import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from standins import randn, untrained

import gaussviz
from gaussviz.attacks import fused


def gradient(embed, images, direction):
    probe = images.clone().requires_grad_()
    features = embed(probe)
    return features, torch.autograd.grad(features, probe, direction)[0]


@given(st.integers(0, 10**6), st.sampled_from([(1, 28, 28), (3, 12, 16), (1, 14, 14), (3, 17, 12)]), st.integers(2, 5))
def test_the_fused_lenet_gives_torchs_features_and_gradient(seed, shape, dim):
    model = untrained(shape=shape, dim=dim, seed=seed).double()
    images, direction = randn(40, *shape, seed=seed).sigmoid(), randn(40, dim, seed=seed)
    ours, torchs = (gradient(embed, images, direction) for embed in (lambda x: fused.embed(model, x), model.embed))
    assert all(torch.allclose(*pair, atol=1e-12) for pair in zip(ours, torchs, strict=True))


def test_ties_on_a_black_ground_go_where_torch_sends_them(gauss, digits):
    model, images = gauss.exact(), digits.images[:40].double()
    ours, torchs = (
        gradient(embed, images, randn(40, 10))[1] for embed in (lambda x: fused.embed(model, x), model.embed)
    )
    assert ours.sum(dim=(1, 2, 3)) == pytest.approx(torchs.sum(dim=(1, 2, 3)))
    assert (ours - torchs).norm() < 0.05 * torchs.norm()


def test_a_hook_is_honoured(digits):
    model = untrained(shape=(1, 28, 28))
    model.backbone.conv1.register_forward_hook(lambda _, __, output: 3 * output)
    assert torch.equal(fused.embed(model, digits.images[:40]), model.embed(digits.images[:40]))


@pytest.mark.parametrize("unpadded", [False, True])
def test_an_attack_on_a_lenet_really_goes_through_it(unpadded, digits, monkeypatch):
    model, batch = untrained(classes=10, shape=(1, 28, 28), unpadded=unpadded), digits.take(slice(40))
    expected = model.embed(batch.images)
    monkeypatch.delattr("torch.nn.functional.conv2d")
    (step,) = gaussviz.attack(model, *batch, "fgsm", 0.0)
    assert torch.allclose(step.features, expected, atol=1e-5)
