"""A default evaluation of two adopted networks: its cost beside plain PGD, and its worst case beside AutoAttack's.

Costs are CPU time. The evaluation is the whole command, start-up included, in a process of its own.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from sklearn.linear_model import LogisticRegression
from torch import Tensor, nn

import gaussviz
from benchmarks.plain import LeNet, resnet
from benchmarks.timing import report
from benchmarks.worst_case import PEER, apgd_on
from gaussviz.data.sets import evaluation_split
from gaussviz.evaluation.context import Sample
from gaussviz.inference.features import familiar_images
from gaussviz.models.classifier import Classifier

_SIDE = 64
_BUILDERS = ("benchmarks.plain:LeNet", "benchmarks.plain:resnet")
_COMPARED = 100  # images: as many as a default evaluation attacks


@torch.no_grad()
def _probed_resnet(images: Tensor, labels: Tensor) -> nn.Module:
    network = resnet(pretrained=True).eval()
    fitted = LogisticRegression(max_iter=300).fit(torch.cat([network[:2](part) for part in images.split(100)]), labels)
    network[2].load_state_dict({"weight": torch.tensor(fitted.coef_), "bias": torch.tensor(fitted.intercept_)})
    return network


def _networks() -> Iterator[tuple[str, nn.Module, str, tuple[Tensor, Tensor]]]:
    """Adoption keeps a sixth of the images for the test."""
    yield (
        "LeNet",
        LeNet.like(gaussviz.load("mnist-softmax", "cpu")),
        _BUILDERS[0],
        evaluation_split("mnist").take(slice(6000)),
    )
    photos, labels = evaluation_split("cifar10").take(slice(1510))
    photos = (255 * F.interpolate(photos, _SIDE, mode="bilinear")).round() / 255
    yield "ResNet-18", _probed_resnet(photos[510:], labels[510:]), _BUILDERS[1], (photos[:510], labels[:510])


def _plain_pgd(network: nn.Module, images: Tensor, labels: Tensor, eps: float = 8 / 255) -> float:
    began = time.process_time()
    for originals, classes in zip(images.split(128), labels.split(128), strict=True):
        attacked = originals.clone()
        for _ in range(40):
            (gradient,) = torch.autograd.grad(F.cross_entropy(network(attacked.requires_grad_()), classes), attacked)
            attacked = (
                (attacked.detach() + eps / 16 * gradient.sign()).clamp(originals - eps, originals + eps).clamp(0, 1)
            )
    return time.process_time() - began


def _command(name: str) -> float:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    began, settings = spent(), os.environ | {"GAUSSVIZ_TRUST": ",".join(_BUILDERS), "GAUSSVIZ_DEVICE": "cpu"}
    subprocess.run([sys.executable, "-m", "gaussviz", "evaluate", name], env=settings, check=True, capture_output=True)
    return spent() - began


def _beside_autoattack(name: str, model: Classifier, network: nn.Module) -> None:
    """AutoAttack gets the original network, and its images are judged by the adopted one."""
    images, labels = familiar_images(model).images.take(slice(_COMPARED))
    sample = Sample(model, images, labels, list(range(len(labels))))
    for run in gaussviz.evaluate(model, only="worst-case").worst_case.values():
        assert run.norm
        ours = run.with_outcomes(run.outcomes[:_COMPARED])
        theirs = sample.score(PEER, apgd_on(network, sample.images, sample.labels, run.eps or 0, run.norm))
        counts = "; ".join(
            f"{each.title}: {each.fooled.count} fooled, {each.held.count} held" for each in (ours, theirs)
        )
        report(f"{name}, {ours.held.total} images", counts)


def main(_: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GAUSSVIZ_MODELS"] = folder
        for name, network, builder, data in _networks():
            model = gaussviz.adopt(network, data, name=name, builder=builder, reference=False, device="cpu")
            images, labels = familiar_images(model).images.take()
            plain, whole = _plain_pgd(network.requires_grad_(False), images, labels), _command(name)
            figure = f"{whole:.0f} s, or {whole / plain:.1f} runs of plain 40-step PGD at {plain:.1f} s"
            report(f"Evaluating {name} on {len(labels):,} test images", figure)
            _beside_autoattack(name, model, network)
