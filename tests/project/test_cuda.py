"""A GPU gives the CPU's answers. These tests exist only where there is one."""

import pytest
import torch

import gaussviz
from gaussviz.data.images import Split
from gaussviz.training.loop import train
from gaussviz.training.recipes import recipe
from tests.helpers.standins import OnEpoch, data_of

pytestmark = pytest.mark.cuda


@pytest.mark.parametrize("name", ["mnist-certified", "mnist-gauss", "mnist-duq", "mnist-softmax"])
def test_certificates_match_the_cpus_under_tf32_and_autocast(name, digits, monkeypatch):
    monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)
    images = digits.images[:200]
    with torch.autocast("cuda", torch.bfloat16):
        proof = gaussviz.certify(gaussviz.load(name, "cuda"), images)
    assert torch.allclose(proof.radius, gaussviz.certify(gaussviz.load(name), images).radius, rtol=1e-8, atol=1e-12)


def test_an_evaluation_matches_the_cpus(gauss):
    models = (gaussviz.load("mnist-gauss", "cuda"), gauss)
    ours, theirs = (gaussviz.evaluate(model, only="accuracy,paper", images=40, recompute=True) for model in models)
    assert ours.accuracy.correct.count == pytest.approx(theirs.accuracy.correct.count, abs=2)
    assert ours.paper.worst["pgd-linf"].fooled.count == pytest.approx(
        theirs.paper.worst["pgd-linf"].fooled.count, abs=2
    )


@pytest.mark.parametrize("name", ["mnist-gauss", "mnist-at", "mnist-duq", "fashion-ddu", "mnist-certified"])
def test_every_method_learns(name, digits):
    images, labels = validation = digits.take(slice(9000, None))
    model = train(recipe(name, epochs=3), data_of(digits.take(slice(9000)), validation), torch.device("cuda"))
    assert (model(images).argmax(dim=1).cpu() == labels).float().mean() > 0.8


def test_small_data_stays_on_the_gpu_and_a_resnet_learns_in_mixed_precision(digits):
    colour = digits._replace(images=digits.images.expand(-1, 3, -1, -1))
    assert Split.of(*colour).resident(torch.device("cuda")).pixels.is_cuda
    chosen, epochs = recipe("paper-cifar10-gauss", warmup_epochs=2, epochs=2, flip=False, shift=1), []
    train(
        chosen,
        data_of(colour.take(slice(9000)), colour.take(slice(9000, None))),
        torch.device("cuda"),
        OnEpoch(epochs.append),
    )
    assert epochs[-1].validation_accuracy > 0.8
