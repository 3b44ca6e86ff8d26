"""The two kinds of budget. Each knows its steepest step, its projection and its random start."""

from abc import ABC, abstractmethod

import torch
from torch import Generator, Tensor


def per_image(values: Tensor) -> Tensor:
    """(N,) → (N, 1, 1, 1)."""
    return values.view(-1, 1, 1, 1)


class Ball(ABC):
    """Sizes `eps` are floats, or (N, 1, 1, 1) tensors with one for each image."""

    symbol: str

    @abstractmethod
    def size(self, change: Tensor) -> Tensor:
        """(N,): the norm of each change."""

    @abstractmethod
    def steepest(self, gradient: Tensor) -> Tensor:
        """The change of size 1 that climbs fastest."""

    @abstractmethod
    def project(self, change: Tensor, eps: float | Tensor) -> Tensor:
        """The nearest change within the budget."""

    @abstractmethod
    def sample(self, like: Tensor, rng: Generator) -> Tensor:
        """A random change of size at most 1."""

    @abstractmethod
    def l2_reach(self, eps: float, pixels: int) -> float:
        """The largest L2 size of any change within the budget."""


class LinfBall(Ball):
    symbol = "L∞"

    def size(self, change: Tensor) -> Tensor:
        return change.flatten(1).abs().amax(dim=1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, change: Tensor, eps: float | Tensor) -> Tensor:
        return change.clamp(-eps, eps)  # type: ignore[arg-type]

    def sample(self, like: Tensor, rng: Generator) -> Tensor:
        return (2 * torch.rand(like.shape, generator=rng) - 1).to(like, non_blocking=True)

    def l2_reach(self, eps: float, pixels: int) -> float:
        return eps * pixels**0.5


class L2Ball(Ball):
    symbol = "L2"

    def size(self, change: Tensor) -> Tensor:
        return change.flatten(1).norm(dim=1)

    def steepest(self, gradient: Tensor) -> Tensor:
        # Scaled by its largest entry first: the squares of a saturated softmax's gradient underflow.
        scaled = gradient / per_image(LINF.size(gradient)).clamp(min=torch.finfo(gradient.dtype).tiny)
        return scaled / per_image(self.size(scaled)).clamp(min=1e-12)

    def project(self, change: Tensor, eps: float | Tensor) -> Tensor:
        return change * (eps / per_image(self.size(change)).clamp(min=1e-12)).clamp(max=1)

    def sample(self, like: Tensor, rng: Generator) -> Tensor:
        length = per_image(torch.rand(len(like), generator=rng))
        return (length * self.steepest(torch.randn(like.shape, generator=rng))).to(like, non_blocking=True)

    def l2_reach(self, eps: float, pixels: int) -> float:
        return eps


LINF, L2 = LinfBall(), L2Ball()
BALLS: dict[str, Ball] = {"linf": LINF, "l2": L2}


def round_to_8_bits(images: Tensor, originals: Tensor, ball: Ball, eps: float) -> Tensor:
    """The images as a PNG holds them, still within `eps` of the 8-bit `originals`.

    Pixels go to the nearest grey level; where that would break the budget, toward the original instead.
    """
    start = (originals.double() * 255).round()
    change, levels = images.double() * 255 - start, eps * 255 + 1e-6
    toward_original = (change + 1e-3 * change.sign()).trunc()  # the nudge absorbs float32's error in k/255
    nearest = change.round()
    if ball is LINF:
        rounded = nearest.clamp(-int(levels), int(levels))
    else:
        rounded = torch.where(per_image(ball.size(nearest) <= levels), nearest, toward_original)
        rounded = torch.where(per_image(ball.size(rounded) <= levels), rounded, change.trunc())
    return (start + rounded).float() / 255
