import math
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import gaussviz
from gaussviz.data.sets import evaluation_split
from gaussviz.errors import InputError
from gaussviz.evaluation.cache import stored_evaluation
from gaussviz.inference.features import score_features
from gaussviz.inference.prediction import Predictor
from gaussviz.maps import packing, svg
from gaussviz.maps.archipelago import archipelago, build_archipelago
from gaussviz.maps.layout import lay_out, proven_confidence
from gaussviz.models.heads import HEADS
from gaussviz.reporting.report import html_report
from gaussviz.store import derived
from tests.helpers.standins import gauss_head, randn
from tests.project.test_docs import blocks, executed


def islands_under(places, centres, radii):
    """For each place, the island that it lies on, or −1."""
    inside = np.linalg.norm(np.asarray(places)[:, None] - np.asarray(centres), axis=2) <= np.asarray(radii)
    assert inside.sum(axis=1).max() <= 1
    return np.where(inside.any(axis=1), inside.argmax(axis=1), -1)


def laid_out(head, features, outliers=None):
    scores = head(features)
    return lay_out(head, features, scores, scores.argmax(dim=1), features[:0] if outliers is None else outliers)


@settings(max_examples=40)
@given(
    st.integers(0, 10**6),
    st.sampled_from([1, 2, 3, 12]),
    st.sampled_from([2, 3, 7, 40]),
    st.sampled_from(list(HEADS)),
    st.sampled_from([0, 1, 300]),
)
def test_no_point_is_on_the_wrong_side_of_a_shore(seed, dim, classes, kind, familiar):
    torch.manual_seed(seed)
    head = HEADS[kind](dim, classes).requires_grad_(False)
    centres = head.centres() if head.has_sea else torch.zeros(classes, dim)
    features = centres[torch.randint(classes, (900,))] + torch.randn(900, dim) * 10 ** (5 * torch.rand(900, 1) - 3)
    layout, scores = laid_out(head, features[:familiar], features[-familiar // 2 :]), head(features)
    if head.has_sea:  # some exactly on a shore, some a hair to either side, and some with no confidence at all
        shore = torch.tensor(head.log_tau)
        for n, top in enumerate([shore, shore.nextafter(2 * shore), shore.nextafter(0 * shore), -math.inf, math.nan]):
            scores[n::20] = scores[n::20].clamp(max=top)
    places = layout.place(features, scores).float()
    assert (places.abs().numpy() <= layout.corner).all()
    if head.has_sea:
        expected = torch.where(scores.amax(dim=1) >= head.log_tau, scores.argmax(dim=1), -1)
        assert islands_under(places, layout.centres, layout.radii).tolist() == expected.tolist()
    else:
        assert torch.equal(torch.cdist(places.double(), layout.centres).argmin(dim=1), scores.argmax(dim=1))


@pytest.fixture(scope="module")
def chart(gauss):
    return archipelago(gauss)


def test_a_models_map_agrees_with_its_answers_for_digits_garments_and_an_attack(chart, gauss, digits):
    images, labels = digits.take(slice(30))
    steps = list(gaussviz.attack(gauss, images, labels, "pgd-linf", 0.2, 12))
    garments = evaluation_split("fashion").images[:300]
    for shown, places in (
        (digits.images, chart.points),
        (garments, chart.place(garments)),
        (torch.cat([step.images for step in steps]), chart.path(steps).reshape(-1, 2)),
    ):
        label, _, outlier = gaussviz.predict(gauss, shown)
        assert islands_under(places, chart.centres, chart.radii).tolist() == label.masked_fill(outlier, -1).tolist()
    assert chart.chart.counts == np.bincount(islands_under(chart.points, chart.centres, chart.radii) + 1)[1:].tolist()


def test_contours_part_the_surer_images_from_the_rest(chart, gauss, digits):
    label, confidence, outlier = (part.numpy() for part in gaussviz.predict(gauss, digits.images))
    reach = np.linalg.norm(chart.points - chart.centres[label], axis=1)
    assert len(chart.chart.levels) >= 2
    for level, radii in zip(chart.chart.levels, chart.chart.rings, strict=True):
        clear = ~outlier & (np.abs(confidence - level) > 1e-5)
        assert np.array_equal((reach < np.array(radii)[label])[clear], (confidence > level)[clear])


def test_images_cover_their_islands_evenly(chart):
    for k, centre in enumerate(chart.centres):
        x, y = (chart.points[islands_under(chart.points, chart.centres, chart.radii) == k] - centre).T
        sectors = np.histogram(np.arctan2(y, x), 8, (-math.pi, math.pi))[0]
        assert sectors.min() > 0.6 * sectors.mean()
        assert 0.4 < np.mean(np.hypot(x, y) < chart.radii[k] / math.sqrt(2)) < 0.7


def test_images_do_not_bunch_where_every_class_has_close_rivals():
    model = gaussviz.load("cifar100-gauss")
    shipped = score_features(model, *derived.read_features(model.weights_hash(), model.card.data, None))
    chart = build_archipelago(model, shipped, shipped.take(slice(0)))
    home = islands_under(chart.points, chart.centres, chart.radii)
    ways = chart.points - chart.centres[home]
    ways /= np.linalg.norm(ways, axis=1, keepdims=True)
    assert np.mean([np.linalg.norm(ways[home == k].mean(axis=0)) for k in range(100)]) < 0.3  # 1 for a single spoke


def test_fitted_islands_are_exact(digits, models_folder):
    fitted = gaussviz.adopt(gaussviz.load("mnist-softmax"), torch.utils.data.TensorDataset(*digits.take(slice(600))))
    images = torch.cat([digits.images[600:900], evaluation_split("fashion").images[:100]])
    chart, (label, _, outlier) = archipelago(fitted), gaussviz.predict(fitted, images)
    assert 50 < outlier.sum() < 200
    found = islands_under(chart.place(images), chart.centres, chart.radii)
    assert found.tolist() == label.masked_fill(outlier, -1).tolist()


def test_the_report_has_a_map_of_each_model_that_it_is_given(gauss, chart):
    evaluations = {"mine": stored_evaluation(gauss.card, gauss.weights_hash())}
    assert chart.svg() in html_report(evaluations, models={"mine": gauss})
    assert chart.svg() not in html_report(evaluations)


def test_a_slow_crossing_has_no_jump():
    head = gauss_head(4 * torch.eye(6), torch.ones(6)).requires_grad_(False)
    features = head.centroids[torch.arange(600) % 6] + 0.3 * randn(600, 6)
    layout = laid_out(head, features, randn(100, 6, seed=1))

    def longest_step(count):
        line = torch.lerp(features[0], features[4], torch.linspace(0, 1, count).double()[:, None])
        return layout.place(line, head(line)).diff(dim=0).norm(dim=1).max()

    assert longest_step(10_000) < 0.15 * longest_step(1000)


def test_outliers_of_one_kind_lie_together():
    head, kinds = gauss_head(4 * torch.eye(5, 30), torch.ones(5)).requires_grad_(False), torch.arange(300) % 6
    outliers = 8 * torch.eye(30)[10 + kinds] + 0.5 * randn(300, 30, seed=1)
    layout = laid_out(head, head.centroids[torch.arange(200) % 5] + 0.1 * randn(200, 30), outliers)
    places = layout.place(outliers, head(outliers))
    assert (kinds[torch.cdist(places, places).fill_diagonal_(99).argmin(dim=1)] == kinds).double().mean() > 0.9


@pytest.mark.parametrize("classes", [10, 120])
def test_confused_classes_are_neighbours_and_a_channel_runs_between(classes):
    partners = np.random.default_rng(0).permutation(classes).reshape(2, -1)
    affinity = np.full((classes, classes), 1e-3) - 1e-3 * np.eye(classes)
    affinity[*partners] = affinity[*partners[::-1]] = 1
    radii = np.linspace(0.6, 1.4, classes)
    centres = packing.pack(affinity, radii)
    water = np.linalg.norm(centres[:, None] - centres, axis=2) - radii - radii[:, None] + 99 * np.eye(classes)
    assert water.min() > packing.CHANNEL - 1e-9
    assert np.mean(water[*partners] < 2) >= 0.8  # too narrow for an island to lie between


def test_the_proven_ring_is_where_the_worst_allowed_move_ends(certified, digits):
    layout, predictor, image = archipelago(certified).layout, Predictor(certified), digits.images[:1]
    verdict = predictor(image)
    size, bound = proven_confidence(verdict, certified.head.log_tau, 0.5)
    away = torch.nn.functional.normalize(verdict.features - predictor.head.centroids[7], dim=1)
    worst = verdict.features + 0.5 * predictor.lipschitz * away
    reach = (layout.place(worst, predictor.head(worst)) - layout.centres[7]).norm()
    assert (size, layout.ring(7, bound)) == (0.5, pytest.approx(float(reach), abs=1e-6))
    assert proven_confidence(verdict, certified.head.log_tau, 99)[0] <= verdict.proof.radius


def test_the_guides_example_saves_three_attacks(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert executed(blocks("docs/maps.md", "python")[0])["path"].shape == (40, 3, 2)
    assert (tmp_path / "archipelago.svg").read_text().count("h.01") == 10_000 + 40 * 3


def test_the_picture_is_svg_in_which_names_stay_text(chart, tmp_path):
    names = [f"<b>&{k}" for k in range(10)]
    drawn = ElementTree.fromstring(svg.draw(chart.chart, names, chart.points, chart.labels))
    assert [text.text for text in drawn.findall(".//{*}text")] == names
    chart.save(tmp_path / "map.svg")
    assert (tmp_path / "map.svg").read_text().count("h.01") == len(chart.points)
    for wrong in (lambda: chart.save(tmp_path / "map.png"), lambda: chart.place(torch.zeros(1, 3, 9, 9))):
        with pytest.raises(InputError):
            wrong()
