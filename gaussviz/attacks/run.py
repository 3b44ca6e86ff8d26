"""`attack`: a named attack, one step at a time."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from gaussviz.attacks import objectives
from gaussviz.attacks.pgd import Objective, pgd, step_within
from gaussviz.attacks.settings import METHODS, OBJECTIVES, check_classes, check_eps, check_steps
from gaussviz.data.split import NO_CLASS
from gaussviz.errors import InputError, check_choice
from gaussviz.models.classifier import Classifier


@dataclass(frozen=True)
class Step:
    number: int  # from 1
    images: Tensor  # (N, C, H, W), within the budget and [0, 1]
    features: Tensor  # (N, d)
    log_confidences: Tensor  # (N, c)


def attack(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    method: str = "pgd-linf",
    eps: float | None = None,
    steps: int | None = None,
    *,
    target: Tensor | int | None = None,
    objective: str | None = None,
    step_size: float | None = None,
    seed: int | None = None,
) -> Iterator[Step]:
    """Attack `images` within a budget of `eps`, and yield every step.

    labels: each image's true class, or −1 for an image that belongs to none.
    method: "fgsm" (one step), "pgd-linf", "pgd-l2", or "cw", which yields only its result and needs no budget.
    target: a class to steer toward, for all images or for each.
    objective: "push" climbs the model's training loss; "pull" steers toward the target, or without one toward the
        nearest wrong class. The default is "push", unless there is a target or an image has no class.
    step_size: by default 2.5 ε / steps, and at most ε.
    seed: start from a random point within the budget, not from the image.
    """
    chosen = METHODS[check_choice("attack", method, list(METHODS))]
    model.check(images)
    if eps is not None:
        check_eps(eps, chosen.ball, model.card.shape)
    steps = check_steps(chosen.steps if steps is None else steps)
    if step_size is not None and not 0 <= step_size < math.inf:
        raise InputError(f"The step size must be a finite number of 0 or more, not {step_size:g}.")
    originals = images.detach().to(model.normalise.mean)
    labels = check_classes(model, labels, len(images), "labels")
    targets = None if target is None else check_classes(model, target, len(images), "targets", lowest=0)
    climbed = _objective(model, labels, targets, objective)

    def step(number: int, attacked: Tensor, features: Tensor) -> Step:
        with torch.no_grad():
            return Step(number, *(part.to(images.device) for part in (attacked, features, model.head(features))))

    if method == "cw":
        found = _carlini_wagner(model, originals, labels, targets, eps, steps)
        return iter([step(1, found, model.embed_all(found))])
    if eps is None:
        raise InputError(f"{chosen.title} needs a budget ε, such as 0.1.")
    sizes = [eps] if method == "fgsm" else [min(eps, 2.5 * eps / steps) if step_size is None else step_size] * steps
    start = (
        None if seed is None else originals + eps * chosen.ball.sample(originals, torch.Generator().manual_seed(seed))
    )
    path = islice(pgd(model, originals, climbed, chosen.ball, eps, sizes, start), 1, None)
    return (step(number, iterate.images, iterate.features) for number, iterate in enumerate(path, 1))


def _objective(model: Classifier, labels: Tensor, targets: Tensor | None, name: str | None) -> Objective:
    must_pull = targets is not None or bool((labels == NO_CLASS).any())
    if check_choice("objective", name or ("pull" if must_pull else "push"), list(OBJECTIVES)) == "pull":
        return objectives.margin(model.head, labels) if targets is None else objectives.pull(model.head, targets)
    if must_pull:
        raise InputError("A push needs an island to leave and takes no target; use the objective 'pull'.")
    return objectives.push(model.head, labels)


def _carlini_wagner(
    model: Classifier, images: Tensor, labels: Tensor, targets: Tensor | None, eps: float | None, iterations: int
) -> Tensor:
    from gaussviz.attacks.advertorch_attacks import carlini_wagner  # advertorch is slow to import

    if (labels == NO_CLASS).any():
        raise InputError("C&W only changes which class is nearest, so it cannot bring an outlier ashore; use PGD.")
    found = carlini_wagner(model, images, labels, targets, iterations)
    return found if eps is None else step_within(METHODS["cw"].ball, eps, images, found)
