"""Noisy copies of an image for randomised smoothing: shrink it, add Gaussian noise, and take that out again.

Shrinking shortens every change by a known factor, so less noise proves the same radius. Whatever follows the noise
plays no part in a proof (Salman et al. 2020).
"""

import hashlib
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Generator, Tensor, nn

from gaussviz.models.denoiser import Denoiser

Sides = Sequence[int]  # H, W
_USUAL_SIDE = 112  # of the photos that the denoiser was trained on
_LEAST_NOISE, MOST_NOISE = (
    0.1,
    0.8,
)  # at the smaller size: below, shrinking costs more than noise; above, it is untrained


def _averages(old: int, new: int) -> Tensor:
    """(new, old): each new pixel is the mean of the stretch that it covers."""
    edges, starts = torch.arange(new + 1, dtype=torch.float64)[:, None] * old / new, torch.arange(old)
    return (torch.minimum(edges[1:], starts + 1) - torch.maximum(edges[:-1], starts)).clamp(min=0) * new / old


def resized(images: Tensor, sides: Sides) -> Tensor:
    """(..., H, W) → (..., *sides), by averaging over areas."""
    if images.shape[-2:] == tuple(sides):
        return images
    rows, columns = (_averages(*pair).to(images) for pair in zip(images.shape[-2:], sides, strict=True))
    with torch.autocast(images.device.type, enabled=False):
        return rows @ images @ columns.T


def stretch(old: Sides, new: Sides) -> float:
    """The most by which `resized` multiplies an L2 length.

    A matrix's norm is at most √(largest row sum × largest column sum), which here are 1 and new / old.
    """
    return math.sqrt(math.prod(new) / math.prod(old))


def working_sides(sides: Sides, sigma: float) -> tuple[int, int]:
    """The size at which to denoise an image of these `sides`, for noise that stands for `sigma` at its full size."""
    scale = min(max(_USUAL_SIDE / min(sides), _LEAST_NOISE / sigma), MOST_NOISE / sigma, 1)
    height, width = (max(1, round(side * scale)) for side in sides)
    return height, width


def generator_for(image: Tensor, purpose: str) -> Generator:
    """The same image always gets the same noise, and any change to it, however small, gets fresh noise."""
    values = image.detach().cpu().float().contiguous().numpy()
    digest = hashlib.sha256(purpose.encode() + values.tobytes()).digest()
    return Generator().manual_seed(int.from_bytes(digest[:7]))


class Noise(nn.Module):
    """`sigma` is in terms of the whole image, of this `shape`. The noise is added at `sides`."""

    def __init__(
        self, shape: Sequence[int], sigma: float, sides: Sides, network_sides: Sides, denoiser: Denoiser | None
    ) -> None:
        super().__init__()
        self.sigma, self.shape, self.network_sides, self.denoiser = sigma, (shape[0], *sides), network_sides, denoiser
        self.added_sigma = sigma * stretch(shape[1:], sides)

    def draw(self, count: int, rng: Generator) -> Tensor:
        return torch.randn((count, *self.shape), generator=rng)

    def added(self, images: Tensor, draws: Tensor) -> Tensor:
        """Images (N or 1, C, H, W), shrunk, with N standard normal `draws`. Nothing is clipped."""
        return resized(images, self.shape[1:]) + self.added_sigma * draws.to(images)

    def forward(self, images: Tensor, draws: Tensor) -> Tensor:
        """The network's inputs."""
        noisy = self.added(images, draws)
        if self.denoiser is not None:
            noisy = self.denoiser(noisy, self.added_sigma)
        if self.shape[1:] == tuple(self.network_sides):
            return noisy
        return F.interpolate(noisy, tuple(self.network_sides), mode="bilinear")
