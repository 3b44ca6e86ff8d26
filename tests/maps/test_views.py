import math
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import gaussviz
from gaussviz.data.sets import evaluation_split
from gaussviz.inference.features import score_images
from gaussviz.maps.island_map import confidence_field
from gaussviz.maps.overview import RING, Overview, stored_layout
from gaussviz.maps.projections import centroid_distances, exact_view
from gaussviz.models.heads import DuqHead, SoftmaxHead
from tests.helpers.standins import gauss_head, randn


@given(st.integers(0, 10**6), st.integers(2, 12), st.sampled_from(["gauss", "duq", "softmax"]))
def test_exact_views_keep_confidences_and_stretch_no_distance(seed, dim, kind):
    torch.manual_seed(seed)
    made = {"gauss": lambda: gauss_head(randn(6, dim, seed=seed), torch.rand(6) + 0.1), "duq": lambda: DuqHead(dim, 6)}
    head = made.get(kind, lambda: SoftmaxHead(dim, 6))().double().requires_grad_(False)
    view, features = exact_view(head, dim, (4, 1)), 3 * randn(40, dim, seed=seed + 1)
    places, expected = view.place(features), head(features)[:, view.classes]
    assert torch.allclose(view.field(places), expected if head.has_sea else expected.log_softmax(dim=1), atol=1e-5)
    assert (torch.pdist(places) <= view.stretch * torch.pdist(features) + 1e-7).all()


def test_shores_are_the_islands_circles_and_the_grid_is_the_right_way_up():
    head = gauss_head([[0, 0], [6, 8]], [1, 0.25])
    field = confidence_field(exact_view(head, 2, (0, 1)), head, (-2, 8, -2, 10))
    shores = {line.class_index: line.places for line in field.lines if line.kind == "shore"}
    assert np.allclose(np.linalg.norm(shores[0], axis=1), math.log(2) ** 0.5, atol=0.005)
    assert np.allclose(np.linalg.norm(shores[1] - [6, 8], axis=1), 2 * math.log(2) ** 0.5, atol=0.005)
    left, right, bottom, top = field.extent
    row, column = round(479 * (8 - bottom) / (top - bottom)), round(479 * (7 - left) / (right - left))
    assert (field.class_index[row, column], field.confidence[row, column]) == (
        1,
        pytest.approx(math.exp(-0.25), abs=0.02),
    )
    assert centroid_distances(head).tolist() == [[0, 10], [10, 0]]


@pytest.fixture(scope="module")
def overview(gauss, digits):
    familiar = score_images(gauss, *digits)
    return Overview(stored_layout(gauss.weights_hash()), familiar.features, familiar.log_confidences, familiar.outlier)


def test_the_overview_never_draws_an_outlier_on_an_island(overview, gauss):
    strange = score_images(gauss, evaluation_split("fashion").images[:500])
    reach = overview.place(strange.features, strange.log_confidences, strange.outlier).norm(dim=1)
    assert strange.outlier.sum() > 300
    assert reach[strange.outlier].min() >= RING > 1.01 > reach[~strange.outlier].max()


def test_a_point_moves_smoothly_on_the_overview_while_it_is_ashore(overview, gauss, digits):
    steps = list(gaussviz.attack(gauss, *digits.take(slice(20)), "pgd-l2", 0.3, 30))
    ashore = torch.zeros(20, dtype=torch.bool)
    trail = torch.stack([overview.place(step.features, step.log_confidences, ashore) for step in steps])
    assert trail.diff(dim=0).norm(dim=2).quantile(0.99) < 0.1  # of a map 2 wide


@pytest.mark.slow
def test_a_new_layout_keeps_clusters_apart_and_is_stored(models_folder):
    labels = torch.arange(150) % 3
    torch.save((randn(150, 5) + 20 * torch.eye(5)[labels]).float(), models_folder / "points")
    script = "import sys, torch; from gaussviz.maps.overview import *; build_layout(torch.load(sys.argv[1]), 'f' * 64)"
    uncompiled = os.environ | {"NUMBA_DISABLE_JIT": "1"}  # compiling UMAP takes over a minute
    subprocess.run([sys.executable, "-c", script, models_folder / "points"], env=uncompiled, check=True)
    distances = torch.cdist(*[stored_layout("f" * 64)] * 2).fill_diagonal_(9)
    assert torch.equal(labels[distances.argmin(dim=1)], labels)
    assert stored_layout("e" * 64) is None
