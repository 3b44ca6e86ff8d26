"""Outlier scores, with pytorch-ood as the independent answer; and the promise that noise is rejected."""

import pytest
import torch
from pytorch_ood import detector as theirs

import gaussviz
from gaussviz.data.sets import evaluation_split
from gaussviz.detectors import DETECTORS
from gaussviz.detectors.shore import conformal_threshold
from gaussviz.store.catalogue import catalogue
from tests.helpers.standins import randn


@pytest.fixture(scope="module")
def softmax():
    return gaussviz.load("fashion-softmax")


@pytest.fixture(scope="module")
def images(digits):
    return torch.cat([digits.images[:100], evaluation_split("fashion").images[:100]])


@pytest.mark.parametrize(
    ("name", "kind", "offset"),
    [("max-softmax", theirs.MaxSoftmax, 1), ("max-logit", theirs.MaxLogit, 0), ("energy", theirs.EnergyBased, 0)],
)
def test_scores_of_the_logits(name, kind, offset, softmax, images):
    expected = kind(lambda batch: softmax.head.scores(softmax.embed(batch))).predict(images) + offset
    assert torch.allclose(gaussviz.outlier_score(softmax, images, detector=name), expected, atol=1e-5)


def test_scores_of_the_training_features(softmax, images):
    features, (known, labels, _) = softmax.embed(images), softmax.reference
    knn = theirs.KNN(None, k=2).fit_features(known.float(), labels).predict_features(features)
    assert torch.allclose(gaussviz.outlier_score(softmax, images, "knn"), knn.float(), atol=1e-3)

    known, labels = randn(20_000, 4) @ randn(4, 4, seed=1).mul(0.2).add(torch.eye(4)), torch.arange(20_000) % 3
    known, points, ours = (
        (known + labels[:, None]).float(),
        3 * randn(50, 4, seed=2).float(),
        DETECTORS["mahalanobis"](softmax),
    )
    ours.fit(known, labels)
    half_squares = theirs.Mahalanobis(None).fit_features(known, labels).predict_features(points) * len(known)
    assert torch.allclose(ours.score(points) ** 2 / 2, half_squares, rtol=0.01)


def test_a_conformal_threshold_is_passed_as_often_as_it_promises():
    draws = randn(2000, 40)
    passed = [float(row[0]) > conformal_threshold(row[1:], 0.05) for row in draws]
    assert sum(passed) / len(passed) == pytest.approx(2 / 40, abs=0.012)


@pytest.mark.parametrize(
    "name",
    [
        name
        for name, entry in catalogue()[0].items()
        if entry.path.parent.name == "checkpoints" and not entry.is_baseline
    ],
)
def test_every_shipped_gauss_network_but_the_baselines_rejects_noise(name):
    model = gaussviz.load(name)
    noise = torch.rand(100, *model.card.shape, generator=torch.Generator().manual_seed(1))
    assert gaussviz.predict(model, noise).outlier.sum() >= 99
    assert gaussviz.outlier_score(model, noise[:2], "mahalanobis").isfinite().all()


def test_a_plain_module_has_the_scores_of_its_logits_but_no_map(images):
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(784, 3))
    assert torch.allclose(gaussviz.outlier_score(network, images, "max-logit"), -network(images).amax(dim=1), atol=1e-6)
    with pytest.raises(gaussviz.InputError, match="adopt"):
        gaussviz.island_map(network)
