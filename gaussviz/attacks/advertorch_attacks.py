"""The only module that touches advertorch: C&W, and the paper's protocol."""

import copy
import math
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gaussviz.attacks.settings import PAPER_EPS
from gaussviz.models.classifier import Classifier
from gaussviz.models.losses import head_loss

# advertorch imports this name, which torch has dropped. Only its Jacobian attacks call it, and we use none.
vars(sys.modules["torch.autograd.gradcheck"]).setdefault("zero_gradients", None)

from advertorch import attacks  # noqa: E402

CW_CONFIDENCE = -math.log(0.2)
# The paper's protocol keeps advertorch's defaults, whose 100 small steps cannot lift a black pixel and mostly fail.
BRISK_CW = {"learning_rate": 0.3, "initial_const": 1.0, "binary_search_steps": 5, "abort_early": False}
PAPER_STEPS, PAPER_STEP_SIZE = 40, 0.01
_BATCHES = 2  # of the model's own go to advertorch at once
_GLOBAL_RANDOM_STATE = threading.Lock()


def _expendable(model: Classifier) -> Classifier:
    """advertorch leaves gradients on whatever it attacks."""
    return copy.deepcopy(model).requires_grad_(False)


def _in_batches(model: Classifier, count: int, perturb: Callable[[slice], Tensor]) -> Tensor:
    return torch.cat(model.in_batches(count, lambda rows: perturb(rows).detach(), _BATCHES))


@torch.inference_mode(False)
@torch.enable_grad()
def carlini_wagner(
    model: Classifier,
    images: Tensor,
    labels: Tensor,
    targets: Tensor | None,
    iterations: int,
    settings: Mapping[str, Any] = BRISK_CW,
) -> Tensor:
    """The smallest L2 change found that makes another class five times as confident; else the image itself."""
    adversary = attacks.CarliniWagnerL2Attack(
        _expendable(model),
        len(model.classes),
        CW_CONFIDENCE,
        targeted=targets is not None,
        max_iterations=iterations,
        **settings,
    )
    classes = labels if targets is None else targets
    return _in_batches(model, len(images), lambda rows: adversary.perturb(images[rows], classes[rows]))


@torch.enable_grad()
def paper_attack(
    model: Classifier, images: Tensor, labels: Tensor, method: str, eps: float = PAPER_EPS, seed: int | None = 0
) -> Tensor:
    """The last iterate of one of the paper's four attacks. PGD starts at random, or at the image if `seed` is None."""
    if method == "cw":
        return carlini_wagner(model, images, labels, None, iterations=100, settings={})
    victim = _expendable(model)

    def loss(features: Tensor, classes: Tensor) -> Tensor:
        return head_loss(victim.head, features, classes).sum()

    if method == "fgsm":
        adversary = attacks.GradientSignAttack(victim.embed, loss, eps)
    else:
        kind = attacks.LinfPGDAttack if method == "pgd-linf" else attacks.L2PGDAttack
        adversary = kind(victim.embed, loss, eps, PAPER_STEPS, PAPER_STEP_SIZE, rand_init=seed is not None)

    def perturb(rows: slice) -> Tensor:
        with _GLOBAL_RANDOM_STATE, torch.random.fork_rng():
            torch.manual_seed(seed or 0)
            return adversary.perturb(images[rows], labels[rows])

    return _in_batches(model, len(images), perturb)
