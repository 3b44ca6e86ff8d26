"""Commands that meet one another, or follow in any order, lose nothing and leave nothing of a removed model."""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Event
from unittest.mock import patch

import psutil
import pytest
import safetensors.torch
import torch
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule

import gaussviz
from gaussviz import InputError
from gaussviz.evaluation.cache import stored_evaluation
from gaussviz.filesystem import claiming
from gaussviz.inference import calibration
from gaussviz.inference.features import familiar_images
from gaussviz.store import models_folder as folder_of_models
from gaussviz.store import runs, user_models
from gaussviz.store.catalogue import user_path
from tests.adoption.test_adoption import Net
from tests.helpers.trees import plant

TRUST = {"GAUSSVIZ_TRUST": "tests.adoption.test_adoption:Net"}


@pytest.fixture
def mine(tmp_path, models_folder, monkeypatch):
    for name, value in (TRUST | {"GAUSSVIZ_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return gaussviz.adopt(Net(), plant(tmp_path / "first"), name="mine")


def stored(name):
    model = gaussviz.load(name)
    return stored_evaluation(model.card, model.weights_hash())


def calibrate(name, share, meanwhile=lambda: None):
    with calibration.opened_to_change(name, user_path(name), False) as model:
        meanwhile()
        moved = calibration.with_earlier_shore(model) if share is None else calibration.calibrate(model, share).model
        user_models.save_model(moved, user_path(name), force=True)
    return moved


def test_a_model_that_is_being_calibrated_is_neither_removed_nor_brought_back_over_its_successor(mine, tmp_path):
    opened, go_on = Event(), Event()
    with ThreadPoolExecutor() as pool:
        slow = pool.submit(calibrate, "mine", 0.3, lambda: (opened.set(), go_on.wait(60)))
        opened.wait(60)
        for action in (lambda: user_models.remove("mine"), lambda: user_models.rename("mine", "other")):
            with pytest.raises(InputError, match="Another process is changing"):
                action()
        adopting = pool.submit(gaussviz.adopt, Net(), plant(tmp_path / "second", seed=500), name="mine", force=True)
        with pytest.raises(TimeoutError):
            adopting.result(2)
        go_on.set()
        slow.result()
        assert adopting.result().weights_hash() == gaussviz.load("mine").weights_hash()
    assert familiar_images(gaussviz.load("mine")).title == "second"


def test_of_two_commands_that_write_one_file_the_second_is_refused(tmp_path):
    def second():
        with claiming(tmp_path / "model.onnx", force=True):
            pass

    with claiming(tmp_path / "model.onnx", force=False), ThreadPoolExecutor() as pool, pytest.raises(InputError):
        pool.submit(second).result()
    assert list(tmp_path.iterdir()) == []


@pytest.fixture
def evaluating(mine):
    """Another process, which holds the lock of an evaluation of the model."""
    script = (
        "import os, sys, pathlib; from gaussviz.store import runs\n"
        "runs.enter('evaluate', pathlib.Path(sys.argv[1]), [], os.getpid(), pathlib.Path.cwd()).write()\n"
        "print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script, user_path("mine")], **pipes) as process:
        process.stdout.readline()
        yield process
        process.kill()


def test_a_job_is_alive_by_its_lock_whatever_the_clock_says_and_no_shore_moves_under_it(run, evaluating, monkeypatch):
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: 0.0)
    assert runs.find("evaluate", user_path("mine")).state == "running"
    status, printed = run("calibrate", "mine", "--reject", "10%")
    assert (status, "`gaussviz evaluate`" in printed) == (1, True)
    job = runs.find("evaluate", user_path("mine"))
    evaluating.kill()
    evaluating.wait()
    job.model_copy(update={"pid": os.getpid()}).write()  # as if another process had been given its number
    assert runs.find("evaluate", user_path("mine")).state == "stopped"


def test_the_earlier_shore_comes_back_with_its_results_and_others_outlast_the_move(run, mine):
    before = gaussviz.evaluate("mine", only="accuracy,detectors")
    assert run("calibrate", "mine", "--reject", "40%")[0] == run("calibrate", "mine", "--reject", "20%")[0] == 0
    assert (stored("mine").accuracy, stored("mine").detectors) == (None, before.detectors)
    assert [run("calibrate", "mine", "--undo")[0] for _ in range(3)] == [0, 0, 1]
    assert (gaussviz.load("mine").weights_hash(), stored("mine").accuracy) == (mine.weights_hash(), before.accuracy)
    assert gaussviz.load("mine").card.results == mine.card.results


def test_removing_a_model_leaves_no_pixels_though_other_weights_lie_beside_it(mine, models_folder, tmp_path):
    gaussviz.evaluate("mine", plant(tmp_path / "more", seed=300), "accuracy")
    safetensors.torch.save_file({"w": torch.ones(1)}, models_folder / "plain.safetensors")
    assert len(list(tmp_path.glob("cache/*/*.pixels"))) == 2
    user_models.remove("mine")
    left = [path.name for top in (models_folder, tmp_path / "cache") for path in top.rglob("*") if path.is_file()]
    assert set(left) <= {"plain.safetensors", "lock"}


NAMES = st.sampled_from("abc")


class Store(RuleBasedStateMachine):
    """Beside the real folder it keeps, for each name, the data and the hash at each shore so far."""

    def __init__(self):
        super().__init__()
        self.root, self.expected, self.evaluated = Path(tempfile.mkdtemp()), {}, set()
        folders = {"GAUSSVIZ_MODELS": str(self.root / "models"), "GAUSSVIZ_CACHE": str(self.root / "cache")}
        self.settings = patch.dict(os.environ, TRUST | folders)
        self.settings.start()
        self.adopt("a", 0, False)

    def teardown(self):
        try:
            for name in list(self.expected):
                user_models.remove(name)
            assert [path for path in folder_of_models().rglob("*") if path.is_file()] == []
            assert list(self.root.glob("cache/*/*.pixels")) == []
        finally:
            self.settings.stop()
            shutil.rmtree(self.root)

    def attempt(self, allowed, action):
        if allowed:
            return action()
        with pytest.raises(InputError):
            action()
        return None

    @rule(name=NAMES, data=st.integers(0, 1), force=st.booleans())
    def adopt(self, name, data, force):
        folder = self.root / f"data{data}"
        if not folder.exists():
            plant(folder, seed=500 * data)
        allowed = force or name not in self.expected
        if model := self.attempt(allowed, lambda: gaussviz.adopt(Net(), folder, name=name, force=force)):
            self.expected[name] = folder.name, [model.weights_hash()]

    @rule(name=NAMES, share=st.sampled_from([0.1, 0.4, None]))
    def calibrate(self, name, share):
        hashes = self.expected.get(name, ("", []))[1]
        if moved := self.attempt(len(hashes) > (share is None), lambda: calibrate(name, share)):
            hashes[:] = [*hashes, moved.weights_hash()] if share else hashes[:-1]

    @rule(name=NAMES)
    def evaluate(self, name):
        if found := self.attempt(name in self.expected, lambda: gaussviz.evaluate(name, only="accuracy")):
            self.evaluated.add(found.weights_hash)

    @rule(old=NAMES, new=NAMES)
    def rename(self, old, new):
        allowed = old in self.expected and (new == old or new not in self.expected)
        if self.attempt(allowed, lambda: user_models.rename(old, new)):
            self.expected[new] = self.expected.pop(old)

    @rule(name=NAMES)
    def remove(self, name):
        self.attempt(self.expected.pop(name, None), lambda: user_models.remove(name))

    @invariant()
    def every_model_is_whole(self):
        self.evaluated &= {each for _, hashes in self.expected.values() for each in hashes}
        assert user_models.listed().keys() == self.expected.keys()
        for name, (title, hashes) in self.expected.items():
            model = gaussviz.load(name)
            assert (model.weights_hash(), familiar_images(model).title) == (hashes[-1], title)
            assert hashes[-1] not in self.evaluated or stored(name).accuracy


TestStore = Store.TestCase
TestStore.settings = settings(max_examples=8, stateful_step_count=14)
