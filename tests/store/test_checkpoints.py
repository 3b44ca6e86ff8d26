import json
import pickle
import shutil
from pathlib import Path

import pytest
import safetensors
import safetensors.torch
import torch

import gaussviz
from gaussviz.device import choose_device
from gaussviz.evaluation.cache import stored_evaluation
from gaussviz.models.behaviour import behaviour
from gaussviz.store.catalogue import catalogue
from gaussviz.store.checkpoint import save, stated
from gaussviz.store.denoiser import shipped_denoiser
from gaussviz.training.loop import round_weights
from gaussviz.training.recipes import recipe
from tests.hardening import stripes
from tests.helpers.standins import untrained

FIXTURES = Path(__file__).parents[1] / "fixtures"
RAMP = torch.linspace(0, 1, 144).view(1, 1, 12, 12)


@pytest.mark.parametrize("head", ["softmax", "gauss", "duq", "ddu"])
def test_a_saved_model_opens_whole(head, tmp_path):
    model = untrained(head)
    save(model, tmp_path / "m.safetensors")
    opened = gaussviz.load(tmp_path / "m.safetensors")
    assert torch.equal(opened(RAMP), model(RAMP))
    assert (opened.card, opened.weights_hash(), opened.training) == (model.card, model.weights_hash(), False)


@pytest.mark.parametrize(("name", "expected"), json.loads((FIXTURES / "expected.json").read_text()).items())
def test_files_of_every_released_format_keep_their_answers(name, expected, monkeypatch):
    """The fixtures were written by the release that introduced their format. Never write them again."""
    monkeypatch.syspath_prepend(FIXTURES.with_name("helpers"))
    monkeypatch.setenv("GAUSSVIZ_TRUST", "standins:small_network")
    model = gaussviz.load(FIXTURES / name)
    assert [*model(RAMP)[0].tolist(), gaussviz.outlier_score(model, RAMP).item()] == pytest.approx(expected, rel=1e-4)


def test_weights_that_fit_in_float16_take_half_the_space_and_counters_stay_whole(tmp_path):
    model = untrained(backbone="compact", widths=(64,))
    model.backbone.block1.norm1.num_batches_tracked.fill_(2**24 + 1)
    save(model, tmp_path / "full.safetensors")
    save(model.half().float(), tmp_path / "half.safetensors")
    assert (tmp_path / "half.safetensors").stat().st_size < 0.55 * (tmp_path / "full.safetensors").stat().st_size
    assert gaussviz.load(tmp_path / "half.safetensors").weights_hash() == model.weights_hash()


def test_kernels_rounded_to_float8_take_a_quarter_and_come_back_whole(tmp_path):
    model = untrained(backbone="compact", widths=(64,))
    save(model, tmp_path / "full.safetensors")
    whiten, kernel = model.backbone.whiten.weight.half(), model.backbone.block1.conv2.weight.clone()
    round_weights(model, recipe("cifar10-at"))
    save(model, tmp_path / "small.safetensors")
    assert (tmp_path / "small.safetensors").stat().st_size < 0.3 * (tmp_path / "full.safetensors").stat().st_size
    assert gaussviz.load(tmp_path / "small.safetensors").weights_hash() == model.weights_hash()
    assert torch.equal(model.backbone.whiten.weight, whiten.float())
    assert 0 < (model.backbone.block1.conv2.weight - kernel).norm() < 0.05 * kernel.norm()


def with_card(content, path, **changes):
    path.write_bytes(content)
    with safetensors.safe_open(path, "pt") as file:
        card = json.loads(file.metadata()["gaussviz"])
    return safetensors.torch.save(safetensors.torch.load(content), {"gaussviz": json.dumps(card | changes)})


HUGE = {"backbone": "lenet", "head": "gauss", "dim": 10**10}
SPOILERS = {
    "empty": (lambda content, path: b"", "damaged"),
    "cut short": (lambda content, path: content[:-100], "damaged"),
    "a flipped bit": (lambda content, path: content[:-9] + bytes([content[-9] ^ 1]) + content[-8:], "checksum"),
    "foreign": (lambda content, path: safetensors.torch.save({"w": torch.ones(1)}), "another program"),
    "newer": (lambda content, path: with_card(content, path, format_version=99, novelty=1), "newer gaussviz"),
    "bad card": (lambda content, path: with_card(content, path, classes=7), "card cannot be read"),
    "huge images": (lambda content, path: with_card(content, path, shape=[1, 2048, 2048]), "largest allowed"),
    "another network": (lambda content, path: with_card(content, path, architecture=HUGE), "do not fit"),
}


@pytest.mark.parametrize(("spoil", "cause"), SPOILERS.values(), ids=SPOILERS)
def test_a_bad_checkpoint_gets_its_sentence_and_the_list_survives(spoil, cause, models_folder):
    path = models_folder / "mine.safetensors"
    save(untrained(), path)
    path.write_bytes(spoil(path.read_bytes(), path))
    with pytest.raises(gaussviz.InputError, match=f"mine.safetensors .*{cause}"):
        gaussviz.load("mine")
    assert "mnist-gauss" in catalogue()[0]


ISLANDS = {"bank": 10**5, "outliers": 1, "held_out": 1}
ENDLESS = {"model_type": "vit", "num_hidden_layers": 10**9, "hidden_size": 12}
GREEDY = [
    {"backbone": "lenet", "dim": 10**30},
    {"backbone": "lenet", "head": "ddu", "dim": 12_000},
    {"backbone": "compact", "widths": [5000, 5000, 2**62]},
    {"backbone": "plain", "widths": [20_000, 20_000, 2**62]},
    {"backbone": "torchvision", "name": "regnet_y_128gf", "last": "fc", "widths": [4]},
    {"backbone": "custom", "name": "standins:small_network", "widths": [12_000], "islands": ISLANDS},
    {"backbone": "transformers", "config": ENDLESS, "widths": [4]},
]


