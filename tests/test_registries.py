"""A new attack or detector is one class and one entry. The command line, evaluations and the app then offer it."""

import pytest
from evaluated import colour_model
from streamlit.testing.v1 import AppTest

from gaussviz.attacks.base import Attack
from gaussviz.attacks.geometry import LINF
from gaussviz.attacks.registry import ATTACKS
from gaussviz.detectors import DETECTORS
from gaussviz.detectors.base import Detector


class Brighten(Attack):
    title, summary, ball = "Toy brightening", "adds the whole budget to every pixel", LINF

    def run(self, model, inputs):
        brighter = (inputs.images + inputs.eps).clamp(0, 1)
        yield brighter, model.embed_all(brighter)


class Indifferent(Detector):
    title, axis = "Toy indifference", "nothing"

    def score(self, features):
        return 0 * features.sum(dim=1)


@pytest.fixture(autouse=True)
def toys(monkeypatch, tmp_path, models_folder):
    monkeypatch.setitem(ATTACKS, "brighten", Brighten())
    monkeypatch.setitem(DETECTORS, "indifferent", Indifferent)
    colour_model(tmp_path / "colours")


def opened(page, **link):
    script = f"from app.state import url_state\nfrom app.views import {page}\n"
    app = AppTest.from_string(f"{script}with url_state.synced('{page}'): {page}.show()", default_timeout=300)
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
