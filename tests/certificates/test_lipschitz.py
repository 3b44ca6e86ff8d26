import copy
import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

import gaussviz
from gaussviz.certificates.lipschitz import layer_bound, layer_bounds, product
from gaussviz.models.layers import Fold
from tests.helpers.standins import randn, untrained


def exact_norm(layer, shape):
    """The norm of the layer's explicit matrix, by NumPy."""
    basis = torch.eye(math.prod(shape), dtype=torch.float64).view(-1, *shape)
    with torch.no_grad():
        return np.linalg.norm((layer(basis) - layer(0 * basis[:1])).flatten(1).numpy(), 2)


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


@settings(max_examples=200)
@given(pairs(1, 4), pairs(1, 5), pairs(1, 4), pairs(0, 3), pairs(0, 6), st.integers(0, 10**6))
def test_convolution_bound_is_never_below_the_exact_norm(channels, kernel, stride, padding, spare, seed):
    layer = nn.Conv2d(*channels, kernel, stride, padding).double()
    layer.weight.data = randn(*layer.weight.shape, seed=seed)
    shape = (channels[0], *(max(1, k - 2 * p) + s for k, p, s in zip(kernel, padding, spare, strict=True)))
    assert layer_bound(layer, torch.zeros(1, *shape)) >= exact_norm(layer, shape)


@pytest.mark.parametrize(("kernel", "stride", "padding"), [(3, 1, 1), (5, 1, 2), (4, 2, 1)])
def test_convolution_bound_is_tight_on_a_digit_sized_image(kernel, stride, padding):
    layer = nn.Conv2d(1, 4, kernel, stride, padding).double()
    layer.weight.data = randn(*layer.weight.shape)
    assert layer_bound(layer, torch.zeros(1, 1, 28, 28)) < 1.03 * exact_norm(layer, (1, 28, 28))


@given(pairs(1, 30), st.integers(0, 10**6))
def test_dense_bound_is_the_exact_norm_rounded_up(size, seed):
    layer = nn.Linear(*size).double()
    layer.weight.data = randn(*layer.weight.shape, seed=seed)
    exact = exact_norm(layer, size[:1])
    assert exact < layer_bound(layer, torch.zeros(1, size[0])) < exact * (1 + 1e-8)


@pytest.mark.parametrize("layer", [nn.ReLU(), Fold(), nn.MaxPool2d(2), nn.MaxPool2d(3, 2), nn.MaxPool2d(3, 1, 1)])
def test_nonlinear_layers_keep_within_their_bound(layer):
    first, second = randn(200, 2, 9, 9), randn(200, 2, 9, 9, seed=1)
    second[0], first[0] = 0, 0
    first[0, 0, 4, 4] = 1  # one bright pixel, which lies in as many windows as any can
    stretch = (layer(first) - layer(second)).flatten(1).norm(dim=1) / (first - second).flatten(1).norm(dim=1)
    assert stretch.max().item() == pytest.approx(layer_bound(layer, first))


def test_input_normalisation_and_changed_weights_count():
    model = untrained()
    before = lipschitz_bound(model)
    model.normalise.std.fill_(0.25)
    model.backbone.conv2.weight.mul_(2)
    assert lipschitz_bound(model) == pytest.approx(8 * before)


def test_a_layer_used_twice_counts_twice():
    model, double = untrained(), nn.Linear(4, 4)
    before, double.weight.data = lipschitz_bound(model), 2 * torch.eye(4)
    model.backbone.append(double).append(double)
    assert lipschitz_bound(model) == pytest.approx(4 * before)


class Louder(nn.ReLU):
    def forward(self, values):
        return 5 * values


TAMPERINGS = {
    "unknown layer": lambda model: model.backbone.append(nn.SiLU()),
    "another GELU": lambda model: model.backbone.append(nn.GELU("tanh")),
    "batch statistics": lambda model: model.backbone.append(nn.BatchNorm1d(4)),
    "live dropout": lambda model: model.backbone.append(nn.Dropout()),
    "subclass": lambda model: model.backbone.append(Louder()),
    "reflect padding": lambda model: setattr(model.backbone.conv1, "padding_mode", "reflect"),
    "circular padding": lambda model: setattr(model.backbone.conv1, "padding_mode", "circular"),
    "hook on a layer": lambda model: model.backbone.relu1.register_forward_hook(lambda _, __, out: 5 * out),
    "hook on the backbone": lambda model: model.backbone.register_forward_hook(lambda _, __, out: 5 * out),
    "hook on the head": lambda model: model.head.register_forward_hook(lambda _, __, out: 5 * out),
    "replaced forward": lambda model: setattr(model.backbone.relu1, "forward", torch.exp),
    "power iteration": lambda model: nn.utils.parametrizations.spectral_norm(model.backbone.dense1),
}


@pytest.mark.parametrize("tamper", TAMPERINGS.values(), ids=TAMPERINGS)
def test_whatever_has_no_known_bound_gets_no_certificate(tamper):
    model, images = untrained(), torch.full((2, 1, 12, 12), 0.5)
    assert gaussviz.certify(model, images).radius.min() > 0
    tamper(model)
    proof = gaussviz.certify(model, images)
    assert (proof.proven, proof.lipschitz) == (False, math.inf)
    assert not torch.stack([proof.radius, proof.island_radius, proof.unfooled_radius, proof.outlier_radius]).any()


def test_the_shipped_layers_are_bounded_above_their_exact_norms(gauss):
    layers, bounds = copy.deepcopy(gauss.backbone).double(), layer_bounds(gauss)
    for name, shape in {"conv1": (1, 28, 28), "conv2": (6, 14, 14), "dense1": (400,), "dense2": (120,)}.items():
        assert bounds[name] >= exact_norm(getattr(layers, name), shape)


def test_gelus_bound_is_just_above_its_steepest_slope():
    points = torch.linspace(-8, 8, 400_001, dtype=torch.float64)
    steepest = (nn.GELU()(points).diff() / points.diff()).abs().max()
    assert steepest <= layer_bound(nn.GELU(), points) < steepest + 1e-5


def test_batch_normalisations_bound_is_its_exact_norm():
    layer = nn.BatchNorm2d(3).double().eval().requires_grad_(False)
    layer.weight.copy_(torch.tensor([0.5, -3.0, 2.0]))
    layer.running_var.copy_(torch.tensor([0.1, 0.7, 4.0]))
    images = torch.zeros(1, 3, 2, 2, dtype=torch.float64)
    exact = torch.linalg.matrix_norm(torch.autograd.functional.jacobian(layer, images).view(12, 12), 2)
    assert exact <= layer_bound(layer, images) < exact + 1e-6


def test_the_compact_networks_bound_covers_its_jacobian_and_a_mirror_leaves_it_alone():
    plain, mirrored = (
        untrained(backbone="compact", widths=(3,), shape=(1, 6, 6), mirrored=on).double() for on in (False, True)
    )
    image = randn(1, 1, 6, 6).sigmoid()
    assert torch.allclose(mirrored.embed(image), (plain.embed(image) + plain.embed(image.flip(3))) / 2)
    assert lipschitz_bound(mirrored) == pytest.approx(lipschitz_bound(plain))
    jacobian = torch.autograd.functional.jacobian(mirrored.embed, image).view(4, 36)
    assert 0 < torch.linalg.matrix_norm(jacobian, 2) <= lipschitz_bound(mirrored)


def lipschitz_bound(model):
    return product(layer_bounds(model).values())
