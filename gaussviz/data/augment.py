"""Random variations of training images. Numbers are drawn on the CPU, and sent without waiting for the device."""

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from gaussviz.device import send


def uniform(low: float, high: float, shape: tuple[int, ...], like: Tensor, rng: Generator) -> Tensor:
    return send(low + (high - low) * torch.rand(shape, generator=rng), like.device)


def resample(images: Tensor, affine: Tensor, padding: str = "zeros") -> Tensor:
    """Each image, seen through its own (2, 3) matrix."""
    grid = F.affine_grid(send(affine, images.device), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, padding_mode=padding, align_corners=False)


def jitter(images: Tensor, strength: float, rng: Generator) -> Tensor:
    """Turn, stretch and shift every other image. At strength 1: up to about 11°, 12% and 7% of the side."""
    reach, half = torch.tensor([[0.12, 0.2, 0.14], [0.2, 0.12, 0.14]]), images[::2]
    varied = images.clone()
    varied[::2] = resample(half, torch.eye(2, 3) + strength * reach * uniform(-1, 1, (len(half), 2, 3), reach, rng))
    return varied


def reframe(images: Tensor, shift: int, zoom: float, rng: Generator) -> Tensor:
    """Move each image by up to `shift` whole pixels, and enlarge a part of it that has at least `zoom` of its area."""
    count, sides = len(images), torch.tensor(images.shape[:1:-1])
    kept = uniform(zoom, 1, (count, 1), sides, rng).sqrt()
    moves = 2 * torch.randint(-shift, shift + 1, (count, 2), generator=rng) / sides
    moves = moves + (1 - kept) * uniform(-1, 1, (count, 2), sides, rng)
    affine = torch.cat([kept[..., None] * torch.eye(2), moves[..., None]], dim=2)
    return resample(images, affine, "reflection").clamp_(0, 1)


def mirror(images: Tensor, chosen: Tensor) -> Tensor:
    """The `chosen` (N,) images, flipped left to right."""
    return torch.where(send(chosen, images.device).view(-1, 1, 1, 1), images.flip(3), images)
