"""The worst case on 1,000 digits and on 20 photos, beside AutoAttack's APGD-CE and APGD-T on the same model object.

Only accepted mistakes count.
"""

from collections.abc import Callable
from functools import partial

import torch
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from torch import Tensor, nn

import gaussviz
from benchmarks.timing import race, report
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.data.sets import evaluation_split
from gaussviz.models.classifier import Classifier

EPS = 0.1
PEER = "APGD-CE and APGD-T"


class SeaCountsAsRight(nn.Module):
    """APGD stops at the first wrong top class, even at sea. These logits name a wrong class only if it accepts."""

    def __init__(self, model: Classifier, label: int) -> None:
        super().__init__()
        self.model, self.label = model, label

    def forward(self, images: Tensor) -> Tensor:
        scores = self.model.head.scores(self.model.embed(images))
        own = torch.arange(scores.shape[1], device=scores.device) == self.label
        return torch.where(own & self.model.head.has_sea, scores.clamp(min=self.model.head.log_tau), scores)


def apgd_on(network: nn.Module, images: Tensor, labels: Tensor, eps: float = EPS, norm: str = "linf") -> Tensor:
    """For a network that returns the logits of ten classes or more."""
    found = images.clone()
    settings = {"n_iter": 100, "norm": norm.capitalize(), "eps": eps, "seed": 0, "device": images.device}
    for adversary in (APGDAttack(network, loss="ce", **settings), APGDAttack_targeted(network, **settings)):
        if (standing := network(found).argmax(dim=1) == labels).any():
            found[standing] = adversary.perturb(images[standing], labels[standing])
    return found


def apgd(model: Classifier, images: Tensor, labels: Tensor, eps: float = EPS, norm: str = "linf") -> Tensor:
    found = images.clone()
    for label in labels.unique().tolist():
        own = labels == label
        found[own] = apgd_on(SeaCountsAsRight(model, label).eval(), images[own], labels[own], eps, norm)
    return found


def _compare(name: str, runs: int, count: int = 1000, eps: float = EPS) -> None:
    model = gaussviz.load(name)
    images, labels = (part[:count].to(model.device) for part in evaluation_split(model.card.data))
    contestants: dict[str, Callable[..., Tensor]] = {
        "gaussviz, quick": partial(gaussviz.worst_case, thorough=False),
        "gaussviz, thorough": partial(gaussviz.worst_case, thorough=True),
        PEER: apgd,
    }
    times = race(
        {title: partial(attack, model, images, labels, eps=eps) for title, attack in contestants.items()}, runs
    )
    fooled = {
        title: outcomes(model, model(found), labels, model(images)) == Outcome.FOOLED
        for title, (_, found) in times.items()
    }
    for title, hits in fooled.items():
        seconds, missed = times[title].seconds, int((fooled[PEER] & ~hits).sum())
        beside = f", {seconds / times[PEER].seconds:.2f} of APGD's time, missing {missed} of its images"
        report(
            f"Worst case of {name}, {title}", f"{int(hits.sum())} fooled in {seconds:.1f} s{beside * (title != PEER)}"
        )


def main(runs: int) -> None:
    for name in ("mnist-gauss", "mnist-softmax", "mnist-gauss-2d"):
        _compare(name, runs)
    _compare("cifar10-gauss", runs, 20, 1 / 255)
