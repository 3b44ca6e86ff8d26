"""Nothing is said that the evidence does not show."""

import pytest
import torch

import gaussviz
from gaussviz.detectors import build_detector
from gaussviz.evaluation.stages import STAGES
from gaussviz.evaluation.stages.damage import DamageResult
from gaussviz.exploration.drift import excess_rejections
from gaussviz.inference.calibration import calibrate
from gaussviz.listener import SILENT
from gaussviz.models.reference import Reference
from gaussviz.results import Tally
from tests.helpers.standins import Heard
from tests.helpers.trees import colour_means


def tinted(counts, seed):
    labels = torch.arange(3).repeat_interleave(torch.tensor(counts))
    noise = torch.randn(len(labels), 3, 8, 8, generator=torch.Generator().manual_seed(seed))
    return (0.3 + 0.4 * torch.eye(3).flip(0)[labels, :, None, None] + 0.1 * noise).clamp(0, 1), labels


def test_no_reason_is_given_for_a_class_without_kept_images():
    model, (images, _) = gaussviz.adopt(colour_means(), tinted([60] * 3, 0), listener=SILENT), tinted([5, 0, 0], 1)
    assert gaussviz.explain(model, images[0]).kind == "typical"
    model.reference = Reference(*(part[model.reference.labels > 0] for part in model.reference))
    assert "Too few training images of that class" in gaussviz.explain(model, images[0]).reason


def test_uneven_classes_are_no_changed_mix():
    model = gaussviz.adopt(colour_means(), tinted([3200, 300, 250], 0), listener=SILENT)
    assert gaussviz.explore(model, tinted([640, 60, 50], 1)[0], listener=SILENT).mix_p_value > 0.05
    assert gaussviz.explore(model, tinted([250] * 3, 1)[0], listener=SILENT).mix_p_value < 1e-6


def test_many_rejections_count_even_beside_few_familiar_images():
    usual, batch = torch.zeros(10, dtype=torch.bool), torch.arange(60)
    assert (excess_rejections(usual, batch < 40) < 0.01, excess_rejections(usual, batch < 6)) == (True, None)


def test_damage_is_summed_up_by_its_worst_severity(gauss):
    ends = [[0] * 6 + [2] * 4, *[[0] * 7 + [1] * 3] * 4]
    blur = DamageResult(title="Blur", severities=[Tally.of(each) for each in ends], examples=[])
    evaluation = gaussviz.evaluate(gauss, only="accuracy").model_copy(update={"damage": {"blur": blur}})
    assert "Blur at severity 1 does most harm" in str(STAGES["damage"].finding(evaluation))


def test_only_a_gap_between_held_out_sets_is_a_sign_of_having_been_trained_on_them():
    gaussviz.adopt(colour_means(), tinted([80] * 3, 0), listener=(heard := Heard()))
    assert not any("had been trained" in note for note in heard.notes)


@pytest.mark.parametrize("name", ["max-softmax", "max-logit", "energy"])
def test_a_moved_threshold_leaves_the_baselines_alone(gauss, digits, data_folder, name):
    moved, features = calibrate(gauss, 0.2, listener=SILENT).model, gauss.embed_all(digits.images[:50])
    assert torch.allclose(*(build_detector(model, name).score(features) for model in (gauss, moved)))


def test_an_l2_radius_is_never_below_the_linf_one(digits):
    model = gaussviz.load("mnist-certified-linf")
    l2, linf = (gaussviz.certify(model, digits.images[:2], norm, "best").radius for norm in ("l2", "linf"))
    assert ((l2 >= linf) & (linf > 0)).all()
