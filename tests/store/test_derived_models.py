"""A model that is made from another keeps its images and its settings, and says what it has lost."""

import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

import gaussviz
from gaussviz.data.sources import pixel_cache
from gaussviz.evaluation.comparison import compare
from gaussviz.evaluation.mistakes import corrected_table, mistakes_in
from gaussviz.inference.calibration import calibrate
from gaussviz.inference.features import familiar_images
from gaussviz.inference.own_files import own_files
from gaussviz.inference.promises import calibrate_error, promise
from gaussviz.inference.user_images import images_for
from gaussviz.jobs import control
from gaussviz.listener import SILENT
from gaussviz.store import derived, origins, runs, samples, user_models
from gaussviz.store.catalogue import user_path
from tests.helpers.standins import Heard
from tests.helpers.trees import COLOURS, colour_means, plant

NEW = {"yellow": (210, 200, 40), "white": (215, 215, 215), "purple": (150, 40, 170)}
BUILDER = "tests.helpers.trees:colour_means"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    root = tmp_path_factory.mktemp("files")
    plant(root / "colours", dict.fromkeys(COLOURS, 36))
    plant(root / "new", dict.fromkeys(NEW, 30), seed=1000, colours=NEW)
    plant(root / "fresh", dict.fromkeys(COLOURS | NEW, 8), seed=2000, colours=COLOURS | NEW)
    return root


