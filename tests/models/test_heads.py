import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import gaussviz
from gaussviz.data.sets import evaluation_split
from gaussviz.detectors import build_detector
from gaussviz.models.heads import DduHead, DuqHead, GaussHead, SoftmaxHead, by_rows, head_loss, voronoi_centroids
from tests.helpers.standins import gauss_head, pixels, randn, two_pixels, untrained


def own_score(head, kind, features):
    return build_detector(untrained(kind).with_parts(head=head)).score(features)


def test_gauss_confidence_and_shores_by_hand():
    head = gauss_head([[0, 0], [3, 4]], [1, 0.5])
    assert head(torch.tensor([[0.0, 1.0]])).tolist() == [[-1, -9]]
    assert head.shore_radii().tolist() == pytest.approx([math.log(2) ** 0.5, math.log(4) ** 0.5])


def test_gauss_loss_by_hand_pulls_toward_the_centroid():
    head = gauss_head([[0, 0], [3, 4]], [1, 0.5])
    head.delta.copy_(torch.tensor([0.5, 0.25]))
    features = torch.tensor([[0.0, 1.0]], dtype=torch.float64, requires_grad=True)
    loss = head_loss(head, features, torch.tensor([0]))
    assert loss.item() == pytest.approx(-math.log(math.exp(-1) / (math.exp(-1) + math.exp(-2.25))) + 0.5)
    assert torch.autograd.grad(loss, features)[0][0, 1] > 0


def test_duq_loss_is_binary_cross_entropy():
    head, features, labels = DuqHead(4, 3).double(), randn(20, 4), torch.arange(20) % 3
    expected = torch.nn.functional.binary_cross_entropy(head(features).exp(), torch.eye(3).double()[labels])
    assert head_loss(head, features, labels).mean().item() == pytest.approx(expected.item())


def test_softmax_score_is_the_entropy():
    head, features = SoftmaxHead(4, 3).double().requires_grad_(False), randn(20, 4)
    assert np.allclose(
        own_score(head, "softmax", features), stats.entropy(special.softmax(head.scores(features), 1), axis=1)
    )


def test_ddu_score_is_the_log_of_the_summed_densities():
    features, labels, head = randn(300, 4) * torch.tensor([1, 2, 3, 4]), torch.arange(300) % 3, DduHead(4, 3).double()
    head.fit(features, labels)
    members = [features[labels == k].numpy() for k in range(3)]
    densities = sum(stats.multivariate_normal(own.mean(0), np.cov(own.T)).pdf(features) for own in members)
    assert np.allclose(own_score(head, "ddu", features), -np.log(densities))


def test_ddu_survives_a_singular_covariance():
    features, labels, head = randn(41, 4).float(), torch.tensor([0, 1] * 20 + [2]), DduHead(4, 3)
    features[:, 0], features[:, 1] = 0, features[:, 2]  # a dead unit, a copied one, and a class of one image
    head.fit(features, labels)
    familiar, strange = (
        own_score(head, "ddu", features),
        own_score(head, "ddu", features + torch.tensor([1.0, 0, 0, 0])),
    )
    assert strange.isfinite().all()
    assert familiar.max() < strange.min()


@given(st.integers(0, 10**6), st.integers(2, 8), st.integers(-1, 4))
def test_theorem_one_centroids_decide_as_softmax_does(seed, classes, spare):
    dim = classes + spare
    weight, bias, points = randn(classes, dim, seed=seed), 3 * randn(classes, seed=seed + 1), 3 * randn(500, dim)
    nearest = torch.cdist(points, voronoi_centroids(weight, bias)).argmin(dim=1)
    assert torch.equal(nearest, (points @ weight.T + bias).argmax(dim=1))


def test_theorem_one_has_no_centroids_for_four_classes_in_a_plane():
    assert voronoi_centroids(randn(4, 2), randn(4)) is None


def test_far_out_the_nearest_class_and_the_gradient_survive():
    model, far = two_pixels([[0, 0], [30, 0]], [1, 1], scale=1000), pixels((0.9, 0.9)).requires_grad_()
    log_confidences = model(far)
    assert log_confidences.exp().max() == 0
    assert log_confidences.argmax() == gaussviz.certify(model, far).label == 1
    assert model.is_outlier(log_confidences)
    (step,) = gaussviz.attack(model, far, torch.tensor([-1]), "fgsm", 0.1)
    assert step.images.flatten().tolist() == pytest.approx([0.8, 0.8])


@pytest.mark.parametrize(
    "name", ["fashion-softmax", "fashion-gauss", "fashion-duq", "fashion-ddu", "fashion-certified"]
)
def test_every_method_scores_strange_images_higher(name, digits):
    model, clothes = gaussviz.load(name), evaluation_split("fashion").images[:300]
    assert gaussviz.outlier_score(model, digits.images[:300]).median() > gaussviz.outlier_score(model, clothes).median()


def test_work_by_rows_is_that_of_the_whole():
    head, features = GaussHead(1001, 1000).requires_grad_(False), torch.randn(21, 1001)
    assert torch.allclose(by_rows(head, head, features), head(features))
    assert by_rows(head, head, features[:0]).shape == (0, 1000)
