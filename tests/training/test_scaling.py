"""What a GPU or a cluster needs, as far as a CPU can show it."""

import os
import subprocess
import sys

import pytest
import torch

import gaussviz
from gaussviz.data.images import Split
from gaussviz.models.classifier import Classifier
from gaussviz.paper.protocol import paper_attack
from gaussviz.training.loop import _steps, starting_model, train
from gaussviz.training.methods import METHODS
from gaussviz.training.recipes import recipe
from gaussviz.training.step import Gradient
from tests.helpers.standins import data_of, untrained
from tests.helpers.trees import plant

CPU = torch.device("cpu")
TWO = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--standalone"]
RUN = """
import sys, torch
from tests.helpers.standins import OnEpoch, data_of
from gaussviz.data.sets import evaluation_split
from gaussviz.listener import Listener
from gaussviz.store.checkpoint import save
from gaussviz.training import distributed
from gaussviz.training.loop import train
from gaussviz.training.recipes import recipe
from gaussviz.training.pipeline import finish

def main(folder):
    digits = evaluation_split("mnist")
    data = data_of(digits.take(slice(203)), digits.take(slice(300, 501)))
    with distributed.process_group(torch.device("cpu")) as device:
        for name in ("mnist-gauss", "mnist-duq", "fashion-ddu"):
            chosen, laps = recipe(name, epochs=1, jitter=0, batch_size=51, warmup_epochs=int("ddu" not in name)), []
            model = train(chosen, data, device, OnEpoch(laps.append))
            finish(model, data, Listener())
            model.card.results["loss"] = laps[-1].loss
            save(model, f"{folder}/{name}-{distributed.size()}-{distributed.rank()}.safetensors")

if __name__ == "__main__":
    main(sys.argv[1])
"""


def launch(*arguments):
    settings = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "OMP_NUM_THREADS": "1",
        "GLOO_SOCKET_IFNAME": "lo",
    }
    subprocess.run([*TWO, "--local-addr=127.0.0.1", *map(str, arguments)], check=True, env=settings, timeout=300)


@pytest.fixture
def in_float32(monkeypatch):
    """bfloat16 rounds each piece of a batch its own way. Pieces of under 32 images, as two processes have, avoid it."""
    monkeypatch.setattr("gaussviz.training.methods.base.has_bfloat16", lambda _: False)


@pytest.mark.slow
def test_two_processes_train_what_one_does(tmp_path, in_float32):
    (tmp_path / "job.py").write_text(RUN)
    launch(tmp_path / "job.py", tmp_path)
    names = {"__name__": "alone"}
    exec(RUN, names)
    names["main"](tmp_path)
    for name in ("mnist-gauss", "mnist-duq", "fashion-ddu"):
        alone, first, second = (gaussviz.load(tmp_path / f"{name}-{who}.safetensors") for who in ("1-0", "2-0", "2-1"))
        assert first.weights_hash() == second.weights_hash()
        assert first.card.results == pytest.approx(alone.card.results, rel=1e-3)
        for key, value in alone.state_dict().items():
            if "whiteners" not in key:  # an eigenvector's sign is arbitrary
                assert torch.allclose(first.state_dict()[key], value, rtol=1e-2, atol=1e-4), key


@pytest.mark.slow
def test_the_command_runs_under_torchrun(tmp_path, models_folder):
    launch("-m", "gaussviz", "train", f"--data={plant(tmp_path / 'colours')}", "--epochs=2")
    assert gaussviz.load("colours-gauss").card.results["test_accuracy"] > 0.9


def short_of_memory(monkeypatch, most):
    embed = Classifier.embed

    def frugal(model, images):
        if len(images) > most:
            raise torch.OutOfMemoryError
        return embed(model, images)

    monkeypatch.setattr(Classifier, "embed", frugal)


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-duq"])
def test_training_splits_a_batch_that_does_not_fit_and_ends_the_same(name, digits, monkeypatch, in_float32):
    chosen = recipe(name, epochs=1, warmup_epochs=1, batch_size=50)
    data = data_of(digits.take(slice(200)), digits.take(slice(200, 300)))
    roomy = train(chosen, data, CPU).state_dict()
    short_of_memory(monkeypatch, 20)
    assert all(
        torch.allclose(value, roomy[key], atol=1e-4) for key, value in train(chosen, data, CPU).state_dict().items()
    )
    short_of_memory(monkeypatch, 1)
    with pytest.raises(gaussviz.InputError, match="too little memory"):
        train(chosen, data, CPU)


def test_an_attack_splits_a_batch_that_does_not_fit_and_ends_the_same(digits, monkeypatch):
    model, (images, labels) = gaussviz.load("mnist-certified"), digits.take(slice(30))
    *_, roomy = gaussviz.attack(model, images, labels, "pgd-l2", 2.0, 5, objective="pull")
    short_of_memory(monkeypatch, 8)
    *_, tight = gaussviz.attack(model, images, labels, "pgd-l2", 2.0, 5, objective="pull")
    assert torch.allclose(tight.images, roomy.images, atol=1e-3)


@pytest.mark.parametrize(
    "attack",
    [
        lambda model, *batch: next(gaussviz.attack(model, *batch, "cw", steps=10)).images,
        lambda model, *batch: paper_attack(model, *batch, "pgd-l2", 2.0, seed=None),
    ],
    ids=["cw", "paper"],
)
def test_advertorchs_attacks_split_a_batch_too(attack, digits, monkeypatch):
    model, batch = gaussviz.load("mnist-gauss"), digits.take(slice(12))
    roomy = attack(model, *batch)
    short_of_memory(monkeypatch, 8)
    assert torch.allclose(attack(model, *batch), roomy, atol=0.02)
    assert (roomy - batch.images).abs().max() > 0.05


@pytest.mark.parametrize(
    "name", ["mnist-gauss", "mnist-at", "mnist-duq", "fashion-ddu", "cifar10-softmax", "cifar10-certified"]
)
def test_no_training_step_reads_a_value_back_from_the_device(name):
    """The meta device holds no values, so any such reading, which on a GPU is a wait, raises."""
    chosen = recipe(name, batch_size=16, epochs=1)
    images = torch.rand(16, 3, 32, 32) if "cifar" in name else torch.rand(16, 1, 28, 28)
    data = data_of(*[Split.of(images, torch.arange(16) % 10).take()] * 2)
    method = METHODS[chosen.method](starting_model(chosen, data).to("meta"), chosen)
    ((done, loss),) = _steps(method, method.optimisers(), Gradient(method), data.training, 0, range(1))
    assert (done, loss.device.type) == (1, "meta")


def test_a_thousand_wide_classes_give_the_distances_of_the_definition():
    model = untrained(classes=1000, dim=64)
    features = torch.randn(300, 64, generator=torch.Generator().manual_seed(0))
    expected = -torch.cdist(features.double(), model.head.centroids.double()).square()
    assert torch.allclose(model.scores_all(features).double(), expected, rtol=1e-6)