@pytest.fixture
def base(files, models_folder, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_TRUST", BUILDER)
    monkeypatch.setattr("gaussviz.hardening.fitting._DRAWS", 100)
    monkeypatch.setattr("gaussviz.hardening.harden._PROVEN", (2, 2))
    return gaussviz.adopt(colour_means(), files / "colours", name="base", builder=BUILDER, listener=SILENT)


@pytest.fixture
def grown(base, files):
    return gaussviz.add_class(base, files / "new" / "yellow", "yellow", name="grown", listener=SILENT)


def held(model, folder, name):
    found = gaussviz.predict(model, images_for(model, folder / name, SILENT, labelled=False).images.take().images)
    return int(((found.label == model.classes.index(name)) & ~found.outlier).sum())


def check_figures(model, printed):
    """Each count of the model's own test or validation images that was printed, against `predict`."""
    images, labels = familiar_images(model).images.take()
    found, results = gaussviz.predict(model, images), model.card.results
    assert results["test_images"] == len(labels)
    assert results["test_rejected"] == pytest.approx(found.outlier.double().mean().item())
    assert results["test_accuracy"] == pytest.approx((found.label == labels).double().mean().item())
    validation = samples.validation_set(model.card.data, model.card.shape)
    for count, total, kind in re.findall(r"rejects (\d+) of (\d+) (test|calibration) images", printed):
        outlier = found.outlier if kind == "test" else gaussviz.predict(model, validation.take().images).outlier
        assert (int(count), int(total)) == (outlier.sum(), len(outlier))
    for share in re.findall(r"share rejected from \S+ to (\S+),", printed):
        assert share == f"{found.outlier.double().mean():.1%}"
    for covering in (labels, validation.labels, model.reference.labels):
        assert covering.unique().tolist() == list(range(len(model.classes)))


class Chain:
    """What a user who has typed these commands should expect."""

    def __init__(self, run, files, seed):
        self.run, self.files, self.random = run, files, random.Random(seed)
        self.names, self.made = ["base"], 0
        self.name, self.history, self.unused = "base", [(0.05, False)], list(NEW)  # the share, and whether promised

    def _next_name(self):
        self.made += 1
        return f"model {self.made}"

    def _derive(self, *arguments):
        code, printed = self.run(*arguments, "--name", name := self._next_name())
        assert code == 0, printed
        share, promised = self.history[-1]
        assert "has lapsed" in printed or not promised
        self.names.append(name)
        self.name, self.history = name, [(share, False)]
        assert gaussviz.load(name).card.provenance.rejected == share
        return printed

    def add_class(self):
        label = self.unused.pop()
        return self._derive("add-class", self.name, "--data", self.files / "new" / label, "--label", label)

    def harden(self):
        printed = self._derive("harden", self.name, "--radius", 0.1)
        assert "no image of" not in printed
        return printed

    def reject(self):
        code, printed = self.run("calibrate", self.name, "--reject", share := self.random.choice([0.1, 0.3]))
        assert code == 0, printed
        self.history.append((share, False))
        return printed

    def promise(self):
        code, printed = self.run("calibrate", self.name, "--error", "40%")
        assert (code, "says nothing of new classes." in printed) == (0, True), printed
        self.history.append((self.history[-1][0], True))
        return printed

    def undo(self):
        code, printed = self.run("calibrate", self.name, "--undo")
        assert code == (len(self.history) == 1), printed
        self.history = self.history[:-1] or self.history
        return printed

    def rename(self):
        name = self._next_name()
        assert self.run("rename", self.name, name)[0] == 0
        self.names[-1] = self.name = name
        return ""

    def remove(self):
        assert self.run("remove", self.names.pop(0))[0] == 0
        return ""

    def step(self):
        voting = gaussviz.load(self.name).traits.smoothed
        steps = [self.reject, self.undo, self.rename, *[self.remove] * (len(self.names) > 1)]
        steps += [] if voting else [self.promise, self.harden, *[self.add_class] * 2 * bool(self.unused)]
        return self.random.choice(steps)()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_after_each_step_of_a_random_chain_the_figures_are_true_and_cover_every_class(base, files, run, seed):
    chain = Chain(run, files, seed)
    for _ in range(9):
        printed = chain.step()
        check_figures(model := gaussviz.load(chain.name), printed)
        assert ("95% confidence" in promise(model.card, model.weights_hash())) == chain.history[-1][1]


@pytest.mark.parametrize("given", [None, "colours"])
def test_hardening_keeps_an_added_class_even_once_its_folder_and_its_original_are_gone(base, files, tmp_path, given):
    folder = shutil.copytree(files / "new" / "yellow", tmp_path / "yellow")
    grown = gaussviz.add_class(calibrate(base, 0.3).model, folder, "yellow", name="grown", listener=SILENT)
    shutil.rmtree(folder)
    user_models.remove("base")
    hard = gaussviz.harden("grown", given and files / given, radius=0.1, listener=SILENT)
    assert (hard.reference.labels == 3).sum() == 24
    assert held(hard, files / "fresh", "yellow") >= held(grown, files / "fresh", "yellow") - 2 > 0
    assert hard.card.provenance.rejected == 0.3


def test_hardening_takes_a_class_that_the_given_images_lack_from_its_own_or_names_it(base, files, tmp_path):
    two, heard = plant(tmp_path / "two", {"red": 12, "green": 12}, seed=5000), Heard()
    assert gaussviz.harden(base, two, radius=0.1, listener=SILENT).reference.labels.unique().tolist() == [0, 1, 2]
    origins.save(base.card.data, [origins.Origin(tmp_path / "gone")])
    gaussviz.harden(base, two, radius=0.1, listener=heard)
    assert any("no image of blue" in note for note in heard.notes)


def test_figures_and_promises_name_the_classes_that_their_images_lack(grown, base, files, tmp_path):
    old = plant(tmp_path / "old", dict.fromkeys(COLOURS, 10), seed=5000)
    moved = calibrate_error(grown, 0.4, old, SILENT).model
    assert "or of yellow, of which there were none" in promise(moved.card, moved.weights_hash())
    samples.discard_samples(base.card.data)  # as for a checkpoint that came from another computer
    alone = gaussviz.add_class(base, files / "new" / "white", "white", listener=SILENT)
    assert "hold no blue, green, red" in gaussviz.evaluate(alone, only="accuracy", listener=SILENT).images.notes[-1]
    with pytest.raises(gaussviz.InputError, match="validation images hold no blue, green, red"):
        calibrate_error(alone, 0.4)


def test_a_grown_models_files_are_those_of_all_its_classes(grown, base, files, tmp_path):
    recorded = origins.present(grown.card, grown.weights_hash())
    assert recorded == [origins.Origin(files / "colours"), origins.Origin(files / "new" / "yellow", True, "yellow")]
    scan = own_files(grown.card, recorded)
    rows = corrected_table(scan, mistakes_in(grown, scan, SILENT)[0], []).decode("utf-8-sig").splitlines()[1:]
    assert len(rows) == 3 * 36 + 30
    assert all(Path(file).parent.name == label for file, label, _ in (row.split(",") for row in rows))
    found = compare(base, grown, own_files(grown.card, recorded, for_testing=True), listener=SILENT)
    assert (len(found.pairs), found.classes()["yellow"]["images"]) == (grown.card.results["test_images"], 3)
    assert str(files).encode() not in user_path("grown").read_bytes()


def test_a_folder_that_has_gained_a_class_is_read_without_it(base, files, tmp_path):
    folder = plant(shutil.copytree(files / "colours", tmp_path / "more"), {"white": 5}, colours=NEW)
    assert len(own_files(base.card, [origins.Origin(folder)]).items) == 3 * 36


def test_the_folder_of_a_model_from_an_earlier_release_is_still_found(base, files, models_folder):
    next((models_folder / "samples").glob("*.origins")).unlink()
    assert origins.present(base.card, base.weights_hash()) == []
    job = runs.enter("adopt", user_path("base"), ["adopt", "x", "--data=colours"], 0, files)
    job.model_copy(update={"state": "done"}).write()
    assert origins.present(base.card, base.weights_hash()) == [origins.Origin(files / "colours")]
    derived.write(base.weights_hash(), "origin.txt", os.fsencode(files / "fresh"))
    assert origins.present(base.card, base.weights_hash()) == [origins.Origin(files / "fresh")]


def test_hardening_resumes_from_an_original_that_has_been_renamed(base, run, monkeypatch):
    def stop(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as stopped:
        stopped.setattr("gaussviz.hardening.harden.fit_hardened", stop)
        run("harden", "base", "--name", "hard")
    user_models.rename("base", "other")
    launched = []
    monkeypatch.setattr(control, "launch", lambda _kind, _target, arguments, _folder: launched.append(arguments))
    control.resume(*runs.jobs("harden"))
    assert launched == [["harden", "other", "--name", "hard"]]


def test_a_running_job_holds_its_name_against_every_other_command(base, files, run, models_folder):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        runs.enter("train", user_path("taken"), [], process.pid, models_folder).write()
        for command in (
            ("add-class", "base", "--data", files / "new" / "white", "--label", "white", "--name"),
            ("adopt", BUILDER, "--data", files / "colours", "--name"),
            ("harden", "base", "--name"),
            ("calibrate", "base", "--reject", "10%", "--name"),
            ("rename", "base"),
        ):
            code, printed = run(*command, "taken")
            assert (code, "at work on taken" in printed) == (1, True), printed
        process.kill()


def test_a_finished_runs_record_outlasts_a_new_threshold_and_not_a_new_model(base, files, run):
    run("adopt", BUILDER, "--data", files / "colours", "--name", "mine")
    run("calibrate", "mine", "--reject", "20%")
    assert [job.name for job in runs.jobs("adopt")] == ["mine"]
    run("add-class", "base", "--data", files / "new" / "white", "--label", "white", "--name", "mine", "--force")
    assert runs.jobs("adopt") == []


def test_with_a_models_folder_that_cannot_be_written_a_name_is_refused_at_once_and_a_file_is_saved(
    files, run, tmp_path, monkeypatch
):
    (tmp_path / "file").write_text("Unlike a read-only folder, this also stops root.")
    monkeypatch.setenv("GAUSSVIZ_MODELS", str(tmp_path / "file" / "models"))
    code, printed = run("adopt", BUILDER, "--data", files / "colours", "--name", "mine")
    assert (code, printed.count("\n"), "cannot be saved" in printed) == (1, 1, True)
    code, printed = run("adopt", BUILDER, "--data", files / "colours", "--out", tmp_path / "mine.safetensors")
    assert (code, "test images are not kept" in printed) == (0, True), printed
    assert gaussviz.load(tmp_path / "mine.safetensors", module=colour_means()).classes == ("blue", "green", "red")


def mapped(folder):
    """Windows can neither replace nor delete these."""
    return [each.path for each in psutil.Process().memory_maps() if each.path.startswith(str(folder))]


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="this system does not list mapped files")
def test_an_open_model_keeps_no_checkpoint_mapped_and_a_removed_one_no_samples(base, models_folder):
    model = gaussviz.load("base")
    assert len(model.seen.fitted.hashes)
    assert mapped(user_path("base")) == []
    assert len(familiar_images(model).images)
    assert mapped(models_folder / "samples")  # the control
    user_models.remove("base")
    assert mapped(models_folder) == []


@pytest.mark.skipif(not hasattr(psutil.Process, "memory_maps"), reason="this system does not list mapped files")
def test_decoded_pixels_are_never_written_to_a_file_that_is_mapped(base, files, tmp_path, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_CACHE", str(cache := tmp_path / "cache"))
    first, write = images_for(base, files / "colours", SILENT), pixel_cache._write_pixels
    (in_use,), written = mapped(cache), []
    monkeypatch.setattr(pixel_cache, "_empty", lambda _: None)  # Windows keeps the pixels, and deletes their record
    monkeypatch.setattr(pixel_cache, "_write_pixels", lambda *given: written.append(str(given[-1])) or write(*given))
    next(cache.rglob("*.json")).unlink()
    assert images_for(base, files / "colours", SILENT).digest == first.digest
    assert (len(written), in_use in written) == (1, False)
