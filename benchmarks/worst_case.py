"""The worst case beside AutoAttack's APGD-CE and APGD-T: `python benchmarks/worst_case.py MODEL [IMAGES]`.

Only accepted mistakes count. Needs `pip install pyautoattack`.
"""

import sys
import time
from collections.abc import Callable

import torch
from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted
from torch import Tensor, nn

import gaussviz
from gaussviz.analysis.survey import familiar_images
from gaussviz.attacks.outcomes import Outcome, outcomes
from gaussviz.models.classifier import Classifier

EPS = 0.1


class SeaCountsAsRight(nn.Module):
    """APGD stops at the first wrong top class, even at sea. These logits name a wrong class only if it accepts."""

    def __init__(self, model: Classifier, label: int) -> None:
        super().__init__()
        self.model, self.label = model, label

    def forward(self, images: Tensor) -> Tensor:
        scores = self.model.head.scores(self.model.embed(images))
        own = torch.arange(scores.shape[1], device=scores.device) == self.label
        return torch.where(own & self.model.head.has_sea, scores.clamp(min=self.model.head.log_tau), scores)


def apgd(model: Classifier, images: Tensor, labels: Tensor) -> Tensor:
    found = images.clone()
    settings = {"n_iter": 100, "norm": "Linf", "eps": EPS, "seed": 0, "device": model.device}
    for label in labels.unique().tolist():
        victim = SeaCountsAsRight(model, label).eval()
        targeted = APGDAttack_targeted(victim, n_target_classes=len(model.classes) - 1, **settings)
        for adversary in (APGDAttack(victim, loss="ce", **settings), targeted):
            standing = (labels == label) & (victim(found).argmax(dim=1) == label)
            if standing.any():
                found[standing] = adversary.perturb(images[standing], labels[standing])
    return found


def main(name: str, count: str = "1000") -> None:
    model = gaussviz.load(name)
    images, labels = (part[: int(count)].to(model.device) for part in familiar_images(model))
    attacks: dict[str, Callable[[], Tensor]] = {
        "gaussviz.worst_case": lambda: gaussviz.worst_case(model, images, labels, "linf", EPS),
        "APGD-CE + APGD-T": lambda: apgd(model, images, labels),
    }
    fooled = {}
    for title, attack in attacks.items():
        began = time.perf_counter()
        fooled[title] = outcomes(model, model(attack()), labels, model(images)) == Outcome.FOOLED
        seconds = time.perf_counter() - began
        print(f"{name}, {title}: {int(fooled[title].sum())} of {len(labels)} fooled in {seconds:.0f} s")
    ours, theirs = fooled.values()
    print(f"{name}: {int((ours & ~theirs).sum())} fooled only by ours, {int((theirs & ~ours).sum())} only by APGD")


if __name__ == "__main__":
    main(*sys.argv[1:])
