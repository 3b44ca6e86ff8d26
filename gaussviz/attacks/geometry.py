"""The two kinds of budget. Each knows its steepest step, its projection and its random start."""

from abc import ABC, abstractmethod

import torch
from torch import Generator, Tensor

from gaussviz.device import send


def per_image(values: Tensor) -> Tensor:
    """(N,) → (N, 1, 1, 1)."""
    return values.view(-1, 1, 1, 1)


class Ball(ABC):
    """Sizes `eps` are floats, or (N, 1, 1, 1) tensors with one for each image."""

    name: str
    symbol: str
    limits: str  # what a budget limits, in words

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

    @abstractmethod
    def whole_levels(self, change: Tensor, budget: float) -> Tensor:
        """Whole numbers near `change` and within the `budget`, both in grey levels."""


class LinfBall(Ball):
    name, symbol, limits = "linf", "L∞", "the change to each pixel"

    def size(self, change: Tensor) -> Tensor:
        return change.flatten(1).abs().amax(dim=1)

    def steepest(self, gradient: Tensor) -> Tensor:
        return gradient.sign()

    def project(self, change: Tensor, eps: float | Tensor) -> Tensor:
        return change.clamp(-eps, eps)  # type: ignore[arg-type]

    def sample(self, like: Tensor, rng: Generator) -> Tensor:
        return send(2 * torch.rand(like.shape, generator=rng) - 1, like.device).to(like.dtype)

    def l2_reach(self, eps: float, pixels: int) -> float:
        return eps * pixels**0.5

    def whole_levels(self, change: Tensor, budget: float) -> Tensor:
        return change.round().clamp(-int(budget), int(budget))


class L2Ball(Ball):
    name, symbol, limits = "l2", "L2", "the length of the whole change"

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
        return send(length * self.steepest(torch.randn(like.shape, generator=rng)), like.device).to(like.dtype)

    def l2_reach(self, eps: float, pixels: int) -> float:
        return eps

    def whole_levels(self, change: Tensor, budget: float) -> Tensor:
        """Every value is rounded toward 0, and then those with the largest remainders away from it.

        That goes on while the budget lasts, and no further than the change's own length or its plain rounding's.
        """
        sizes = change.flatten(1).abs()
        floors = sizes.floor()
        remainders, order = (sizes - floors).sort(dim=1, descending=True, stable=True)
        wanted = torch.maximum(sizes.square().sum(dim=1), sizes.round().square().sum(dim=1))
        spare = wanted.clamp(max=budget**2) - floors.square().sum(dim=1)
        raised = ((2 * floors.gather(1, order) + 1).cumsum(dim=1) <= spare[:, None]) & (remainders > 1e-3)
        return change.sign() * floors.scatter_add(1, order, raised.to(floors)).view(change.shape)


LINF, L2 = LinfBall(), L2Ball()
BALLS: dict[str, Ball] = {ball.name: ball for ball in (LINF, L2)}


def round_to_8_bits(images: Tensor, originals: Tensor, ball: Ball | None, eps: float | None) -> Tensor:
    """The images as a PNG holds them, still within any budget `eps` of the 8-bit `originals`."""
    start = (originals.cpu().double() * 255).round()
    change = images.cpu().double() * 255 - start
    rounded = change.round() if ball is None or eps is None else ball.whole_levels(change, eps * 255 + 1e-6)
    return ((start + rounded).float() / 255).to(images.device)
