"""An L2 search for a network that thresholds its pixels, or rounds them coarsely.

A gradient spreads the budget over many pixels, and most of them then cross no threshold. So this measures how far each
pixel is from its next one, and spends the budget on those whose crossing gains the most for its cost.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from gaussviz.attacks.geometry import L2, per_image
from gaussviz.attacks.pgd import Iterate, Objective, gradient_at
from gaussviz.attacks.straight_through import first_layer_input, guided
from gaussviz.models.classifier import Classifier

_BISECTIONS, _BUDGETS, _ROUNDS = 11, 7, 15
_LEAST_JUMP = 0.05  # of the range of what the first layer gets


class Thresholds:
    """Each pixel's nearest threshold below and above it, as the first layer sees them."""

    def __init__(self, model: Classifier, originals: Tensor, seen: Tensor) -> None:
        self.guide, self.originals = guided(model, bypass=True), originals
        least, moves, jumps = _LEAST_JUMP * (seen.max() - seen.min()), [], []
        for end in (0, 1):
            near, far = originals, torch.full_like(originals, end)
            for _ in range(_BISECTIONS):
                middle = (near + far) / 2
                crossed = (first_layer_input(model, middle) - seen).abs() > least
                near, far = torch.where(crossed, near, middle), torch.where(crossed, middle, far)
            moves.append(far - originals)
            jumps.append(first_layer_input(model, far) - seen)
        self.moves, self.jumps = torch.stack(moves).flatten(2), torch.stack(jumps).flatten(2)  # (2, N, C × H × W)

    @classmethod
    def of(cls, model: Classifier, originals: Tensor) -> "Thresholds | None":
        """None if the first layer's input is no version of the images."""
        seen = first_layer_input(model, originals)
        return cls(model, originals, seen) if seen.isfinite().all() else None

    def cross(self, objective: Objective, eps: float | Tensor) -> Iterator[Iterate]:
        """Each iterate is the best choice of crossings for the sum of all the gradients so far. `eps` may be (N, 1)."""
        images, heading = self.originals, torch.zeros_like(self.moves[0])
        for _ in range(_ROUNDS):
            iterate, gradient = gradient_at(self.guide, images, objective)
            yield iterate
            heading += gradient.flatten(1)
            worth, side = (heading * self.jumps / self.moves.square().clamp(min=1e-12)).max(dim=0)
            worth, order = worth.sort(dim=1, descending=True)
            moves = self.moves.gather(0, side[None])[0].gather(1, order) * (worth > 0)
            moves = moves * (moves.abs() <= eps)
            moves = moves * (moves.square().cumsum(dim=1) <= eps**2)
            images = (self.originals + moves.scatter(1, order, moves).view(images.shape)).clamp(0, 1)

    def shrink(self, objective: Objective, found: Tensor) -> Tensor:
        """`found`, with a smaller change wherever one makes the objective positive. The budget is bisected."""
        high = L2.size(found - self.originals)
        low = torch.zeros_like(high)
        for _ in range(_BUDGETS):
            budget = (low + high) / 2
            for iterate in self.cross(objective, budget[:, None]):
                size = L2.size(iterate.images - self.originals)
                better = (iterate.value > 0) & (size < high)
                found, high = torch.where(per_image(better), iterate.images, found), torch.where(better, size, high)
            low = torch.where(high > budget, budget, low)
        return found
