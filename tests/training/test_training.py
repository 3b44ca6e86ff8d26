import math
from urllib.error import URLError

import pytest
import torch
from torch import nn

import gaussviz
from gaussviz.certificates.lipschitz import layer_bounds
from gaussviz.data.images import Labelled, Split
from gaussviz.data.sets import evaluation_split, training_data
from gaussviz.data.synthetic_outliers import OUTLIER_KINDS
from gaussviz.training.constraints import bake, make_orthogonal
from gaussviz.training.loop import train
from gaussviz.training.methods.base import on_a_ring
from gaussviz.training.methods.gauss import Gauss, _evened
from gaussviz.training.optimisers import OrthonormalDescent
from gaussviz.training.recipes import recipe
from tests.certificates.test_lipschitz import exact_norm
from tests.helpers.standins import OnEpoch, data_of, pixels, randn, two_pixels, untrained

CPU = torch.device("cpu")
SMALL = {
    "backbone": "lipschitz",
    "head": "gauss",
    "dim": 12,
    "convolutions": [{"channels": 8, "kernel": 4, "stride": 2, "padding": 1}],
    "widths": [32],
}


@pytest.fixture(scope="module")
def splits(digits):
    """These throw-away models train on shipped images, so that the tests need no download."""
    return digits.take(slice(4000)), digits.take(slice(4000, 4500))


def brief(name, **changes):
    warmup = 3 if recipe(name).warmup_epochs else 0
    small = {"architecture": SMALL} if "certified" in name else {}
    return recipe(name, **{"epochs": 5 - warmup, "warmup_epochs": warmup, "batch_size": 50} | small | changes)


@pytest.mark.parametrize(
    "name", ["mnist-softmax", "mnist-gauss", "mnist-at", "mnist-duq", "fashion-ddu", "mnist-certified"]
)
@pytest.mark.slow
def test_every_method_learns(name, splits):
    epochs = []
    model = train(brief(name), data_of(*splits), CPU, OnEpoch(epochs.append))
    images, labels = splits[1]
    assert [epoch.number for epoch in epochs] == [1, 2, 3, 4, 5]
    assert (model(images).argmax(dim=1) == labels).float().mean() > 0.8
    assert gaussviz.certify(model, images).proven
    if name == "mnist-gauss":
        assert model.head.gamma.min() >= 0.1
        assert 0.01 <= model.head.delta.min() <= model.head.delta.max() < 0.9
    if name == "mnist-certified":
        assert gaussviz.certify(model, images).lipschitz == pytest.approx(1, abs=1e-3)
        assert model.is_outlier(model(images)).sum() == 9  # the 491st of 500 is the conformal rank for 2%


def test_spectral_normalisation_caps_every_layer(splits):
    model = train(brief("fashion-ddu", norm_cap=1.0, epochs=2), data_of(*splits), CPU)
    assert 0.9 < max(layer_bounds(model).values()) < 1.2  # the proven bound is looser than power iteration


@pytest.mark.parametrize(
    ("name", "killed_after"),
    [("mnist-gauss", 2), ("mnist-gauss", 3), ("mnist-gauss", 4), ("mnist-certified", 2), ("fashion-ddu", 2)],
)
def test_a_killed_run_resumes_to_the_same_weights(name, killed_after, splits, tmp_path):
    def kill(epoch):
        if epoch.number == killed_after:
            raise KeyboardInterrupt

    small, resumed = (splits[0].take(slice(300)), splits[1]), []
    with pytest.raises(KeyboardInterrupt):
        train(brief(name), data_of(*small), CPU, OnEpoch(kill), tmp_path / "p")
    model = train(brief(name), data_of(*small), CPU, OnEpoch(resumed.append), tmp_path / "p")
    assert resumed[0].number == killed_after + 1
    assert model.weights_hash() == train(brief(name), data_of(*small), CPU).weights_hash()


@pytest.mark.parametrize(("share", "shore"), [(0.1, 2.0), (0.4, 1.5), (0.9, 0.5)])
def test_islands_are_widened_or_narrowed_alike_to_hold_the_validation_images(share, shore):
    """The images lie 0.5, 0.5, 1.5 and 2 from the middle of an island of radius 1."""
    model = two_pixels([[1, 1], [8, 1]], [math.log(2), 4 * math.log(2)])
    validation = Split.of(pixels((0.15, 0.1), (0.1, 0.15), (0.25, 0.1), (0.1, 0.3)), torch.zeros(4).long())
    Gauss(model, recipe("mnist-gauss", rejected=share)).finish(validation, validation)
    assert model.head.shore_radii().tolist() == pytest.approx([shore, shore / 2], rel=1e-3)


