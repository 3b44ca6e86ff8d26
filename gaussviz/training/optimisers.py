"""Two optimisers that make every direction of a step about equally long, after Keller Jordan's Muon."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

from gaussviz.device import has_bfloat16

# A polynomial that lifts small singular values toward 1 as steeply as it can: the coefficients are Muon's.
_LIFT = (3.4445, -4.775, 2.0315)


def _wide(matrix: Tensor) -> Tensor:
    """A view with no more rows than columns."""
    return matrix.mT if matrix.shape[-2] > matrix.shape[-1] else matrix


def orthonormal(matrix: Tensor) -> Tensor:
    """C⁻¹W, where CCᵀ = WWᵀ is a Cholesky factorisation: the rows, made orthonormal one after another."""
    factor, _ = torch.linalg.cholesky_ex(matrix @ matrix.mT)
    identity = torch.eye(factor.shape[-1], dtype=factor.dtype, device=factor.device)
    return torch.linalg.solve_triangular(factor, identity, upper=False) @ matrix


def levelled(matrix: Tensor, rounds: int = 4) -> Tensor:
    """A wide matrix with all but its faintest singular values brought near 1. bfloat16 is precise enough for that."""
    result = matrix / torch.linalg.matrix_norm(matrix, keepdim=True).clamp(min=1e-20)
    result = result.bfloat16() if has_bfloat16(matrix.device) else result
    for _ in range(rounds):
        gram = result @ result.mT
        result = _LIFT[0] * result + (_LIFT[1] * gram + _LIFT[2] * (gram @ gram)) @ result
    return result.to(matrix.dtype)


class Muon(Optimizer):
    """For kernels before a batch normalisation. Their size means nothing, so each filter is held at a norm near 1."""

    def __init__(self, kernels: Iterable[Tensor], rate: float, momentum: float = 0.6) -> None:
        super().__init__(kernels, {"lr": rate, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                gradient = kernel.grad.flatten(1)
                average = self.state[kernel].setdefault("average", torch.zeros_like(gradient))
                average.lerp_(gradient, 1 - group["momentum"])
                direction = gradient.lerp(average, group["momentum"])
                _wide(direction).copy_(levelled(_wide(direction), rounds=3))
                kernel.mul_(len(kernel) ** 0.5 / kernel.norm()).sub_(group["lr"] * direction.view(kernel.shape))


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
