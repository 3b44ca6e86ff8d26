"""40 steps of L∞ PGD on 1,000 digits, beside foolbox and advertorch on the same weights in a plain LeNet."""

from collections import deque
from collections.abc import Callable

import foolbox
from torch import Tensor, nn

import gaussviz
from benchmarks.plain import LeNet
from benchmarks.timing import race, report
from gaussviz.attacks.advertorch_attacks import attacks as advertorch
from gaussviz.data.sets import evaluation_split
from gaussviz.models.classifier import Classifier

STEPS = 40


def ours(model: Classifier, images: Tensor, labels: Tensor, eps: float) -> Callable[[], Tensor]:
    return lambda: (
        deque(gaussviz.attack(model, images, labels, "pgd-linf", eps, STEPS, step_size=eps / 10), 1)[0].images
    )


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


def main(runs: int) -> None:
    model = gaussviz.load("mnist-softmax")
    images, labels = (part[:1000].to(model.device) for part in evaluation_split("mnist"))
    compare("PGD on 1,000 digits", model, LeNet.like(model), images, labels, 0.1, runs)
