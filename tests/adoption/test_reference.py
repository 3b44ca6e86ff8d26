"""A user's network gives the class, and a frozen backbone says how strange the image is."""

import math

import numpy as np
import onnxruntime
import pytest
import torch

import gaussviz
from gaussviz.adoption import reference_network
from gaussviz.attacks.corruptions import blur, low_contrast
from gaussviz.export.to_onnx import export_onnx
from gaussviz.listener import SILENT
from gaussviz.models.island_features import DAMAGE
from tests.helpers.standins import Heard
from tests.helpers.toy_backbone import use_toy
from tests.helpers.trees import COLOURS, colour_means, picture

BUILDER = "tests.helpers.trees:colour_means"


def coloured(count, seed):
    labels = torch.arange(count) % 3
    pictures = [picture(COLOURS[("blue", "green", "red")[k]], (64, 64), seed + n) for n, k in enumerate(labels)]
    return torch.from_numpy(np.stack(pictures)).permute(0, 3, 1, 2) / 255, labels


def adopted(data=None, **options):
    plain = {"mean": [0], "std": [1], "builder": BUILDER, "listener": SILENT}
    return gaussviz.adopt(colour_means(), data or coloured(120, 0), **plain | options)


@pytest.fixture(scope="module", autouse=True)
def _toy():
    with pytest.MonkeyPatch.context() as patch:
        use_toy(patch)
        yield


@pytest.fixture(scope="module")
def model(_toy):
    return adopted()


def striped(images):
    """With the same mean colour in each quarter, which is all that the network reads."""
    return (images + 0.19 * (torch.arange(64) // 4 % 2 * 2 - 1)).clamp(0, 1)


def test_it_rejects_what_the_network_cannot_see_and_keeps_every_answer(model):
    images, _ = coloured(60, 1000)
    every = torch.cat([images, striped(images), torch.rand(30, 3, 64, 64, generator=torch.Generator().manual_seed(0))])
    assert torch.equal(gaussviz.predict(model, every).label, colour_means()(every).argmax(dim=1))
    assert gaussviz.predict(model, images).outlier.sum() <= 9
    assert gaussviz.predict(model, striped(images)).outlier.all()
    assert adopted(reference=False).card.architecture.reference is None


def test_it_says_what_it_costs_and_opens_again(models_folder):
    saved = adopted(name="paired", listener=(heard := Heard()))
    assert any("MB to the export; --no-reference" in note for note in heard.notes)
    images = coloured(3, 2000)[0]
    assert torch.equal(gaussviz.load("paired", module=colour_means())(images), saved(images))


def test_a_failed_download_names_the_way_round_it(monkeypatch):
    def offline(_):
        raise gaussviz.InputError("It could not be downloaded.")

    monkeypatch.setattr(reference_network, "download_backbone", offline)
    with pytest.raises(gaussviz.InputError, match="downloaded; --no-reference adopts without"):
        adopted()


def test_the_proof_is_the_networks_own_and_an_attack_goes_through_both(model):
    images, labels = coloured(3, 3000)
    own = gaussviz.certify(colour_means(), images).radius
    assert gaussviz.certify(model, images).radius.tolist() == pytest.approx(own.tolist(), rel=1e-3)
    steps = gaussviz.attack(model, images, labels, eps=0.7, steps=20, target=(targets := (labels + 1) % 3))
    assert torch.stack([colour_means()(step.images).argmax(dim=1) == targets for step in steps]).any(dim=0).all()
    *_, last = gaussviz.attack(model, striped(images), -torch.ones(3).long(), eps=0.2, steps=100, target=labels)
    assert (gaussviz.outlier_score(model, last.images) < gaussviz.outlier_score(model, striped(images))).all()


def test_the_report_counts_the_networks_own_changed_answers(model):
    """Red is 150 levels above the other colours, so 60 each way cannot turn it and 100 can."""
    images, labels = coloured(6, 4000)
    red = images[labels == 2], labels[labels == 2]
    found = gaussviz.evaluate(model, red, "worst-case", eps=[60 / 255, 100 / 255], listener=SILENT).worst_case
    assert [each.answer_changed.count for each in found.values()] == [0, 2]


@pytest.mark.slow
def test_it_gains_a_class_is_hardened_and_is_exported(model, tmp_path):
    images = coloured(90, 5000)[0][::3]
    grown = gaussviz.add_class(model, 0.6 * images[:24], "dark", listener=SILENT)
    assert gaussviz.predict(grown, torch.cat([0.6 * images[24:], images[24:]])).label.tolist() == [3] * 6 + [0] * 6
    hardened = gaussviz.harden(model, coloured(120, 0), radius=0.1, listener=SILENT)
    assert gaussviz.predict(hardened, images[:2]).label.tolist() == [0, 0]
    export_onnx(model, tmp_path / "paired.onnx")
    both = torch.cat([images[:1], striped(images[:1])]).numpy()
    (outlier,) = onnxruntime.InferenceSession(tmp_path / "paired.onnx").run(["outlier"], {"images": both})
    assert outlier.tolist() == [0, 1]


def shaded(count, seed):
    """Darker to the left, so that something is left of them after a blur."""
    images, labels = coloured(count, seed)
    return images * torch.linspace(0.1, 0.95, 64), labels


@pytest.mark.parametrize("normalisation", [{}, {"mean": [0.5], "std": [0.25]}])
def test_a_damaged_image_is_rejected_and_the_damage_is_named(normalisation):
    model, images = adopted(shaded(120, 0), **normalisation), shaded(6, 6000)[0]
    burnt = torch.cat([torch.ones(6, 3, 20, 64), images[:, :, 20:]], dim=2)
    scores = model.islands.damage(model.trunk.embed(burnt))
    assert scores[:, 1].tolist() == pytest.approx([math.log(20 / 64 + 0.03)] * 6, abs=1e-3)
    damaged = {"blurred": blur(images, 0.03, None), "overexposed": burnt, "faint": low_contrast(images, 0.25, None)}
    assert gaussviz.predict(model, torch.cat(list(damaged.values()))).outlier.all()
    assert gaussviz.explain(model, damaged["blurred"][1]).reason.endswith("more blurred than the training images.")
    for column, each in enumerate(damaged.values()):
        features = model.trunk.embed(each)
        assert (model.islands.signs(features, model.logits(features))[:, DAMAGE:].argmax(dim=1) == column).all()


def test_a_rare_class_that_is_always_soft_is_not_rejected_for_that():
    def with_soft_blue(images, labels):
        return torch.where((labels == 0).view(-1, 1, 1, 1), blur(images, 0.03, None), images), labels

    images, labels = with_soft_blue(*shaded(600, 0))
    kept = (labels > 0) | (torch.arange(600) < 48)
    model = adopted((images[kept], labels[kept]))
    assert gaussviz.predict(model, with_soft_blue(*shaded(90, 7000))[0][::3]).outlier.sum() <= 10
