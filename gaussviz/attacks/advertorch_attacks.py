"""The only module that touches advertorch: C&W, and the paper's protocol."""

import copy
import math
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import head_loss

# advertorch imports this name, which torch has dropped. Only its Jacobian attacks call it, and we use none.
vars(sys.modules["torch.autograd.gradcheck"]).setdefault("zero_gradients", None)

from advertorch import attacks  # noqa: E402

CW_CONFIDENCE = -math.log(0.2)
# The paper's protocol keeps advertorch's defaults, whose 100 small steps cannot lift a black pixel and mostly fail.
BRISK_CW = {"learning_rate": 0.3, "initial_const": 1.0, "binary_search_steps": 5, "abort_early": False}
_BATCHES = 2  # of the model's own go to advertorch at once
_GLOBAL_RANDOM_STATE = threading.Lock()


def _expendable(model: Classifier) -> Classifier:
    """advertorch leaves gradients on whatever it attacks."""
    return copy.deepcopy(model).eval().requires_grad_(False)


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
    listener: Listener = QUIET,
) -> Tensor:
    """The smallest L2 change found that makes another class five times as confident; else the image itself."""
    adversary = attacks.CarliniWagnerL2Attack(
        victim := _expendable(model),
        len(model.classes),
        CW_CONFIDENCE,
        targeted=targets is not None,
        max_iterations=iterations,
        **settings,
    )
    passes, expected = 0, len(images) * iterations * adversary.binary_search_steps

    def report(_: Any, inputs: tuple[Tensor, ...]) -> None:
        nonlocal passes
        listener.stage("C&W", min(1, (passes := passes + len(inputs[0])) / expected))

    victim.register_forward_pre_hook(report)
    classes = labels if targets is None else targets
    return _in_batches(model, len(images), lambda rows: adversary.perturb(images[rows], classes[rows]))


@torch.enable_grad()
def maximise_loss(
    model: Classifier, images: Tensor, labels: Tensor, kind: str, settings: Mapping[str, Any], seed: int
) -> Tensor:
    """The last iterate of advertorch's attack of this `kind`, on the model's own training loss."""
    victim = _expendable(model)

    def loss(features: Tensor, classes: Tensor) -> Tensor:
        return head_loss(victim.head, features, classes).sum()

    adversary = getattr(attacks, kind)(victim.embed, loss, **settings)

    def perturb(rows: slice) -> Tensor:
        with _GLOBAL_RANDOM_STATE, torch.random.fork_rng():
            torch.manual_seed(seed)
            return adversary.perturb(images[rows], labels[rows])

    return _in_batches(model, len(images), perturb)
