"""Hardening from end to end, and the one answer of a hardened model."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from scipy.stats import beta, norm

import gaussviz
from gaussviz.data.images import Split, image_hashes
from gaussviz.data.prepare import to_png
from gaussviz.export.to_onnx import export_onnx
from gaussviz.hardening import progress
from gaussviz.inference.calibration import calibrate
from gaussviz.inference.features import familiar_images, score_images
from gaussviz.inference.prediction import Predictor
from gaussviz.listener import SILENT, Listener
from gaussviz.store import checkpoint
from gaussviz.store.runs import progress_file
from tests.hardening.stripes import network, striped
from tests.helpers.trees import plant

FLAT = torch.full((1, 3, 16, 16), 0.5)


@pytest.fixture
def mixed():
    """From familiar pictures to a flat one, so that some lie at the shore."""
    images, _ = striped(12, seed=1)
    return torch.lerp(images, FLAT, torch.tensor([0, 0, 0, 0, 0.05, 0.1, 0.12, 0.15, 0.2, 0.3, 1, 1]).view(-1, 1, 1, 1))


def test_familiar_images_are_proven_to_stay_accepted_and_strange_ones_to_stay_outliers(hard):
    images, labels = striped(6, seed=1)
    proof = gaussviz.certify(hard, torch.cat([images, FLAT]))
    assert (proof.method, proof.probability, proof.sigma) == ("smoothing", 0.999, 0.2)
    assert proof.label[:6].tolist() == labels.tolist()
    assert (proof.island_radius[:6] > 0.1).all()
    assert not proof.outlier_radius[:6].any()
    assert (proof.outlier_radius[6] > 0.25, proof.radius[6]) == (True, 0)


def test_the_verdict_the_point_and_the_proof_agree_in_any_batch(hard, mixed):
    answers, proof = gaussviz.predict(hard, mixed), gaussviz.certify(hard, mixed, samples=50)
    assert 2 <= answers.outlier.sum() <= 9
    for number, image in enumerate(mixed):
        verdict = Predictor(hard)(image[None])
        assert (verdict.label, verdict.outlier) == (answers.label[number], answers.outlier[number])
        assert verdict.log_confidences.max().exp().item() == pytest.approx(answers.confidence[number].item(), abs=1e-4)
    assert torch.equal(score_images(hard, mixed).outlier, answers.outlier)
    proven = proof.label >= 0
    assert torch.equal(proof.label[proven], answers.label[proven])
    assert torch.equal(proof.outlier_radius[proven] > 0, answers.outlier[proven])


def test_an_attack_gets_a_gradient_and_breaks_no_radius(hard):
    images, labels = striped(4, seed=1)
    radius = float(gaussviz.certify(hard, images).radius.min())

    def held(eps):
        *_, last = gaussviz.attack(hard, images, labels, "pgd-l2", eps, 8)
        proof = gaussviz.certify(hard, last.images, samples=60, seed=1)
        return (proof.label == labels) & (proof.radius > 0), (proof.outlier_radius > 0) | (proof.label == 1 - labels)

    assert not held(radius)[1].any()
    assert held(8.0)[1].all()  # the control


def test_radii_are_at_the_size_of_the_images_given(hard):
    images = (striped(2, seed=1)[0] * 256).round() / 256  # so that means of four are exact
    large = images.repeat_interleave(2, dim=2).repeat_interleave(2, dim=3)
    small, doubled = (gaussviz.certify(hard, each, samples=40).radius for each in (images, large))
    assert doubled.tolist() == pytest.approx((2 * small).tolist())
    assert small.all()


def test_a_checkpoint_gives_the_same_answers_and_knows_what_was_seen(hard, parent, mixed, tmp_path):
    checkpoint.save(hard, tmp_path / "hard.safetensors")
    opened = gaussviz.load(tmp_path / "hard.safetensors", module=network())
    assert torch.equal(opened(mixed), hard(mixed))
    assert torch.isin(parent.seen.fitted.hashes, opened.seen.fitted.hashes).all()
    assert not torch.isin(image_hashes(familiar_images(hard).images), opened.seen.fitted.hashes).any()


def test_new_images_are_added_to_those_seen_and_the_original_is_left_alone():
    parent, more = (
        gaussviz.adopt(network(1), striped(40, channels=1), groups="none", listener=SILENT),
        striped(20, 5, channels=1),
    )
    before, card = parent.weights_hash(), parent.card
    grey = gaussviz.harden(parent, more, radius=0.25, listener=SILENT)
    assert (parent.weights_hash(), parent.card, parent.traits.smoothed) == (before, card, False)
    assert torch.isin(
        torch.cat([parent.seen.fitted.hashes, image_hashes(Split.of(*more))]), grey.seen.fitted.hashes
    ).all()
    images, labels = striped(4, seed=1, channels=1)
    assert gaussviz.predict(grey, images).label.tolist() == labels.tolist()


def test_calibration_moves_the_shore_that_the_copies_vote_on(hard):
    moved, images = calibrate(hard, 0.9, listener=SILENT).model, striped(8, seed=1)[0]
    assert gaussviz.predict(moved, images).outlier.sum() >= 6 > 2 >= gaussviz.predict(hard, images).outlier.sum()
    assert not gaussviz.certify(moved, images, samples=30).radius.any()


def test_an_evaluation_states_the_share_certified_at_the_models_radius(hard):
    result = gaussviz.evaluate(hard, only="smoothing", images=4, listener=SILENT).smoothing
    assert (result.built_for, list(result.certified)) == (0.25, ["0.125", "0.25"])
    assert result.certified["0.125"].count >= 3


def test_following_the_exports_instructions_gives_the_models_radius(hard, tmp_path):
    export_onnx(hard, tmp_path / "hard.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "hard.onnx")
    about = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert "fresh standard normal" in about["voting"]
    noise = np.random.default_rng(0).standard_normal((60, *about["noise_shape"]), np.float32)
    (outlier,) = session.run(["outlier"], {"images": FLAT.repeat(60, 1, 1, 1).numpy(), "noise": noise})
    radius = about["sigma"] * norm.ppf(beta.ppf(0.0005, outlier.sum(), 61 - outlier.sum()))
    assert radius == pytest.approx(gaussviz.certify(hard, FLAT, samples=60).outlier_radius.item())


class Stopping(Listener):
    """Counts the training images that are placed, and may stop the run among them."""

    def __init__(self, after=None):
        self.placed, self.after = 0, after

    def stage(self, title, done):
        self.placed += "copies of the training" in title
        if self.after and self.placed > self.after:
            raise KeyboardInterrupt

    def note(self, text):
        pass


def test_a_stopped_run_goes_on_and_makes_the_same_model(parent, hard, tmp_path):
    path, resumed = tmp_path / "resumed.safetensors", Stopping()
    with pytest.raises(KeyboardInterrupt):
        gaussviz.harden(parent, striped(60), path, radius=0.25, listener=Stopping(after=20))
    again = gaussviz.harden(parent, striped(60), path, radius=0.25, listener=resumed)
    assert resumed.placed == hard.card.recipe["fitted_images"] - 20
    assert again.weights_hash() == hard.weights_hash()
    assert not progress_file(path).exists()


def test_progress_of_another_run_is_not_used(tmp_path):
    images = Split.of(torch.ones(2, 1, 1, 1), torch.zeros(2))

    def total(key, each):
        kept = progress.Progress(tmp_path / "file", key, SILENT)
        return kept.each("Work", images, lambda *_: torch.tensor(each)).sum()

    assert (total("one", 1), total("one", 0), total("two", 0)) == (2, 2, 0)


def test_the_command_finds_a_trained_models_folder_and_says_what_was_gained(run, models_folder, tmp_path):
    folder = plant(tmp_path / "colours")
    assert (
        run("train", "--data", folder, "--backbone", "compact", "--size", 16, "--epochs", 2, "--name", "mine")[0] == 0
    )
    status, printed = run("harden", "mine", "--radius", 0.25)
    assert status == 0
    assert all(
        words in printed
        for words in (str(folder), "It proves that radius for", "That has a cost:", "99.9%", "mine-hardened")
    )
    image = familiar_images(gaussviz.load("mine-hardened")).images.take(slice(1)).images[0]
    (tmp_path / "one.png").write_bytes(to_png(image))
    _, (verdict,) = run("inspect", tmp_path / "one.png", "--model", "mine-hardened", "--json")
    assert (verdict["proof"], verdict["probability"]) == ("smoothing", 0.999)
    assert max(verdict["radius"], verdict["outlier_radius"]) > 0
    for arguments, words in {
        ("mine-hardened", "--name", "twice"): "hardened already",
        ("mine", "--name", "mine", "--force"): "another name",
        ("mine", "--name", "far", "--radius", "nan"): "radius must be",
        ("mnist-gauss",): "for photo models",
    }.items():
        status, printed = run("harden", *arguments)
        assert (status, words in printed) == (1, True)
