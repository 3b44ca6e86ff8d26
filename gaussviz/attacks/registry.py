"""The attacks by name, and `attack`, which runs one a step at a time. A new one is an `Attack` and its entry here."""

import math
from collections.abc import Iterator
from functools import cached_property

from torch import Tensor, nn

from gaussviz.attacks import objectives
from gaussviz.attacks.base import (
    DEFAULT_OBJECTIVE,
    OBJECTIVES,
    Attack,
    AttackInputs,
    check_classes,
    check_eps,
    check_steps,
    settles,
)
from gaussviz.attacks.corruptions import CORRUPTIONS
from gaussviz.attacks.geometry import L2, LINF
from gaussviz.attacks.gradient import CarliniWagner, Fgsm, Pgd
from gaussviz.attacks.pgd import Objective
from gaussviz.data.images import NO_CLASS
from gaussviz.errors import InputError, check_choice
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.module_wrapper import as_classifier

ATTACKS: dict[str, Attack] = {
    "fgsm": Fgsm(),
    "pgd-linf": Pgd(LINF),
    "pgd-l2": Pgd(L2),
    "cw": CarliniWagner(),
    **CORRUPTIONS,
}
DEFAULT_ATTACK = "pgd-linf"


def attack_named(name: str) -> Attack:
    return ATTACKS[check_choice("attack", name, ATTACKS)]


class Step:
    """What the model makes of the images is worked out, in float32, when it is first asked for."""

    def __init__(self, number: int, images: Tensor, model: Classifier, features: Tensor | None) -> None:
        self.number = number  # from 1
        self.images = images  # (N, C, H, W), within the budget and [0, 1]
        self._model, self._features = model, features

    @cached_property
    def features(self) -> Tensor:
        """(N, d)."""
        found = self._model.embed_all(self.images) if self._features is None else self._features
        return found.to(self.images.device)

    @cached_property
    def log_confidences(self) -> Tensor:
        """(N, c)."""
        return self._model.scores_all(self.features.to(self._model.device)).to(self.images.device)


def attack(
    model: nn.Module,
    images: Tensor,
    labels: Tensor,
    method: str = DEFAULT_ATTACK,
    eps: float | None = None,
    steps: int | None = None,
    *,
    target: Tensor | int | None = None,
    objective: str | None = None,
    step_size: float | None = None,
    seed: int | None = None,
    listener: Listener = QUIET,
) -> Iterator[Step]:
    """Attack `images` within a budget of `eps`, and yield every step.

    model: a gaussviz model, or any nn.Module that takes images in [0, 1] and returns logits.
    labels: each image's true class, or −1 for an image that belongs to none.
    method: "fgsm" (one step), "pgd-linf", "pgd-l2", or "cw", which yields only its result and needs no budget.
        "blur", "noise", "jpeg", "contrast", "exposure" and "rotation" are everyday damage, a step a severity.
    target: a class to steer toward, for all images or for each.
    objective: "pull", the default, steers toward the target, or without one toward the nearest wrong class. It has
        momentum, and keeps what it has reached. "push" climbs the model's training loss.
    step_size: by default 2.5 ε / steps, and at most ε. Given one, every step is plain PGD's, even if it loses ground.
    seed: start from a random point within the budget, not from the image.
    """
    chosen, classifier = attack_named(method), as_classifier(model, images)
    if eps is None and chosen.needs_budget:
        raise InputError(f"{chosen.title} needs a budget ε, such as 0.1.")
    if step_size is not None and not 0 <= step_size < math.inf:
        raise InputError(f"The step size must be a finite number of 0 or more, not {step_size:g}.")
    labels = check_classes(classifier, labels, len(images), "labels")
    if not chosen.takes_outliers and (labels == NO_CLASS).any():
        raise InputError(f"{chosen.title} only changes which class is nearest, so it cannot get an outlier accepted.")
    if not chosen.takes_outliers and len(classifier.classes) == 1:
        raise InputError(f"{chosen.title} only changes which class is nearest, and this model has one.")
    targets = None if target is None else check_classes(classifier, target, len(images), "targets", lowest=0)
    objective = check_choice("objective", objective or DEFAULT_OBJECTIVE, OBJECTIVES)
    inputs = AttackInputs(
        images.detach().to(classifier.normalise.mean),
        labels,
        targets,
        _objective(classifier, labels, targets, objective),
        None if eps is None or chosen.ball is None else check_eps(eps, chosen.ball, classifier.card.shape),
        check_steps(chosen.steps if steps is None else steps),
        step_size,
        seed,
        settles(chosen, objective, step_size),
        listener,
    )
    frames = enumerate(chosen.run(classifier, inputs), 1)
    return (Step(number, attacked.to(images.device), classifier, features) for number, (attacked, features) in frames)


def _objective(model: Classifier, labels: Tensor, targets: Tensor | None, name: str) -> Objective:
    if name == "pull":
        return objectives.margin(model.head, labels) if targets is None else objectives.pull(model.head, targets)
    if targets is not None or (labels == NO_CLASS).any():
        raise InputError("A push needs an accepted image and takes no target; use the objective 'pull'.")
    return objectives.push(model.head, labels)
