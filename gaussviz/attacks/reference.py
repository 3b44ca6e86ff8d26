"""The only module that touches advertorch: C&W, and the paper's protocol."""

import copy
import math
import sys
import threading
from collections.abc import Mapping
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
    return adversary.perturb(images, labels if targets is None else targets).detach()


@torch.enable_grad()
def paper_attack(
    model: Classifier, images: Tensor, labels: Tensor, method: str, eps: float = PAPER_EPS, seed: int | None = 0
) -> Tensor:
    """The last iterate of one of the paper's four attacks. PGD starts at random, or at the image if `seed` is None."""
    groups = zip(images.split(_BATCHES * model.batch), labels.split(_BATCHES * model.batch), strict=True)
    return torch.cat([_paper_attack(model, *group, method, eps, seed) for group in groups])


def _paper_attack(
    model: Classifier, images: Tensor, labels: Tensor, method: str, eps: float, seed: int | None
) -> Tensor:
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
    with _GLOBAL_RANDOM_STATE, torch.random.fork_rng():
        torch.manual_seed(seed or 0)
        return adversary.perturb(images, labels).detach()
