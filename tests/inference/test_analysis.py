import csv
import io
import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gaussviz.attacks.bracket import bracket
from gaussviz.attacks.trace import AttackConfig, trace_attack
from gaussviz.certificates.registry import proven_against
from gaussviz.data.prepare import to_png
from gaussviz.data.sets import evaluation_split
from gaussviz.detectors import build_detector
from gaussviz.detectors.metrics import Histogram, detection
from gaussviz.evaluation.separation import attack_detector
from gaussviz.evaluation.stages.accuracy import calibration_error
from gaussviz.formats import ceiled, confidence_text, floored, interval, picture_radius, ratio_text, stretch_text
from gaussviz.inference.file_verdicts import prepare_for, to_csv
from gaussviz.inference.prediction import Predictor
from tests.helpers.standins import pixels, two_pixels, untrained


@pytest.fixture
def toy():
    """Islands of radius 1 at (1, 1) and (7, 1), with L = 10."""
    return two_pixels([[1, 1], [7, 1]], [math.log(2)] * 2)


def test_detection_by_hand():
    found = detection(torch.tensor([1.0, 2, 3, 6]), torch.tensor([4.0, 7]))
    assert (found.auroc, found.aupr, found.fpr95) == pytest.approx((7 / 8, (1 + 2 / 3) / 2, 1 / 4))


def test_calibration_error_by_hand():
    confidence, correct = torch.tensor([1.0, 1.0, 0.25, 0.25]), torch.tensor([True, False, True, True])
    assert calibration_error(confidence, correct) == pytest.approx((0.5 + 0.75) / 2)


def test_a_threshold_flags_the_strange_side_of_each_kind_of_score(toy):
    confidence = Histogram(
        build_detector(toy), -torch.tensor([0.91, 0.31]).log(), -torch.tensor([0.01, 0.21, 0.61]).log()
    )
    assert confidence.flagged(0.5) == [1, 2]
    assert [index.tolist() for index in confidence.members({0, 36})] == [[0], [0]]
    assert Histogram(
        build_detector(untrained("softmax", 10)), torch.tensor([0.1, 0.2]), torch.tensor([0.3, 2.0])
    ).flagged(0.5) == [0, 1]


def test_disguised_outliers_look_more_familiar_within_the_budget(gauss):
    clothes = evaluation_split("fashion").images[:40]
    attacked = attack_detector(gauss, clothes, 0.1)
    assert (attacked - clothes).abs().max() <= 0.1
    assert gauss(attacked).amax(dim=1).exp().mean() > gauss(clothes).amax(dim=1).exp().mean() + 0.3


def test_a_journey_marks_the_shore_and_the_fooling(toy):
    """Each step is 0.4 long: the third passes the first shore, and the thirteenth reaches the other."""
    start = pixels((26 / 255, 26 / 255))
    trace = trace_attack(toy, start, torch.tensor([0]), AttackConfig("pgd-l2", 0.6, 15, "pull", step_size=0.04))
    assert (trace.left_island(toy.head.log_tau), trace.fooled(), trace.pair()) == (3, 13, (0, 1))


@pytest.mark.parametrize(("reach", "limit"), [(0.09, "held"), (0.29, "class"), (0.49, "unfooled"), (0.51, None)])
def test_what_is_proven_against_a_budget(toy, reach, limit):
    assert proven_against(Predictor(toy), pixels((0.1, 0.1))[0], 0, "l2", reach) == limit


def test_the_bracket_closes_on_a_linear_network(toy):
    found = bracket(toy, Predictor(toy), pixels((0.15, 0.1))[0])
    assert found.proven <= 0.25 <= found.broken < 0.252
    assert (found.theorem_two.between, found.theorem_two.from_image) == pytest.approx((6, 0.5))
    assert found.theorem_two.bound == pytest.approx(0.25, abs=0.002)


def test_without_a_proof_the_bracket_says_so_and_still_attacks(toy):
    toy.backbone.append(torch.nn.Hardtanh(-99, 99))
    found = bracket(toy, Predictor(toy), pixels((0.15, 0.1))[0])
    assert (found.proven, found.broken) == (None, pytest.approx(0.25, abs=0.002))


@pytest.mark.parametrize(("method", "eps"), [("pgd-linf", 0.1), ("pgd-linf", 0.9), ("pgd-l2", 2.0), ("fgsm", 0.3)])
def test_every_saved_frame_gets_the_verdict_that_was_shown(gauss, digits, method, eps):
    predictor, config = Predictor(gauss), AttackConfig(method, eps, 8, "pull")
    trace = trace_attack(gauss, *digits.take(slice(1)), config, predictor)
    assert config.ball.size(trace.first_images - digits.images[0]).max() <= eps + 1e-6
    for frame, shown in zip(trace.first_images, trace.log_confidences[:, 0], strict=True):
        again = predictor(prepare_for(gauss.card, to_png(frame)).image[None])
        assert (again.answer()["label"], again.answer()["confidence"]) == (
            str(int(shown.argmax())),
            shown.max().exp().item(),
        )


def test_names_stay_text_in_the_csv():
    names = ["=1+1.png", "+a", "-b", "@c", "\td", ' =e, "f"\n.png', "数字.png"]
    rows = list(
        csv.DictReader(io.StringIO(to_csv({"file": name, "label": name} for name in names).decode("utf-8-sig")))
    )
    assert [row["file"] for row in rows] == [row["label"] for row in rows] == [f"'{n}" for n in names[:-1]] + names[-1:]


@given(st.floats(1e-9, 1e4))
def test_a_radius_is_never_rounded_up_nor_an_attack_down(value):
    assert 0.99 * value <= float(floored(value)) <= value <= float(ceiled(value)) <= 1.011 * value


@given(st.floats(1, 1e15))
def test_the_bound_l_is_never_rounded_down(value):
    assert value <= float(stretch_text(value).replace(",", "")) <= 1.011 * value


def test_wording_by_hand():
    assert [stretch_text(value) for value in (1.0, 1.00001, 1087.5, 1.781e6)] == [
        "1.000",
        "1.001",
        "1,087.500",
        "1.79e6",
    ]
    assert [ratio_text(value) for value in (1.144, 231.2, 6.84e6)] == ["1.14", "231", "6.8e6"]
    assert picture_radius(0.003, 784).startswith("one pixel changed by 0.76 of its 255 grey levels")
    assert picture_radius(2.0, 784) == "4 pixels turned from black to white, or every pixel changed by 18 grey levels"
    assert [confidence_text(value) for value in (0.9048, 0.09996, 1e-37)] == ["0.904", "0.099", "under 0.001"]
    assert interval(20, 100) == pytest.approx((0.1334, 0.2888), abs=1e-4)


def test_an_outlier_whose_nearest_class_is_known_to_be_true_keeps_it(toy):
    at_sea = Predictor(toy)(pixels((0.3, 0.1)))
    assert [at_sea.presumed_labels(truth).item() for truth in (0, 1, None)] == [0, -1, -1]


def test_a_thousand_classes_get_a_logarithmic_axis_that_holds_the_shore():
    counted = Histogram(
        build_detector(untrained(classes=1000)),
        -torch.tensor([0.02, 0.004]).log(),
        -torch.tensor([0.002, 0.0003]).log(),
    )
    assert (counted.shore, counted.edges[0], counted.edges[-1]) == pytest.approx((-3, -4, -1))
    assert counted.flagged(counted.shore) == [0, 1]
