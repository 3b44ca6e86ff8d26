"""What becomes of a user's models: calibrating, replacing, renaming and removing them, and resuming a run."""

import math
import os

import pytest
import torch
from scipy.stats import binomtest

import gaussviz
from gaussviz.data.sets import training_data
from gaussviz.filesystem import write_atomically
from gaussviz.inference.calibration import move_shore
from gaussviz.inference.features import familiar_images, score_images
from gaussviz.store import runs
from tests.adoption.test_adoption import Net
from tests.helpers.trees import COLOURS, picture, plant

QUICK = ("--backbone", "lenet", "--epochs", "1")


def files(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


@pytest.fixture(autouse=True)
def _trusted(monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_TRUST", "tests.adoption.test_adoption:Net")


def test_a_shipped_model_is_copied_with_its_shore_moved(run, models_folder, data_folder, digits, gauss):
    code, found = run("calibrate", "mnist-gauss", "--reject", "2%", "--json")
    moved = gaussviz.load("mnist-gauss-calibrated")
    assert (code, gaussviz.load("mnist-gauss").weights_hash()) == (0, gauss.weights_hash())
    validation = training_data("mnist").validation.take().images
    assert gaussviz.predict(moved, validation).outlier.sum() == 5000 - math.ceil(5001 * 0.98)
    now, before = gaussviz.predict(moved, digits.images), gaussviz.predict(gauss, digits.images)
    assert torch.equal(now.label, before.label)
    wilson = binomtest(int(now.outlier.sum()), 10_000).proportion_ci(method="wilson")
    assert (found["rejected_low"], found["rejected_high"]) == pytest.approx(wilson, abs=1e-6)
    assert found["accepted_accuracy"] == pytest.approx((now.label == digits.labels)[~now.outlier].double().mean())
    assert moved.card.results["test_rejected"] == found["rejected"]
    assert gaussviz.outlier_score(moved, digits.images[:2], "knn").isfinite().all()
    for model, share, cause in (
        ("mnist-gauss", "2%", "exists already"),
        ("mnist-softmax", "2%", "no threshold"),
        ("mnist-duq", "2", "2% or 0.02"),
    ):
        code, printed = run("calibrate", model, "--reject", share)
        assert (code, cause in printed) == (1, True)


def test_ones_own_model_is_calibrated_in_place_and_never_on_what_it_was_fitted_to(run, models_folder, tmp_path):
    fitted, fresh = (plant(tmp_path / str(seed), dict.fromkeys(COLOURS, 60), seed) for seed in (0, 1000))
    gaussviz.adopt(Net(), fitted, name="mine")
    assert run("calibrate", "mine", "--reject", "30%")[0] == 0
    gamma = gaussviz.load("mine").head.gamma
    assert "was used to fit the model." in run("calibrate", "mine", "--reject", "0.3", "--data", fitted)[1]
    assert gaussviz.load("mine").card.provenance.calibrated["shore_images"] == 38  # its validation images
    found = run("calibrate", "mine", "--reject", "30%", "--data", fresh, "--json")[1]
    assert (found["images"], found["rejected"]) == (180, (180 - math.ceil(181 * 0.7)) / 180)
    assert gaussviz.load("mine").head.gamma[0].item() == pytest.approx(gamma[0].item(), rel=0.7)
    assert "can promise no less than 0.7%" in run("calibrate", "mine", "--reject", "0.1%")[1]
    assert [path.name for path in models_folder.glob("*.*")] == ["mine.safetensors"]


def test_without_validation_images_the_test_images_set_the_shore_and_say_so(run, models_folder, tmp_path):
    """Earlier releases kept none."""
    folder = plant(tmp_path / "colours")
    assert run("train", "--data", folder, "--backbone", "LeNet", "--epochs", "1", "--name", "old")[0] == 0
    next(models_folder.glob("samples/*-validation.safetensors")).unlink()
    code, printed = run("calibrate", "old", "--reject", "25%")
    assert (code, "test images set the threshold" in printed, "2 of 12 calibration images" in printed) == (
        0,
        True,
        True,
    )


def test_running_out_of_memory_gets_one_sentence(run, monkeypatch):
    monkeypatch.setattr("gaussviz.store.user_models.remove", lambda _: torch.empty(2**60, dtype=torch.uint8))
    code, printed = run("remove", "mine")
    assert (code, "not enough memory" in printed) == (1, True)


def test_a_shore_can_be_put_at_any_confidence(gauss, digits):
    test = score_images(gauss, *digits.take(slice(500)))
    found = move_shore(gauss, -math.log(0.6), test)
    assert torch.equal(gaussviz.predict(found.model, digits.images[:500]).outlier, test.confidence < 0.6)
    assert found.rejected == (test.confidence < 0.6).sum() > 0


def test_a_model_takes_what_is_its_own_with_it_and_leaves_what_is_shared(run, models_folder, tmp_path):
    first, second = plant(tmp_path / "first"), plant(tmp_path / "second", seed=500)
    adopt = ("adopt", "tests.adoption.test_adoption:Net", "--data")
    assert run(*adopt, first, "--name", "a")[0] == 0
    alone = files(models_folder)
    assert run(*adopt, second, "--name", "b")[0] == run(*adopt, first, "--name", "b", "--force")[0] == 0
    assert not any("second" in file for file in files(models_folder))
    for command, cause in (
        (("rename", "b", "a"), "exists already"),
        (("rename", "b", "mnist-gauss"), "exists already"),
        (("rename", "b", "../c"), "cannot name a model"),
        (("remove", "mnist-gauss"), "comes with gaussviz"),
        (("remove", "nobody"), "yours are a, b"),
    ):
        code, printed = run(*command)
        assert (code, cause in printed) == (1, True)
    assert run("rename", "b", "c")[0] == 0
    assert sorted(job.name for job in runs.jobs("adopt")) == ["a", "c"]
    assert len(familiar_images(gaussviz.load("c")).images) == 12
    assert (run("remove", "c")[0], files(models_folder)) == (0, alone)
    assert (run("remove", "a")[0], files(models_folder)) == (0, [])


def test_sample_images_stay_for_a_checkpoint_that_was_saved_elsewhere(run, models_folder, tmp_path):
    for name in (tmp_path / "kept.safetensors", "mine"):
        gaussviz.adopt(Net(), plant(tmp_path / "colours"), name=name)
    run("remove", "mine")
    assert any(models_folder.glob("samples/*.safetensors"))


def test_a_stopped_run_whose_images_changed_asks_before_it_starts_again(run, models_folder, tmp_path, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    folder, unrelated = plant(tmp_path / "colours"), tmp_path / "mine.progress"
    unrelated.write_text("my notes")
    command = ("train", "--data", folder, *QUICK, "--out", tmp_path / "mine.safetensors")
    with monkeypatch.context() as patch:
        patch.setattr("gaussviz.jobs.tracking.JobTracker.epoch", stop)
        assert run(*command)[0] != 0
    assert "options have changed" in run(*command, "--seed=5")[1]
    picture(COLOURS["red"], seed=999).save(folder / "red" / "new.png")
    code, printed = run(*command)
    assert (code, "images have changed" in printed, runs.jobs("train")[0].error) == (1, True, "StaleProgressError")
    code, printed = run(*command, "--restart")
    assert (code, list(tmp_path.glob("*.progress")), unrelated.read_text()) == (0, [unrelated], "my notes")
    assert all(words in printed for words in ("3 classes: blue, green, red.", "noise images", "unrelated photos"))


def test_a_draft_that_a_kill_left_behind_is_swept_up_but_not_one_in_use(tmp_path):
    old, fresh, other = (tmp_path / name for name in (f".{'a' * 16}.draft", f".{'b' * 16}.draft", ".novel.draft"))
    for draft in (old, fresh, other):
        draft.touch()
    for draft in (old, other):
        os.utime(draft, (0, 0))
    write_atomically(tmp_path / "file", b"")
    assert [draft.exists() for draft in (old, fresh, other)] == [False, True, True]
