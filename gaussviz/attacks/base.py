"""What every attack has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor

from gaussviz.attacks.geometry import Ball
from gaussviz.attacks.pgd import Objective
from gaussviz.models.classifier import Classifier

Frame = tuple[Tensor, Tensor | None]  # images (N, C, H, W), and their features (N, d) if the attack has them anyway


@dataclass(frozen=True)
class AttackInputs:
    """Checked, and on the model's device."""

    images: Tensor  # (N, C, H, W)
    labels: Tensor  # (N,)
    targets: Tensor | None  # (N,)
    objective: Objective
    eps: float | None  # None only for an attack that needs no budget
    steps: int
    step_size: float | None
    seed: int | None


class Attack(ABC):
    """A way to change images. Whether it succeeded is judged outside it."""

    title: str
    summary: str = ""  # completes a sentence that starts with the title
    ball: Ball | None  # the kind of its budget; None for everyday damage, whose steps are severities
    steps: int = 1  # by default
    adjustable_steps = False  # it yields a frame for each of as many steps as the user chooses
    needs_budget = True
    can_push = True  # it follows the objective that it is given
    takes_outliers = True  # images that belong to no class

    @abstractmethod
    def run(self, model: Classifier, inputs: AttackInputs) -> Iterator[Frame]:
        """Every frame after the start, within the budget and [0, 1]."""
