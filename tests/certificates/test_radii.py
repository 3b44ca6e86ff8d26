import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gaussviz
from gaussviz.certificates.radii import radii
from gaussviz.inference.prediction import Predictor
from gaussviz.models.heads import DuqHead, SoftmaxHead
from tests.helpers.standins import gauss_head, pixels, randn, two_pixels

ANGLES = torch.linspace(0, 2 * math.pi, 4000, dtype=torch.float64)
CIRCLE = torch.stack([ANGLES.cos(), ANGLES.sin()], dim=1)


def test_the_four_radii_by_hand():
    """Islands of radius 1 at (1, 1) and (7, 1), with L = 10. One point is ashore and one is 3 above the first."""
    model = two_pixels([[1, 1], [7, 1]], [math.log(2)] * 2)
    proof = gaussviz.certify(model, pixels((0.125, 0.1), (0.1, 0.4)))
    assert proof.lipschitz == pytest.approx(10)
    assert proof.label.tolist() == [0, 0]
    assert proof.radius.tolist() == pytest.approx([0.275, 0.3])
    assert proof.island_radius.tolist() == pytest.approx([0.075, 0])
    assert proof.unfooled_radius.tolist() == pytest.approx([0.475, (45**0.5 - 1) / 10])
    assert proof.outlier_radius.tolist() == pytest.approx([0, 0.2])


@given(st.integers(0, 10**6), st.lists(st.floats(0.1, 3), min_size=3, max_size=3))
def test_border_distance_matches_brute_force_with_unequal_gamma(seed, gamma):
    head, point = gauss_head(3 * randn(3, 2, seed=seed), gamma), 3 * randn(1, 2, seed=seed + 1)
    proof = radii(head, point, 1.0)
    inside = torch.cat([point + share * proof.radius * CIRCLE for share in (0.25, 0.5, 0.75, 1)])
    assert (head(inside).argmax(dim=1) == proof.label).all()
    assert (head(point + 1.001 * proof.radius * CIRCLE).argmax(dim=1) != proof.label).any()


@given(st.integers(0, 10**6), st.sampled_from(["gauss", "duq", "softmax"]))
def test_no_point_within_a_radius_breaks_its_promise(seed, kind):
    torch.manual_seed(seed)
    heads = {
        "gauss": lambda: gauss_head(2 * randn(4, 2, seed=seed), torch.rand(4) + 0.2),
        "duq": lambda: DuqHead(2, 4),
        "softmax": lambda: SoftmaxHead(2, 4),
    }
    head, points = heads[kind]().double().requires_grad_(False), 2 * randn(30, 2, seed=seed + 1)
    if kind == "duq":
        head.sums.normal_(0, 2)
    proof = radii(head, points, 1.0)
    label = proof.label[:, None]
    promises = {
        "radius": lambda scores: scores.argmax(dim=2) == label,
        "island_radius": lambda scores: scores.take_along_dim(label[..., None], 2)[..., 0] >= head.log_tau,
        "unfooled_radius": lambda scores: (scores.argmax(dim=2) == label) | (scores.amax(dim=2) < head.log_tau),
        "outlier_radius": lambda scores: scores.amax(dim=2) < head.log_tau,
    }
    for name, kept in promises.items():
        radius = getattr(proof, name)
        around = points[:, None] + radius[:, None, None] * CIRCLE[::10]
        assert kept(head(around.flatten(0, 1)).view(30, -1, 4))[radius > 0].all(), name


def test_a_linear_heads_radius_is_the_logit_gap_over_the_weights_difference():
    head = SoftmaxHead(2, 2).double().requires_grad_(False)
    head.linear.weight.copy_(torch.tensor([[3, 0], [0, 4]]))
    head.linear.bias.copy_(torch.tensor([1, 0]))
    assert radii(head, torch.tensor([[3.0, 0.0]]).double(), 2.0).radius.item() == pytest.approx(10 / 5 / 2)


def test_reduced_precision_never_touches_a_certificate(certified, digits):
    images, before = digits.images[:20], torch.get_float32_matmul_precision()
    expected = gaussviz.certify(certified, images)
    torch.set_float32_matmul_precision("medium")
    try:
        with torch.autocast("cpu", torch.bfloat16):
            proof = gaussviz.certify(certified, images)
    finally:
        torch.set_float32_matmul_precision(before)
    assert torch.equal(proof.radius, expected.radius)
    assert proof.lipschitz == expected.lipschitz


def test_an_image_scores_the_same_alone_and_in_a_batch(gauss, digits):
    predictor = Predictor(gauss)
    together = predictor(digits.images[:64])
    for index in (0, 17, 63):
        alone = predictor(digits.images[index : index + 1])
        assert torch.allclose(alone.log_confidences[0], together.log_confidences[index], rtol=0, atol=1e-10)
        assert alone.headline_radius() == pytest.approx(together.headline_radius(index), rel=1e-9)


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        (torch.zeros(1, 28, 28), "shape"),
        (torch.zeros(1, 1, 28, 28, dtype=torch.uint8), "floats"),
        (torch.full((1, 1, 28, 28), 255.0), "between 0 and 1"),
        (torch.full((1, 1, 28, 28), math.nan), "between 0 and 1"),
    ],
)
def test_images_in_the_wrong_form_are_refused(gauss, images, cause):
    with pytest.raises(gaussviz.InputError, match=cause):
        gaussviz.certify(gauss, images)
