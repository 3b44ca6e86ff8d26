"""A new attack, detector, stage, library or pretrained backbone is one entry. Everything then offers it."""

import pytest
import torch
from streamlit.testing.v1 import AppTest
from torch import nn

import gaussviz
from gaussviz.attacks.base import Attack
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.registry import ATTACKS
from gaussviz.detectors import DETECTORS
from gaussviz.detectors.base import Detector
from gaussviz.evaluation.stages import STAGES
from gaussviz.evaluation.stages.base import Estimate, Stage, Task
from gaussviz.evaluation.tables import Table
from gaussviz.inference.features import images_of
from gaussviz.models.card import Record
from gaussviz.models.foreign import LIBRARIES
from gaussviz.models.foreign.library import Library
from gaussviz.models.pretrained import PRETRAINED, Pretrained
from tests.helpers.evaluated import colour_model


class Brighten(Attack):
    title, summary, ball = "Toy brightening", "adds the whole budget to every pixel", LINF

    def run(self, model, inputs):
        brighter = (inputs.images + inputs.eps).clamp(0, 1)
        yield brighter, model.embed_all(brighter)


class Indifferent(Detector):
    title, axis = "Toy indifference", "nothing"

    def score(self, features):
        return 0 * features.sum(dim=1)


class Brightness(Record):
    mean: float


def measure_brightness(context):
    yield Task("", "Brightness", lambda: Brightness(mean=context.test.images.take().images.mean()), possible=True)


def brightness_table(evaluations):
    return Table.of(
        "Toy brightness",
        "",
        ({"Mean": f"{each.brightness.mean:.2f}"} for each in evaluations.values() if each.brightness),
    )


BRIGHTNESS = Stage(
    measure_brightness,
    Brightness,
    brightness_table,
    figures=lambda result, _: [("brightness", Estimate(result.mean, 12))],
    shares=("brightness",),
)


class Zoo(Library):
    """Its one network reads each of three classes from a channel's mean."""

    name = "zoo"

    def find(self, name):
        return "means" if name == "zoo/means" else None

    def architecture(self, name, side=None, *, headless=False):
        return super().architecture(name).model_copy(update={"headless": headless})

    def build(self, architecture, *, pretrained=False):
        if architecture.headless:
            return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
        network = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 3))
        if pretrained:
            network[2].load_state_dict({"weight": 9 * torch.eye(3).flip(0), "bias": torch.zeros(3)})
        return network


@pytest.fixture(autouse=True)
def toys(monkeypatch, tmp_path, models_folder):
    monkeypatch.setitem(ATTACKS, "brighten", Brighten())
    monkeypatch.setitem(DETECTORS, "indifferent", Indifferent)
    monkeypatch.setitem(STAGES, "brightness", BRIGHTNESS)
    monkeypatch.setitem(LIBRARIES, "zoo", Zoo())
    monkeypatch.setitem(PRETRAINED, "means", Pretrained("Toy means", "zoo/means", 3, 0, 20, 16))
    colour_model(tmp_path / "colours")


def opened(page, **link):
    script = f"from app.state import url_state\nfrom app.views import {page}\n"
    app = AppTest.from_string(f"{script}with url_state.synced('{page}', ()): {page}.show()", default_timeout=300)
    app.query_params.update(model="mine", **link)
    assert not app.run().exception
    return app


def chosen(app, label):
    box = next(box for box in app.selectbox if box.label == label)
    return box.options[box.index]


def test_the_command_line_runs_the_attack(run, tmp_path):
    file = tmp_path / "colours" / "red" / "0.png"
    code, summary = run("attack", file, "--model", "mine", "--method", "brighten", "--eps", "3/255", "--json")
    assert (code, summary["size"]) == (0, pytest.approx(3 / 255, abs=1e-6))


def test_an_evaluation_measures_both_and_compare_shows_them(run):
    found = run("evaluate", "mine", "--only", "detectors,attacks", "--images", "3", "--json")[1]["mine"]
    assert (found["attacks"]["brighten"]["eps"], found["attacks"]["brighten"]["held"]["total"]) == (4 / 255, 3)
    assert found["detectors"]["noise"]["scores"]["indifferent"]["auroc"] == 0.5
    printed = run("evaluate", "mine", "--only", "detectors,attacks", "--images", "3")[1]
    for toy, part in ((Brighten, "attacks"), (Indifferent, "accuracy")):
        assert toy.title in printed
        assert any(toy.title in element.proto.body for element in opened("compare", part=part).get("html"))


def test_the_attack_and_outliers_pages_run_them():
    assert chosen(opened("attack", method="brighten"), "Method") == Brighten.title
    assert chosen(opened("outliers", score="indifferent"), "Score") == Indifferent.title


def test_a_stage_is_printed_stored_gated_and_reported(run, tmp_path):
    code, printed = run(
        "evaluate", "mine", "--only", "accuracy", "--require", "brightness>0.99", "--report", tmp_path / "r.html"
    )
    assert code == 3
    assert all("Toy brightness" in text for text in (printed, (tmp_path / "r.html").read_text("utf-8")))
    model = gaussviz.load("mine")
    expected = images_of(model, model.card.data).images.take().images.mean().item()
    assert run("evaluate", "mine", "--only", "brightness", "--json")[1]["mine"]["brightness"] == {
        "mean": pytest.approx(expected)
    }
    assert any("Toy brightness" in element.proto.body for element in opened("compare", part="accuracy").get("html"))


def test_a_librarys_network_is_adopted_and_opens_again(run, tmp_path):
    code, results = run("adopt", "zoo/means", "--data", tmp_path / "colours", "--name", "zoo", "--json")
    assert (code, results["test_accuracy"]) == (0, 1)
    assert gaussviz.predict(
        gaussviz.load("zoo"), torch.eye(3).view(3, 3, 1, 1).expand(3, *gaussviz.load("zoo").card.shape)
    ).label.tolist() == [2, 1, 0]


def test_a_pretrained_backbone_is_trained_on_grown_hardened_and_offered(run, tmp_path, monkeypatch):
    code, results = run("train", "--data", tmp_path / "colours", "--backbone", "means", "--name", "toy", "--json")
    assert (code, results["test_accuracy"], gaussviz.load("toy").card.shape) == (0, 1, (3, 20, 20))
    grown = gaussviz.add_class(gaussviz.load("toy"), 0.8 + torch.rand(8, 3, 20, 20) / 9, "white")
    assert gaussviz.harden(grown, radius=0.1).card.results["test_accuracy"] == 1
    assert (
        "Toy means, which is not trained"
        in run("train", "--data", tmp_path / "colours", "--backbone", "means", "--epochs", 2)[1]
    )
    monkeypatch.setattr("app.views.train.is_private", lambda: True)
    (box,) = (box for box in opened("train").selectbox if box.label == "Network")
    assert "Pretrained Toy means, frozen" in box.options
