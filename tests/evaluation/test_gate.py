"""A bad model never passes the gate, and every figure says which images it rests on."""

import json
import math
import shutil
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binom, binomtest
from torch import nn

import gaussviz
from gaussviz.data.images import spread_over_classes
from gaussviz.detectors.risk_control import lower_bound
from gaussviz.evaluation.gate import Requirement, images_needed
from gaussviz.evaluation.stages import STAGES
from gaussviz.results import Tally
from gaussviz.store import checkpoint
from gaussviz.store.catalogue import user_path
from tests.helpers.standins import Heard, pixels, two_pixels
from tests.helpers.trees import COLOURS, picture, plant

SOURCE = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = nn.Linear(3, 3)
        self.last.load_state_dict({"weight": 20 * torch.eye(3).flip(0), "bias": torch.zeros(3)})

    def forward(self, images):
        return self.last(images.mean(dim=(2, 3)))
"""


def each(count):
    return dict.fromkeys(COLOURS, count)


@pytest.fixture
def code(tmp_path, monkeypatch, models_folder):
    """The file of a network that tells the three colours apart."""
    (path := tmp_path / "colour_net.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("GAUSSVIZ_TRUST", "colour_net:Net")
    yield path
    sys.modules.pop("colour_net", None)


@pytest.fixture
def tv(code, tmp_path):
    """A folder of 120 training and 120 validation images, on which the model `tv` was adopted."""
    plant(tmp_path / "tv" / "train", each(40)), plant(tmp_path / "tv" / "val", each(40), seed=1000)
    gaussviz.adopt("colour_net:Net", tmp_path / "tv", name="tv")
    return tmp_path / "tv"


def gate(run, model, requirement, *options):
    status, found = run("evaluate", model, "--only", "accuracy", "--require", requirement, "--json", *options)
    return status, next(iter(found.values()))


def verdict(model, data, text, **options):
    requirement = Requirement.parse(text)
    return requirement.check(gaussviz.evaluate(model, data, ["accuracy", requirement.stage], groups="none", **options))


def test_new_images_count_and_those_that_were_seen_do_not(run, tv):
    assert gate(run, "tv", "accuracy>=0.9", "--data", tv)[0] == 0
    for number in range(100):
        picture(COLOURS["blue"], seed=5000 + number).save(tv / "val" / "red" / f"new{number}.png")
    shutil.copy(tv / "train" / "red" / "0.png", tv / "val" / "red" / "copy.png")
    status, found = gate(run, "tv", "accuracy>=0.9", "--data", tv)
    assert (status, found["accuracy"]["correct"]["count"], found["images"]["used"]) == (3, 60, 160)
    assert found["images"]["seen"] == 60 + 1
    assert run("calibrate", "tv", "--reject", "5%", "--data", tv, "--json")[1]["images"] == 60 + 100
    assert gate(run, "tv", "accuracy>=0.9", "--data", tv)[1]["images"]["used"] == 60


def test_a_checkpoint_on_its_own_knows_what_it_has_seen(run, tv, tmp_path, monkeypatch):
    alone = shutil.copy(user_path("tv"), tmp_path / "alone.safetensors")
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(tmp_path / "elsewhere"))
    status, printed = run("evaluate", alone, "--data", tv / "train", "--only", "accuracy")
    assert (status, "has seen all 120 images" in printed) == (1, True)
    assert gate(run, alone, "accuracy>=0.9", "--data", tv / "val")[1]["images"]["used"] == 60
    assert run("calibrate", alone, "--reject", "5%", "--data", tv, "--json")[1]["images"] == 120


def test_an_old_checkpoint_says_that_it_cannot_tell_and_passes_no_gate_on_its_own_folder(run, code, tmp_path):
    folder = plant(tmp_path / "flat", each(120))
    model = gaussviz.adopt("colour_net:Net", folder, name="old")
    model.seen = None
    checkpoint.save(model, user_path("old"))
    status, found = gate(run, "old", "accuracy>=0.9", "--data", folder)
    assert (status, [found["images"][key] for key in ("used", "seen", "unsure")]) == (3, [60, 75, 225])
    status, found = gate(run, "old", "accuracy>=0.9", "--data", plant(tmp_path / "fresh", seed=900))
    assert (status, "does not say which images" in found["images"]["notes"][0]) == (0, True)


def test_copies_of_training_images_are_not_among_a_new_models_test_images(code, tmp_path):
    plant(tmp_path / "d" / "train", each(30)), plant(tmp_path / "d" / "test", each(4), seed=500)
    shutil.copy(tmp_path / "d" / "train" / "red" / "0.png", tmp_path / "d" / "test" / "red" / "copy.png")
    assert gaussviz.adopt("colour_net:Net", tmp_path / "d").card.results["test_images"] == 12


@pytest.mark.parametrize(("damaged", "status"), [(2, 0), (10, 3), (119, 3)])
def test_unreadable_files_are_listed_and_more_than_a_few_fail(run, tv, tmp_path, damaged, status):
    files = sorted(plant(tmp_path / "fresh", each(40), seed=7000).rglob("*.png"))
    for file in files[:damaged]:
        file.write_bytes(file.read_bytes()[:40])
    ended, found = gate(run, "tv", "accuracy>=0.9", "--data", tmp_path / "fresh", "--report", tmp_path / "r.html")
    assert (ended, len(found["images"]["unreadable"]), found["images"]["used"]) == (status, damaged, 120 - damaged)
    assert f"could not be read: {damaged}" in (tmp_path / "r.html").read_text("utf-8")


def test_test_images_that_were_too_many_to_keep_are_read_again_or_said_to_be_gone(run, code, tmp_path, monkeypatch):
    monkeypatch.setattr("gaussviz.store.samples.SAMPLE_BYTES", 10 * 3 * 20 * 20)
    plant(tmp_path / "d" / "train", each(30)), plant(tmp_path / "d" / "test", each(15), seed=500)
    gaussviz.adopt("colour_net:Net", tmp_path / "d", name="big")
    assert gaussviz.evaluate("big", only="accuracy").accuracy.correct.count == 45
    assert "Of 45 images" in run("mistakes", "big")[1]
    shutil.rmtree(tmp_path / "d")
    found = gaussviz.evaluate("big", only="accuracy", recompute=True)
    assert (found.accuracy.correct.total, found.images.gone) == (10, 35)
    assert "35 more test images" in run("mistakes", "big")[1]


def test_adoption_says_what_the_shore_rests_on(run, code, tmp_path):
    printed = run("adopt", "colour_net:Net", "--data", plant(tmp_path / "few", each(4)), "--name", "few")[1]
    assert ("as if it had been trained on them" in printed, "to reject 5%" in printed) == (False, False)
    plant(tmp_path / "d" / "train"), plant(tmp_path / "d" / "val", each(30), seed=500)
    printed = run("adopt", "colour_net:Net", "--data", tmp_path / "d", "--name", "apart")[1]
    assert ("as if it had been" in printed, "45 independent held-out images, to reject 5%" in printed) == (False, True)


@pytest.mark.parametrize("edit", ["images.flip(1).mean", "(images.flip(1) if images.shape[0] > 3 else images).mean"])
def test_editing_the_networks_code_makes_stored_figures_stale(run, tv, code, edit):
    assert gate(run, "tv", "accuracy>=0.9")[0] == 0
    code.write_text(SOURCE.replace("images.mean", edit))
    del sys.modules["colour_net"]
    status, found = gate(run, "tv", "accuracy>=0.9")
    assert (status, found["accuracy"]["correct"]["count"]) == (3, 20)


def test_no_gate_rests_on_the_sample_photos_or_on_noise_unasked(run, tv):
    assert list(gaussviz.evaluate("tv", only="outliers").outliers) == ["noise"]
    assert gaussviz.load("tv").card.results["photos_images"] == 5
    status, printed = run("evaluate", "tv", "--only", "outliers", "--require", "auroc>=0.5")
    assert (status, "--outliers" in printed) == (1, True)
    assert gate(run, "tv", "auroc.noise>=0.5")[0] == 0


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_bound_is_scipys_exact_one(total, share):
    count = round(share * total)
    expected = binomtest(count, total, alternative="greater").proportion_ci().low
    assert lower_bound(count, total) == pytest.approx(expected, abs=1e-9)


@given(st.integers(1, 300), st.floats(0.05, 0.99))
def test_a_model_just_short_of_the_limit_passes_at_most_once_in_twenty(total, limit):
    passing = [count for count in range(total + 1) if lower_bound(count, total) >= limit]
    assert binom.pmf(passing, total, limit).sum() <= 0.05 + 1e-9


def test_the_message_tells_a_short_figure_from_short_evidence():
    model = two_pixels([[1, 1], [7, 1]], [math.log(2)] * 2)
    data = pixels(*[(0.1, 0.1)] * 37, *[(0.7, 0.1)] * 37), torch.tensor([1] + [0] * 36 + [1] * 37)
    assert verdict(model, data, "accuracy_if_accepted>=0.9").met
    assert verdict(model, data, "accuracy_if_accepted>=0.99").reason == "the figure itself falls short"
    needed = images_needed(73 / 74, 0.98)
    assert f"about {needed:,} images" in verdict(model, data, "accuracy_if_accepted>=0.98").reason
    assert lower_bound(73 / 74 * needed, needed) > 0.98 >= lower_bound(73 / 74 * (needed - 1), needed - 1)
    assert images_needed(1, 0.99) == 299  # 0.99²⁹⁹ < 0.05 < 0.99²⁹⁸
    assert [verdict(model, data, f"rejected<={limit}").met for limit in (0.03, 0.04)] == [False, True]


@pytest.mark.parametrize(
    ("points", "labels", "requirements"),
    [
        (
            [(0.1, 0.1)] * 60 + [(0.7, 0.1)] * 60,
            [0] + [1] * 59 + [0] * 60,
            ["median_radius>=0.1", "linf.0.01.fooled<=0.1"],
        ),
        (
            [(0.1, 0.9)] * 60 + [(0.7, 0.9)] * 60,
            [0] * 60 + [1] * 60,
            ["certified.0.5>=0", "accuracy>=0.9", "linf.0.01.fooled<=0.1"],
        ),
        ([(0.1, 0.1)] * 120, [0] * 114 + [1] * 6, ["rejected<=0.1", "accuracy>=0.8"]),
    ],
    ids=["wrong", "rejecting", "one answer"],
)
def test_a_useless_model_passes_no_figure(points, labels, requirements):
    model, data = two_pixels([[1, 1], [7, 1]], [math.log(2)] * 2), (pixels(*points), torch.tensor(labels))
    assert [verdict(model, data, text, eps=0.01).met for text in requirements] == [False] * len(requirements)


def test_the_gate_counts_a_radius_only_for_an_image_that_is_right_and_accepted():
    model = two_pixels([[0.5, 1], [9.5, 1]], [math.log(2)] * 2)
    model.backbone[-1].weight.data /= 10
    model.head.centroids.data, model.head.gamma.data = torch.tensor([[-1.0, 0], [2, 0]]), torch.full((2,), 0.5)
    data = pixels(*[(0, 0)] * 10, *[(0, 1)] * 30), torch.zeros(40).long()
    found = gaussviz.evaluate(model, data, "accuracy,certificates", groups="none")
    assert (found.accuracy.rejected.count, found.certificates.median_radius) == (30, 0)
    assert max(found.certificates.radii) == pytest.approx(0.5, rel=0.02)
    assert Requirement.parse("median_radius>=0.4").check(found).value == 0


@given(st.lists(st.integers(0, 3), min_size=1, max_size=300))
def test_a_row_adds_up(outcomes):
    shown = Tally.of(outcomes).percentages()
    assert sum(shown) == 100
    assert all(abs(shown[end] - 100 * outcomes.count(end) / len(outcomes)) < 1 for end in range(4))


def test_a_large_network_is_attacked_on_fifty_images_of_every_class_and_the_figure_is_told_as_it_comes(code):
    labels = torch.tensor([0] * 150 + [1] * 47 + [2] * 3)
    assert labels[spread_over_classes(labels)[:50]].bincount().tolist() == [37, 12, 1]
    noise = torch.rand(200, 3, 1, 1, generator=torch.Generator().manual_seed(0))
    images = (0.2 * noise + 0.7 * nn.functional.one_hot(2 - labels)[..., None, None]).expand(-1, -1, 96, 96)
    model, heard = gaussviz.adopt("colour_net:Net", (0.99 * images, labels), reference=False), Heard()
    found = gaussviz.evaluate(model, (images, labels), "worst-case", eps=1 / 255, listener=heard)
    assert found.worst_case["linf.1/255"].held.total == 50
    assert any("of 28 held so far" in title for title in heard.stages)
    (row,) = STAGES["worst-case"].table({"big": found}).rows
    assert sum(float(cell.text[:-1]) for cell in list(row.values())[1:]) == pytest.approx(100)
    assert "spread" not in json.dumps(found.to_dict())