@pytest.mark.parametrize("changes", GREEDY, ids=lambda changes: changes["backbone"])
def test_a_card_that_asks_for_more_than_its_file_holds_is_refused_before_that_is_made(changes, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FIXTURES.with_name("helpers"))
    monkeypatch.setenv("GAUSSVIZ_TRUST", "standins:small_network")
    save(model := untrained(), path := tmp_path / "m.safetensors")
    path.write_bytes(with_card(path.read_bytes(), path, architecture=model.card.architecture.model_dump() | changes))
    with torch.profiler.profile(profile_memory=True) as profile, pytest.raises(gaussviz.InputError, match="do not fit"):
        gaussviz.load(path)
    assert sum(max(0, event.self_cpu_memory_usage) for event in profile.events()) < 100e6


@pytest.mark.parametrize("shape", [(2, 32, 32), (3, 1, 1), (3, 1, 1024)])
def test_a_card_with_an_impossible_shape_is_refused_when_it_is_opened(shape, tmp_path):
    save(gaussviz.load("cifar10-gauss"), path := tmp_path / "m.safetensors")
    path.write_bytes(with_card(path.read_bytes(), path, shape=shape))
    with pytest.raises(gaussviz.InputError, match="is damaged"):
        gaussviz.load(path)


def test_a_pickle_is_never_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return Path.touch, (tmp_path / "ran",)

    (tmp_path / "m.pt").write_bytes(pickle.dumps(Touch()))
    with pytest.raises(gaussviz.InputError, match="not a safetensors file"):
        gaussviz.load(tmp_path / "m.pt")
    assert not (tmp_path / "ran").exists()


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("No space left")

    path = tmp_path / "m.safetensors"
    save(untrained(seed=1), path)
    monkeypatch.setattr("os.fsync", full)
    with pytest.raises(OSError, match="No space"):
        save(untrained(seed=2), path)
    assert gaussviz.load(path).weights_hash() == untrained(seed=1).weights_hash()
    assert list(tmp_path.iterdir()) == [path]


def test_an_unknown_name_lists_the_models():
    with pytest.raises(gaussviz.InputError, match=r"'mnist-gaus'.*mnist-gauss"):
        gaussviz.load("mnist-gaus")


@pytest.mark.parametrize(("cuda", "mps", "chosen"), [(True, True, "cuda"), (False, True, "cpu"), (False, False, "cpu")])
def test_device_order_and_override(cuda, mps, chosen, monkeypatch):
    monkeypatch.delenv("GAUSSVIZ_DEVICE")
    monkeypatch.setattr("torch.cuda.is_available", lambda: cuda)
    monkeypatch.setattr("torch.backends.mps.is_available", lambda: mps)
    monkeypatch.setattr("gaussviz.device._works", lambda _: True)
    assert (choose_device().type, choose_device("cpu").type) == (chosen, "cpu")
    with pytest.raises(gaussviz.InputError, match="'abacus' is not available"):
        choose_device("abacus")


def test_a_models_folder_of_format_3_keeps_its_answers_samples_and_results(models_folder, monkeypatch):
    """Release 0.3.0 wrote the folder, and printed the answers and the figures."""
    shutil.copytree(FIXTURES / "format3-models", models_folder, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(FIXTURES.with_name("helpers"))
    monkeypatch.setenv("GAUSSVIZ_TRUST", "standins:small_network")
    model, then = gaussviz.load("format3-adopted"), json.loads((FIXTURES / "format3-figures.json").read_text())
    assert model(RAMP)[0].tolist() == pytest.approx([-119.00788, -123.21725, -123.24530], rel=1e-4)

    def within(old, new):
        return all(within(old[key], new[key]) for key in old) if isinstance(old, dict) else old == new

    now = stored_evaluation(model.card, model.weights_hash(), behaviour(model)).to_dict()
    assert within({key: then[key] for key in then.keys() - {"worst_case", "certificates"}}, now)
    assert (now["worst_case"], now["certificates"]) == ({}, None)  # the search has changed since
    assert within(
        then["accuracy"]["correct"], gaussviz.evaluate(model, only="accuracy").to_dict()["accuracy"]["correct"]
    )


@pytest.mark.parametrize(("kind", "tolerance"), [("grown", 1e-4), ("hardened", 0.1)])
def test_format_4_keeps_its_answers(kind, tolerance, tmp_path):
    """A hardened model's confidence is that of a typical noisy copy, and more copies are drawn now."""
    path = next(FIXTURES.glob(f"format4-{kind}*.safetensors"))
    if kind == "hardened":  # the fixture leaves out the shipped denoiser, for its size
        denoiser = shipped_denoiser(torch.device("cpu")).state_dict(prefix="noise.denoiser.")
        tensors, metadata = safetensors.torch.load_file(path) | denoiser, {"gaussviz": stated(path)}
        safetensors.torch.save_file(tensors, path := tmp_path / "whole.safetensors", metadata)
    model = gaussviz.load(path, module=stripes.network())
    found = gaussviz.predict(model, torch.cat([stripes.striped(2, seed=1)[0], torch.full((1, 3, 16, 16), 0.5)]))
    label, confidence, outlier = json.loads((FIXTURES / "format4-answers.json").read_text())[kind]
    assert (found.label.tolist()[:2], found.outlier.tolist()) == (label[:2], outlier)
    assert found.confidence.tolist() == pytest.approx(confidence, abs=tolerance)
    assert ("test_rejected" in model.card.results) == (kind == "grown")  # the other was counted under an earlier vote
