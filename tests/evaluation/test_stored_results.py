"""Stored results are never another model's, another run's, or smaller than the best that was measured."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import gaussviz
from gaussviz.attacks.outcomes import Outcome
from gaussviz.evaluation import pipeline
from gaussviz.evaluation.cache import stored_evaluation
from gaussviz.evaluation.pipeline import EvaluateOptions
from gaussviz.evaluation.stages import STAGES
from gaussviz.reporting.report import html_report
from gaussviz.store.catalogue import user_path
from gaussviz.store.checkpoint import save
from gaussviz.store.derived import derived_path
from gaussviz.store.results import read_entries, save_entry
from gaussviz.store.samples import samples_path, validation_key
from tests.helpers.evaluated import colour_model
from tests.helpers.trees import plant
from tools.ship import publish

RELEASED = Path(__file__).parents[1] / "fixtures" / "released-evaluation.json"  # of cifar10-softmax, by 0.2.0


def stored(model):
    return stored_evaluation(model.card, model.weights_hash())


@pytest.fixture
def mine(tmp_path, models_folder):
    return colour_model(tmp_path / "colours")


@pytest.fixture
def computed(monkeypatch):
    """The stage and part of each piece of work that is done."""
    pieces, compute = [], pipeline._computed

    def noted(context, stage, task):
        pieces.append((stage, task.part))
        return compute(context, stage, task)

    monkeypatch.setattr(pipeline, "_computed", noted)
    return pieces


def test_a_smaller_run_never_displaces_a_larger_one(run, gauss, models_folder):
    before = stored(gauss)
    found = run("evaluate", "mnist-gauss", "--images", "3", "--only", "worst-case", "--recompute", "--json")[1]
    assert found["mnist-gauss"]["worst_case"]["linf.0.1"]["held"]["total"] == 3
    assert stored(gauss) == before
    assert before.worst_case["linf.0.1"].held.total == 1000


def test_a_small_run_does_not_stand_in_for_the_usual_one(mine):
    small = gaussviz.evaluate(mine, only="accuracy,certificates", images=2)
    assert pipeline.unfinished_stages(mine, small) == ["outliers", "detectors", "damage", "worst-case", "certificates"]
    assert len(gaussviz.evaluate(mine, only="certificates").certificates.radii) == 12
    assert len(stored(mine).certificates.radii) == 12


def test_the_same_weights_under_another_class_order_are_measured_again(run, mine, tmp_path):
    folder, right = plant(tmp_path / "more", seed=100), mine.card

    def evaluated(classes):
        mine.card = right.model_copy(update={"classes": classes})
        save(mine, user_path("mine"))
        found = run("evaluate", "mine", "--data", folder, "--only", "accuracy", "--json")[1]["mine"]
        return found["classes"], round(found["accuracy"]["correct"]["share"], 1)

    assert evaluated(("red", "green", "blue")) == (["red", "green", "blue"], 0.3)
    assert evaluated(("blue", "green", "red")) == (["blue", "green", "red"], 1)


def test_renamed_classes_other_test_images_and_a_new_algorithm_each_start_afresh(mine, monkeypatch):
    gaussviz.evaluate(mine, only="accuracy")
    assert stored(mine).accuracy.correct.total == 12
    for change in ({"classes": ("sky", "grass", "fire")}, {"data": "colours-00000000"}, {"crop": 0.5}):
        assert stored_evaluation(mine.card.model_copy(update=change), mine.weights_hash()) is None
    monkeypatch.setitem(STAGES, "accuracy", replace(STAGES["accuracy"], version=2))
    assert stored(mine) is None


def test_other_images_and_outliers_leave_the_models_own_results_alone(mine, tmp_path):
    folder = plant(tmp_path / "more", seed=100)
    own = gaussviz.evaluate(mine, only="accuracy,outliers")
    assert gaussviz.evaluate(mine, folder, "accuracy").accuracy.correct.total == 72
    (folder / "red" / "0.png").unlink()
    assert gaussviz.evaluate(mine, folder, "accuracy").accuracy.correct.total == 71
    assert len(gaussviz.evaluate(mine, only="outliers", outliers=folder).outliers) == 2
    assert stored(mine) == own.model_copy(update={"images": None})


def test_a_released_models_own_folder_is_known_by_its_test_images(mine, tmp_path):
    samples_path(validation_key(mine.card.data)).unlink()
    assert gaussviz.evaluate(mine, tmp_path / "colours", "accuracy").accuracy.correct.total == 12


def test_recomputing_without_an_outlier_folder_keeps_its_result(run, tmp_path, models_folder, monkeypatch):
    model = gaussviz.load("cifar10-certified")
    monkeypatch.setenv("GAUSSVIZ_DATA", str(tmp_path / "nothing"))
    monkeypatch.setattr("gaussviz.data.builtin._made", lambda *_: None)
    before = stored(model).outliers
    found = run("evaluate", "cifar10-certified", "--recompute", "--only", "outliers", "--json")[1]["cifar10-certified"]
    assert found["outliers"]["svhn-recropped"]["auroc"] == before["svhn-recropped"].auroc
    assert stored(model).outliers == before


def test_a_result_for_an_outlier_folder_lasts_only_while_it_holds_the_same_images(tmp_path, models_folder, monkeypatch):
    model = gaussviz.load("cifar10-certified")
    monkeypatch.setenv("GAUSSVIZ_DATA", str(plant(tmp_path / "first" / "svhn-recropped").parent))
    assert gaussviz.evaluate(model, only="outliers").outliers["svhn-recropped"].rejected.total == 72
    assert stored(model).outliers["svhn-recropped"].rejected.total == 72
    monkeypatch.setenv("GAUSSVIZ_DATA", str(plant(tmp_path / "second" / "svhn-recropped", seed=100).parent))
    assert stored(model).outliers["svhn-recropped"].rejected.total == 1952


def test_a_missing_stage_is_shown_as_missing(mine, gauss):
    partial = {"mine": gaussviz.evaluate(mine, only="accuracy")}
    assert html_report(partial).count("<b>not measured</b>") == 4
    assert "Not measured for mine." in html_report(partial | {"mnist-gauss": stored(gauss)})


def test_results_are_printed_where_they_cannot_be_stored(run, mine, models_folder):
    for name in ("derived", "jobs"):
        (models_folder / name).write_text("Unlike a read-only folder, this also stops root.")
    code, printed = run("evaluate", "mine", "--only", "accuracy,certificates")
    assert (code, printed.count("are not stored")) == (0, 1)
    assert "100.0% (12 of 12" in printed
    assert "Median smallest attack" in printed


def test_a_stopped_evaluation_goes_on_from_its_last_stage(mine, computed):
    options = EvaluateOptions(only="accuracy,worst-case,certificates", eps=0.01)
    for stage, _ in pipeline.evaluate_in_stages(mine, options):
        if stage == "worst-case":
            break
    assert computed == [("accuracy", ""), ("worst-case", "linf.0.01")]
    assert gaussviz.evaluate(mine, only=options.only, eps=[0.01, 0.02]).certificates
    assert computed[2:] == [("worst-case", "linf.0.02"), ("bounds", "l2"), ("certificates", "")]


def test_a_larger_budget_is_never_shown_milder_than_a_smaller_one_from_another_run(mine):
    gaussviz.evaluate(mine, only="worst-case", eps=[0, 1e-6])
    entry = read_entries(mine.weights_hash(), "worst-case")[0]
    lucky = entry.result | {"outcomes": [Outcome.FOOLED.value] + [Outcome.HELD.value] * 11}
    save_entry(mine.weights_hash(), "worst-case", entry.model_copy(update={"result": lucky}))
    assert [run.fooled.count for run in stored(mine).sweep("linf")] == [1, 1]


def test_a_damaged_file_is_measured_again(mine):
    gaussviz.evaluate(mine, only="accuracy")
    derived_path(mine.weights_hash(), "accuracy.json").write_text('[{"basis": ')
    assert stored(mine) is None
    assert gaussviz.evaluate(mine, only="accuracy").accuracy == stored(mine).accuracy


def test_shipping_results_leaves_out_pictures_that_may_not_ship(mine, tmp_path, monkeypatch):
    monkeypatch.setattr("gaussviz.store.derived.SHIPPED", tmp_path / "shipped")
    digits = gaussviz.load("mnist-gauss")
    for model, kept in ((digits, True), (mine, False)):
        list(pipeline.evaluate_in_stages(model, EvaluateOptions(only="worst-case", eps=0.9, images=2)))
        publish(model)
        (entry,) = read_entries(model.weights_hash(), "worst-case", shipped=True)
        assert {bool(example["png"]) for example in entry.result["examples"]} == {kept}


def test_a_released_evaluation_opens_with_the_same_figures_and_only_for_its_own_card(models_folder):
    model, old, other = gaussviz.load("cifar10-softmax"), json.loads(RELEASED.read_text("utf-8")), "f" * 64
    (models_folder / "derived").mkdir()
    shutil.copy(RELEASED, derived_path(other, "evaluation.json"))
    for found in (stored_evaluation(model.card, other), stored(model)):
        assert (found.accuracy.correct.count, found.accuracy.matrices.confusions) == (9310, old["clean"]["confusions"])
        assert found.outliers["svhn-recropped"].auroc == old["strangers"]["other"]["auroc"]
        assert found.paper.attacked_outliers.confident.count == old["strangers"]["disguised"]["confident"]
        assert {name: run.fooled.count for name, run in found.paper.protocol.items()} == {
            name: run["ends"].count("f") for name, run in old["protocol"].items()
        }
    assert stored_evaluation(model.card, other).worst_case == {}  # an earlier search's results are withdrawn
    assert stored_evaluation(model.card.model_copy(update={"classes": model.classes[::-1]}), other) is None
    own_labels = model.card.model_copy(update={"recipe": {"model_labelled": True}})
    assert stored_evaluation(own_labels, other).accuracy.correct is None
