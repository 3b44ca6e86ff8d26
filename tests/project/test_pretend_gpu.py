"""Every path through the library keeps its tensors on one device, and gives the CPU's answers there."""

import pytest
import torch

import gaussviz
from gaussviz.attacks.registry import ATTACKS
from gaussviz.detectors import DETECTORS
from gaussviz.device import device_for_threads
from gaussviz.inference.calibration import calibrate
from gaussviz.inference.user_images import images_for
from gaussviz.listener import QUIET
from gaussviz.training.loop import train
from gaussviz.training.pipeline import finish
from gaussviz.training.recipes import recipe
from tests.adoption.test_adoption import Net
from tests.helpers.pretend_gpu import PretendGpu
from tests.helpers.standins import data_of
from tests.helpers.trees import COLOURS, colour_means, plant


@pytest.fixture(params=["cuda", "mps"])
def device(request, monkeypatch):
    for name, value in {
        "torch.cuda.mem_get_info": lambda _: (2**30, 2**30),
        "torch.cuda.is_bf16_supported": lambda **_: False,
        "torch.cuda.get_rng_state": lambda _: None,
        "torch.cuda.set_rng_state": lambda *_: None,
    }.items():
        monkeypatch.setattr(name, value)
    monkeypatch.setattr("gaussviz.device._works", lambda _: True)
    with PretendGpu(request.param) as gpu:
        yield gpu.device


def test_it_refuses_what_a_real_one_does(device):
    there, here = torch.ones(2, device=device), torch.ones(2)
    assert ((there + there).device, there.cpu().device.type, here.to(there).device) == (device, "cpu", device)
    for mistake in (
        lambda: there + here,
        there.numpy,
        lambda: here[there > 0],
        lambda: torch.rand(2, device=device, generator=torch.Generator()),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            mistake()


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-duq", "fashion-ddu"])
def test_verdicts_attacks_and_proofs(name, device, digits):
    ours, theirs, (images, labels) = gaussviz.load(name, device), gaussviz.load(name), digits.take(slice(3))
    calls = [
        lambda model: gaussviz.predict(model, images).confidence,
        lambda model: gaussviz.certify(model, images).radius,
    ]
    calls += [lambda model, name=name: gaussviz.outlier_score(model, images, name) for name in (None, *DETECTORS)]
    for method in ATTACKS if name == "mnist-gauss" else ["pgd-l2"]:
        calls.append(
            lambda model, method=method: next(gaussviz.attack(model, images, labels, method, 0.1, 2, seed=0)).features
        )
    assert ours.device == device
    for call in calls:
        assert torch.allclose(call(ours), call(theirs), atol=1e-4)


@pytest.mark.slow
def test_an_evaluation_a_map_and_the_slower_proofs(device, digits, models_folder):
    model, (images, labels) = gaussviz.load("mnist-gauss", device), digits.take(slice(2))
    assert gaussviz.evaluate(model, (images, labels)).accuracy.correct.count == 2
    assert gaussviz.island_map(model).confidence.max() > 0.9
    assert (gaussviz.certify(model, images[:1], norm="linf", method="bounds").radius > 0).all()
    assert gaussviz.certify(model, images, method="smoothing", sigma=0.1, samples=50).label.tolist() == [7, 2]


@pytest.mark.parametrize(
    "name", ["mnist-gauss-2d", "mnist-at", "mnist-duq", "fashion-ddu", "fashion-gauss", "fashion-certified"]
)
def test_training(name, device, digits):
    chosen, data = recipe(name, epochs=1), data_of(digits.take(slice(40)), digits.take(slice(40, 80)))
    model = train(chosen.model_copy(update={"warmup_epochs": min(chosen.warmup_epochs, 1)}), data, device)
    finish(model, data, QUIET)
    assert (model.device, model.card.results["test_images"]) == (device, 40)


def test_the_apps_threads_never_share_mps(device, monkeypatch):
    monkeypatch.setenv("GAUSSVIZ_DEVICE", device.type)
    assert device_for_threads().type == {"cuda": "cuda", "mps": "cpu"}[device.type]


def test_adoption_and_calibration(device, tmp_path, models_folder):
    model = gaussviz.adopt(
        Net(), plant(tmp_path / "colours", dict.fromkeys(COLOURS, 12)), name="mine", epochs=1, device=device
    )
    assert (model.device, model.card.results["test_accuracy"]) == (device, 1)
    assert calibrate(model, 0.5).model.head.gamma[0] > model.head.gamma[0]


@pytest.mark.slow
def test_what_is_made_from_a_model_and_what_is_found_with_it(device, tmp_path, models_folder, monkeypatch):
    monkeypatch.setattr("gaussviz.hardening.fitting._DRAWS", 50)
    monkeypatch.setattr("gaussviz.hardening.harden._PROVEN", (1, 1))
    folder, fresh = (
        plant(tmp_path / name, dict.fromkeys(COLOURS, 12), seed) for name, seed in (("own", 0), ("fresh", 99))
    )
    yellow = plant(tmp_path / "new", {"yellow": 12}, colours={"yellow": (210, 200, 40)})
    model = gaussviz.adopt(colour_means(), folder, device=device)
    grown = gaussviz.add_class(model, yellow, "yellow")
    assert (grown.device, grown.card.results["added_held"] > 0.5) == (device, True)
    assert gaussviz.explore(model, yellow).drifted
    assert len(gaussviz.compare(model, grown, fresh).pairs) == 36
    assert "<svg" in gaussviz.archipelago(grown)._repr_svg_()
    hard = gaussviz.harden(grown, radius=0.1)
    images = images_for(hard, fresh / "red", labelled=False).images.take(slice(2)).images
    assert (hard.device, gaussviz.predict(hard, images).label.tolist()) == (device, [2, 2])
    assert gaussviz.certify(calibrate(hard, 0.01, fresh).model, images, samples=20).radius.any()
    assert [gaussviz.explain(each, images[0]).label for each in (model, hard)] == ["red", "red"]
