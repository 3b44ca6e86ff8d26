"""40 steps of L∞ PGD on digits and photos, beside foolbox and advertorch on the same weights in a plain network.

A CPU with bfloat16 runs it all again with only AVX2, as most laptops have.
"""

import copy
import os
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from functools import partial

import foolbox
import timm
import torch
from torch import Tensor, nn

import gaussviz
from benchmarks.plain import LeNet
from benchmarks.timing import race, report
from gaussviz.attacks.advertorch_attacks import attacks as advertorch
from gaussviz.data.sets import evaluation_split
from gaussviz.device import has_bfloat16
from gaussviz.listener import SILENT
from gaussviz.models.classifier import Classifier
from gaussviz.store.samples import image_set

STEPS = 40
ONLY_AVX2 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def ours(model: Classifier, images: Tensor, labels: Tensor, eps: float) -> Callable[[], Tensor]:
    objective = "pull" if model.head.has_sea else "push"  # a push would only take the image out to sea
    attack = partial(gaussviz.attack, model, images, labels, "pgd-linf", eps, STEPS, step_size=eps / 10)
    return lambda: deque(attack(objective=objective), 1)[0].images


def compare(
    title: str, model: Classifier, plain: nn.Module, images: Tensor, labels: Tensor, eps: float, runs: int
) -> None:
    boxed = foolbox.PyTorchModel(plain, (0, 1), device=model.device)
    fool = foolbox.attacks.LinfPGD(abs_stepsize=eps / 10, steps=STEPS, random_start=False)
    adversary = advertorch.LinfPGDAttack(plain, None, eps, STEPS, eps / 10, rand_init=False)
    contestants = {
        "gaussviz": ours(model, images, labels, eps),
        "foolbox": lambda: fool.run(boxed, images, labels, epsilon=eps),
        "advertorch": lambda: adversary.perturb(images, labels),
    }
    times = race(contestants, runs)
    for name, (seconds, found) in times.items():
        report(f"{title}, {name}", f"{seconds:.2f} s, {int((model(found).argmax(dim=1) != labels).sum())} wrong")
    own, *peers = (each.seconds for each in times.values())
    report(title, f"{min(peers) / own:.1f} times as fast as the faster peer")


def plain_copy(model: Classifier) -> nn.Module:
    """A softmax model's own layers in a row, as its user would have them."""
    plain = copy.deepcopy(nn.Sequential(model.normalise, model.backbone, model.head.get_submodule("linear")))
    return plain.to(memory_format=torch.contiguous_format).requires_grad_()


def _adopted_resnet(runs: int) -> None:
    found = image_set("photos", (3, 224, 224))
    assert found
    photos, network = found.images.take().images, timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    model = gaussviz.adopt("resnet18.a1_in1k", (photos, ["photo"] * len(photos)), listener=SILENT)  # type: ignore[arg-type]
    images = photos[:8].to(model.device)
    plain = nn.Sequential(model.normalise, network.to(model.device)).eval()
    compare("PGD on an adopted ResNet-18, 8 photos", model, plain, images, plain(images).argmax(dim=1), 4 / 255, runs)


def main(runs: int) -> None:
    model = gaussviz.load("mnist-softmax")
    images, labels = (part[:500].to(model.device) for part in evaluation_split("mnist"))
    compare("PGD on 500 digits", model, LeNet.like(model), images, labels, 0.1, runs)
    model = gaussviz.load("cifar10-softmax")
    images, labels = (part[:64].to(model.device) for part in evaluation_split("cifar10"))
    compare("PGD on the compact network, 64 photos", model, plain_copy(model).eval(), images, labels, 2 / 255, runs)
    _adopted_resnet(runs)
    if model.device.type == "cpu" and has_bfloat16(model.device):
        print("With only AVX2:", flush=True)  # the libraries read these settings once, so it takes a new process
        command = [sys.executable, "-m", "benchmarks", "pgd", "--runs", str(runs)]
        subprocess.run(command, env=os.environ | ONLY_AVX2, check=True)
