"""Deciding a release: a promised error rate, old against new, and labels put right."""

import csv
import shutil

import numpy as np
import pytest
import torch
from scipy.stats import binom, binomtest
from sklearn.linear_model import Ridge
from torch import nn

import gaussviz
from gaussviz.data.sets import training_data
from gaussviz.data.sources import open_source
from gaussviz.detectors.risk_control import fewest_images, promising_threshold, risk_curve
from gaussviz.evaluation.comparison import compare, least_gain
from gaussviz.inference.label_errors import _left_out_fit, doubts, to_change
from gaussviz.listener import SILENT
from tests.helpers.standins import Heard
from tests.helpers.trees import COLOURS, picture, plant

SCORES = np.geomspace(0.01, 3, 2000)  # each is equally likely


@pytest.mark.parametrize(
    ("risk", "count"),
    [(0.004 + 0.04 * SCORES**2, 750), (np.full(2000, 0.021), 3000), (0.021 + 0.02 * np.sin(6 * np.log(SCORES)), 1500)],
    ids=["rising", "just too high", "wavy"],
)
def test_the_promise_is_seldom_broken_and_accepts_as_many_as_bonferroni(risk, count):
    rng, broken, ours, plain = np.random.default_rng(0), 0, [], []
    for _ in range(1000):
        rows = rng.integers(2000, size=count)
        wrong = rng.random(count) < risk[rows]
        accepted = SCORES <= (promising_threshold(SCORES[rows], wrong, 0.02, rng.choice(SCORES, 100)) or 0)  # noqa: SIM300
        broken += accepted.any() and risk[accepted].mean() > 0.02
        totals, errors = (np.bincount(rows // 20, each, 100).cumsum() for each in (None, wrong))
        ours.append(accepted.mean())
        plain.append(max(np.flatnonzero(binom.cdf(errors, totals, 0.02) <= 0.05 / 100) + 1, default=0) / 100)
    assert broken <= 50
    assert np.mean(ours) >= np.mean(plain)


def test_149_images_are_the_fewest_for_two_percent():
    assert fewest_images(0.02) == 149
    found = [promising_threshold(np.ones(count), np.zeros(count, bool), 0.02, [1]) for count in (148, 149)]
    assert found == [None, pytest.approx(1, rel=0.01)]


def test_the_curve_by_hand():
    curve = risk_curve([3, 1, 2, 4], [True, False, False, True])
    assert [(point.accepted, point.error) for point in curve] == [(0.25, 0), (0.5, 0), (0.75, 0.33333), (1, 0.5)]
    assert curve[-1].high == pytest.approx(binomtest(2, 4, alternative="less").proportion_ci().high, abs=1e-5)


def test_a_promise_is_stored_shown_and_lapses(run, models_folder, data_folder):
    assert run("calibrate", "fashion-gauss", "--error", "2%", "--name", "safe")[0] == 0
    images, labels = training_data("fashion").test.take()
    label, _, outlier = gaussviz.predict(gaussviz.load("safe"), images)
    assert ((label != labels)[~outlier].float().mean() <= 0.02, outlier.float().mean() < 0.6) == (True, True)
    found = gaussviz.evaluate("safe", only="accuracy")
    assert "at most 2% of the images that it accepts" in found.promise
    assert found.accuracy.risk_curve[-1].error == pytest.approx((label != labels).float().mean().item(), abs=1e-4)
    assert "has lapsed" in run("calibrate", "safe", "--reject", "1%")[1]
    assert "With 95% confidence" in run("calibrate", "safe", "--undo")[1]


class Means(nn.Module):
    """Reads a class from each channel's mean, by these weights."""

    def __init__(self, weights=((0, 0, 20), (0, 20, 0), (20, 0, 0))):
        super().__init__()
        self.last = nn.Linear(3, len(weights), bias=False)
        self.last.weight.data = torch.tensor(weights).float()

    def forward(self, images):
        return self.last(images.mean(dim=(2, 3)))


@pytest.fixture
def mine(tmp_path, models_folder, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_TRUST", f"{__name__}:Means")
    return gaussviz.adopt(Means(), plant(tmp_path / "colours"), name="mine")


def test_too_few_images_change_nothing_and_fitted_islands_get_all_of_their_old_shore_back(run, mine, tmp_path):
    status, printed = run("calibrate", "mine", "--error", "2%", "--data", plant(tmp_path / "few", seed=300))
    assert (status, "at least 149" in printed, "could promise" in printed) == (1, True, True)
    assert gaussviz.load("mine").weights_hash() == mine.weights_hash()
    many = plant(tmp_path / "many", dict.fromkeys(COLOURS, 90), seed=900)
    assert run("calibrate", "mine", "--reject", "20%", "--name", "plain")[0] == 0
    assert run("calibrate", "mine", "--error", "2%", "--data", many, "--json")[1]["accepted_accuracy"] == 1
    assert run("calibrate", "mine", "--reject", "20%")[0] == 0
    assert torch.allclose(gaussviz.load("mine").head.gamma, gaussviz.load("plain").head.gamma)
    assert [run("calibrate", "mine", "--undo")[0] for _ in range(2)] == [0, 0]
    assert gaussviz.load("mine").weights_hash() == mine.weights_hash()


def test_models_of_other_classes_and_sizes_are_compared_image_by_image(run, mine, tmp_path):
    two = plant(tmp_path / "two", {"green": 24, "red": 24}, seed=200)
    old = gaussviz.adopt(Means(((0, 20, 0), (20, 0, 0))), two, size=16)
    new = plant(tmp_path / "new", {"blue": 5, "green": 6, "red": 7}, seed=700)
    picture(COLOURS["blue"], seed=800).save(new / "red" / "odd.png")
    shutil.copy(two / "red" / "0.png", new / "red" / "seen.png")
    found = compare(old, "mine", new)
    assert len(found.pairs) in (19, 20)  # the copy counts only if it was one of the old model's test images
    assert all(pair.old.right == pair.old.outlier and pair.new.right for pair in found.pairs if pair.label == "blue")
    assert [pair.new.right for pair in found.pairs if pair.file == "red/odd.png"] == [False]


def test_the_same_score_on_other_images_shows_and_a_margin_needs_evidence(run, mine, tmp_path):
    gaussviz.adopt(Means(((0, 0, 20), (20, 0, 0), (0, 20, 0))), tmp_path / "colours", name="swapped")
    new = plant(tmp_path / "new", {"blue": 60, "green": 4, "red": 4}, seed=700)
    for number in range(8):
        picture(COLOURS["red"], seed=900 + number).save(new / "green" / f"=odd{number}.png")
    command = ("compare", "mine", "swapped", "--data", new, "--json")
    status, found = run(*command, "--csv", tmp_path / "all.csv", "--margin", "2%")
    assert (status, found["old_right"], found["new_right"], found["p_value"]) == (3, 68, 68, 1)
    assert sorted(found["fixed"]) == [f"green/=odd{number}.png" for number in range(8)]
    assert (len(found["broken"]), found["classes"]["red"]["broken"], "evidence" in found["reason"]) == (8, 4, True)
    with (tmp_path / "all.csv").open(encoding="utf-8-sig") as file:
        assert sum(row["old_right"] == "True" for row in csv.DictReader(file)) == 68
    assert run(*command, "--margin", "10%")[0] == 0
    shutil.rmtree(new / "green")
    assert run(*command)[1]["p_value"] == pytest.approx(binomtest(0, 4).pvalue)
    assert "breaks 4" in run(*command[:-1])[1]


@pytest.mark.parametrize(("fixing", "breaking", "total"), [(0.02, 0.05, 300), (0.1, 0.1, 100), (0.001, 0.021, 500)])
def test_the_bound_on_the_gain_holds_about_95_times_in_100(fixing, breaking, total):
    draws = np.random.default_rng(0).multinomial(total, [fixing, breaking, 1 - fixing - breaking], 2000)
    assert (
        0.945 <= np.mean([least_gain(fixed, broken, total) <= fixing - breaking for fixed, broken, _ in draws]) < 0.995
    )
    assert (1 + least_gain(0, 0, total)) ** total < 0.05  # the chance that such a loss would break no image


def test_a_class_can_be_gated_and_every_verdict_saved(run, mine, tmp_path):
    new = plant(tmp_path / "new", {"blue": 60, "red": 60}, seed=700)
    for number in range(30):
        picture(COLOURS["blue"], seed=900 + number).save(new / "red" / f"odd{number}.png")
    asked = ("recall.blue>=0.7", "precision.blue>=0.7", "recall.red>=0.7", "precision.red>=0.9")
    options = [word for text in asked for word in ("--require", text)]
    found = run(
        "evaluate", "mine", "--data", new, "--only", "accuracy", "--csv", tmp_path / "v.csv", "--json", *options
    )[1]
    assert [each["met"] for each in found["mine"]["requirements"]] == [True, False, False, True]
    with (tmp_path / "v.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), {row["file"][:7] for row in rows if row["right"] == "False"}) == (150, {"red/odd"})


def test_each_left_out_fit_is_a_ridge_regression_without_that_image():
    rng = torch.Generator().manual_seed(0)
    points, labels = torch.randn(30, 4, generator=rng).double(), torch.randint(3, (30,), generator=rng)
    fitted = torch.arange(30) % 5 > 0
    found = _left_out_fit(points, labels, 3, fitted.double(), torch.arange(30))
    for row in range(30):
        others = fitted & (torch.arange(30) != row)
        ridge = Ridge(1.0, fit_intercept=False).fit(points[others], torch.eye(3)[labels[others]])
        assert found[row].tolist() == pytest.approx(ridge.predict(points[[row]])[0].tolist(), abs=1e-6)


class Memory(nn.Module):
    """Its features are the colour, and much of each picture's own noise, by which it can learn any label."""

    def __init__(self):
        super().__init__()
        self.last = nn.Linear(303, 3)

    def features(self, images):
        grain = (images - images.mean(dim=(2, 3), keepdim=True)).flatten(1)[:, :300]
        return torch.cat([images.mean(dim=(2, 3)), 0.1 * grain], dim=1)

    def forward(self, images):
        return self.last(self.features(images))


def test_labels_that_were_learnt_by_heart_get_a_suggestion_and_a_corrected_table(
    run, tmp_path, models_folder, monkeypatch
):
    folder = plant(tmp_path / "d", dict.fromkeys(COLOURS, 40))
    (folder / "green").rename(folder / "=green")
    for number in range(6):
        (folder / "red" / f"{number}.png").rename(folder / "blue" / f"odd{number}.png")
    scan, network = open_source(folder, SILENT), Memory()
    images = torch.stack(
        [gaussviz.data.prepare.prepare(item.path.read_bytes(), (3, 20, 20), "photo").image for item in scan.items]
    )
    targets = 30 * torch.eye(3)[[item.label for item in scan.items]]
    network.last.load_state_dict({"weight": (network.features(images).pinverse() @ targets).T, "bias": torch.zeros(3)})
    assert torch.equal(network(images).argmax(dim=1), targets.argmax(dim=1))
    monkeypatch.setenv("GAUSSVIZ_TRUST", f"{__name__}:Memory")
    gaussviz.adopt(network, folder, name="mine", listener=(heard := Heard()))
    assert any("look like another class" in note for note in heard.notes)
    before = sorted(folder.rglob("*"))
    found = run("mistakes", "mine", "--data", folder, "--json", "--corrected", tmp_path / "right.csv")[1]
    assert {(row["file"][:8], row["suggestion"]) for row in found} == {("blue/odd", "red")}
    learnt = [row for row in found if row["prediction"] == "red"]
    assert (len(found), len(learnt) >= 4, sorted(folder.rglob("*"))) == (6, True, before)
    table = open_source(tmp_path / "right.csv", SILENT)
    labels = [table.classes[item.label] for item in table.items if item.path.name.startswith("odd")]
    assert (table.classes, len(table.items), labels.count("red") >= len(learnt)) == (scan.classes, 120, True)


def test_a_rare_class_is_relabelled_no_more_readily_than_a_common_one():
    """Every label is right, and the classes overlap."""
    changed = torch.zeros(3)
    for seed in range(10):
        labels = torch.arange(3).repeat_interleave(torch.tensor([300, 300, 20]))
        features = torch.randn(620, 12, generator=torch.Generator().manual_seed(seed)) + 2.2 * torch.eye(3, 12)[labels]
        found = doubts(features, labels, torch.zeros(620, 3), torch.ones(620, dtype=torch.bool))
        changed += labels.bincount(to_change(found.suspicion, labels).float()) / labels.bincount() / 10
    assert changed[2] <= changed[:2].mean() < 0.03
    suspicion, labels = torch.tensor([0.9] * 5 + [0.1] * 5 + [0.85, 0.95]), torch.tensor([0] * 10 + [1] * 2)
    assert to_change(suspicion, labels).nonzero()[:, 0].tolist() == [0, 1, 2, 3, 4, 11]


def test_a_corrected_table_keeps_test_labels_and_marks_each_change(run, tmp_path, models_folder, monkeypatch):
    for split in ("train", "test"):
        folder = plant(tmp_path / "d" / split)
        (folder / "red" / "0.png").rename(folder / "blue" / "odd.png")
    monkeypatch.setenv("GAUSSVIZ_TRUST", "tests.helpers.trees:colour_means")
    gaussviz.adopt("tests.helpers.trees:colour_means", tmp_path / "d", name="mine", listener=SILENT)
    run("mistakes", "mine", "--data", tmp_path / "d", "--corrected", tmp_path / "right.csv")
    rows = list(csv.DictReader((tmp_path / "right.csv").read_text("utf-8-sig").splitlines()))
    odd = {(row["split"], row["label"], row["old_label"]) for row in rows if "odd" in row["file"] or row["old_label"]}
    assert odd == {("train", "red", "blue"), ("test", "blue", "")}
