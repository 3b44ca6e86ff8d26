"""An optimiser for matrices that must stay orthonormal."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

# A polynomial that lifts small singular values toward 1 as steeply as it can: the coefficients are Muon's.
_LIFT = (3.4445, -4.775, 2.0315)


def _wide(matrix: Tensor) -> Tensor:
    """A view with no more rows than columns."""
    return matrix.mT if matrix.shape[-2] > matrix.shape[-1] else matrix


def orthonormal(matrix: Tensor) -> Tensor:
    """C⁻¹W, where CCᵀ = WWᵀ is a Cholesky factorisation: the rows, made orthonormal one after another."""
    factor, _ = torch.linalg.cholesky_ex(matrix @ matrix.mT)
    identity = torch.eye(factor.shape[-1]).to(factor)
    return torch.linalg.solve_triangular(factor, identity, upper=False) @ matrix


def levelled(matrix: Tensor, rounds: int = 4) -> Tensor:
    """A wide matrix with all but its faintest singular values brought near 1. The rounds work on its Gram matrix."""
    matrix = matrix / torch.linalg.matrix_norm(matrix, keepdim=True).clamp(min=1e-20)
    gram = matrix @ matrix.mT
    identity, total = torch.eye(gram.shape[-1]).to(gram), None
    for remaining in reversed(range(rounds)):
        lift = _LIFT[0] * identity + _LIFT[1] * gram + _LIFT[2] * (gram @ gram)
        total = lift if total is None else lift @ total
        gram = lift @ gram @ lift if remaining else gram
    assert total is not None
    return total @ matrix


class OrthonormalDescent(Optimizer):
    """Muon on orthonormal matrices: Nesterov momentum along the constraint, a levelled step, and back onto it.

    Every direction of a step is about equally long, so the learning rate is the angle turned, in radians.
    """

    def __init__(self, matrices: Iterable[Tensor], angle: float, momentum: float = 0.9) -> None:
        super().__init__(matrices, {"lr": angle, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for parameter in group["params"]:
                rows, gradient = _wide(parameter), _wide(parameter.grad)
                overlap = gradient @ rows.mT
                along = gradient - (overlap + overlap.mT) / 2 @ rows
                average = self.state[parameter].setdefault("average", torch.zeros_like(along))
                average.lerp_(along, 1 - group["momentum"])
                rows.copy_(orthonormal(rows - group["lr"] * levelled(along.lerp(average, group["momentum"]))))