def test_divergence_is_reported(splits):
    broken = Labelled(splits[0].images * math.nan, splits[0].labels)
    with pytest.raises(gaussviz.InputError, match="diverged in epoch 1"):
        train(brief("mnist-softmax"), data_of(broken, splits[1]), CPU)


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-gauss-2d", "mnist-certified"])
@pytest.mark.parametrize("dim", [1, 2, 3, 32])
def test_any_d_trains(name, dim, splits):
    model = train(brief(name, dim=dim, epochs=1), data_of(splits[0].take(slice(200)), splits[1]), CPU)
    assert model.embed(splits[1].images).shape == (500, dim)


@pytest.mark.parametrize("shape", [(3, 7), (7, 3), (2, 4, 6)])
def test_orthonormal_descent_finds_the_polar_factor(shape):
    """Among orthonormal matrices, UVᵀ has the largest inner product with USVᵀ."""
    wanted, matrix = randn(*shape), torch.eye(*shape[-2:]).double().expand(shape).clone().requires_grad_()
    optimiser = OrthonormalDescent([matrix], 0.1)
    for step in range(200):
        optimiser.param_groups[0]["lr"], matrix.grad = 0.1 * (1 - step / 200), -wanted
        optimiser.step()
    left, _, right = torch.linalg.svd(wanted, full_matrices=False)
    assert torch.allclose(matrix, left @ right, atol=5e-3)
    assert torch.allclose(torch.linalg.svdvals(matrix), torch.ones(1).double())


@pytest.mark.parametrize(
    ("inputs", "outputs", "kernel", "stride"), [(1, 8, 4, 2), (4, 6, 4, 2), (4, 4, 3, 1), (1, 6, 6, 2)]
)
def test_an_orthogonal_convolution_has_norm_one(inputs, outputs, kernel, stride):
    torch.manual_seed(0)
    layers = nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel - stride))
    make_orthogonal(layers)
    bake(layers)
    assert exact_norm(layers.double(), (inputs, 10, 10)) == pytest.approx(1, abs=1e-4)


def test_a_ring_keeps_the_order_and_clears_the_middle():
    ring = on_a_ring(torch.tensor([[9.0, 0.0], [0.0, -1.0], [-9.0, 0.0], [0.0, 1.0]]), 2)
    assert torch.allclose(ring, torch.tensor([[2.0, 0.0], [0.0, -2.0], [-2.0, 0.0], [0.0, 2.0]]), atol=1e-5)


@pytest.mark.parametrize("kind", OUTLIER_KINDS)
def test_synthetic_outliers_are_images_unlike_their_sources(kind, digits):
    images = digits.images[:50]
    made = OUTLIER_KINDS[kind](images, torch.Generator().manual_seed(0))
    assert made.shape == images.shape
    assert 0 <= made.min() <= made.max() <= 1 + 1e-6
    assert (made - images).flatten(1).norm(dim=1).median() > 5


def test_a_failed_download_says_what_to_put_where(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise URLError("offline")

    monkeypatch.setenv("GAUSSVIZ_DATA", str(tmp_path))
    monkeypatch.setattr("torchvision.datasets.mnist.download_and_extract_archive", offline)
    with pytest.raises(gaussviz.InputError, match="train-images-idx3-ubyte") as error:
        training_data("mnist5")
    assert str(tmp_path / "MNIST" / "raw") in str(error.value)


@pytest.mark.parametrize(("name", "source"), [("mnist", "MNIST"), ("fashion", "FashionMNIST")])
def test_the_shipped_images_are_the_official_test_set(name, source, data_folder):
    from torchvision import datasets

    official, (images, labels) = getattr(datasets, source)(data_folder, train=False), evaluation_split(name)
    assert torch.equal(images[:, 0], official.data / 255)
    assert torch.equal(labels, official.targets)
    data = training_data(name)
    assert (
        len(data.training),
        len(data.validation),
        len({*data.training.rows.tolist(), *data.validation.rows.tolist()}),
    ) == (55_000, 5_000, 60_000)


def test_fixed_centroids_are_evened_out_and_stay():
    points = torch.tensor([[4.0, 0], [-4, 0], [0, 1], [0, -1]]) + 7
    spreads = torch.linalg.svdvals(_evened(points))
    assert spreads.tolist() == pytest.approx([32**0.25, 2**0.25], rel=1e-5)
    for fixed in (True, False):
        model = untrained(classes=3).requires_grad_()
        before = model.head.centroids.clone(), model.head.gamma.clone()
        (optimiser,) = Gauss(model, recipe("mnist-gauss", gauss={"fixed_centroids": fixed})).optimisers()
        model.head(randn(5, model.card.architecture.dim).float()).sum().backward()
        optimiser.step()
        assert (torch.equal(model.head.centroids, before[0]), torch.equal(model.head.gamma, before[1])) == (
            fixed,
            False,
        )
