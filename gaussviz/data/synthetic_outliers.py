"""Outliers made from training images and noise alone."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Generator, Tensor

from gaussviz.data.augment import resample, uniform
from gaussviz.device import send


def _each(low: float, high: float, images: Tensor, rng: Generator) -> Tensor:
    """One random number for each image, shaped to broadcast over it."""
    return uniform(low, high, (len(images), 1, 1, 1), images, rng)


def _turned(images: Tensor, rng: Generator) -> Tensor:
    """Each image at any angle, off centre."""
    angle = uniform(0, 2 * math.pi, (len(images),), images, rng)
    x, y = uniform(-0.35, 0.35, (2, len(images)), images, rng)
    affine = torch.stack([angle.cos(), -angle.sin(), x, angle.sin(), angle.cos(), y], dim=1)
    return resample(images, affine.view(-1, 2, 3))


def shuffled_tiles(images: Tensor, rng: Generator) -> Tensor:
    """Each image cut into 2×2 or 4×4 tiles and put together wrongly."""
    size = images.shape[-2:]
    across = 2 << int(torch.randint(2, (), generator=rng))
    tile = (size[0] // across, size[1] // across)
    order = send(torch.randperm(across**2, generator=rng), images.device)
    order = order.roll(1)[order.argsort()]  # one cycle through all tiles, so that none stays in place
    return F.fold(F.unfold(images, tile, stride=tile)[..., order], size, tile, stride=tile)


def smooth_noise(images: Tensor, rng: Generator) -> Tensor:
    """Clouds of any grain, brightness and contrast."""
    grain = int(torch.randint(2, 15, (), generator=rng))
    coarse = uniform(-1, 1, (*images.shape[:2], grain, grain), images, rng)
    cloud = F.interpolate(coarse, images.shape[-2:], mode="bilinear")
    return (_each(0, 0.7, images, rng) + _each(0, 1.5, images, rng) * cloud).clamp(0, 1)


def scribbles(images: Tensor, rng: Generator) -> Tensor:
    """Two images, turned and laid over each other."""
    return torch.maximum(_turned(images, rng), _turned(images.roll(1, 0), rng))


def blots(images: Tensor, rng: Generator) -> Tensor:
    """Each image turned, smeared into a solid shape, and filled with a dim texture."""
    shape = (_each(3, 8, images, rng) * F.avg_pool2d(_turned(images, rng), 7, 1, 3) - 0.5).clamp(0, 1)
    return shape * _each(0.25, 1, images, rng) * (1 - 0.5 * smooth_noise(images, rng))


def wisps(images: Tensor, rng: Generator) -> Tensor:
    """Thin winding lines, where a cloud crosses its middle level."""
    coarse = uniform(-1, 1, (*images.shape[:2], 4, 4), images, rng)
    cloud = F.interpolate(coarse, images.shape[-2:], mode="bicubic")
    lines = (1.5 - cloud.abs() / _each(0.06, 0.16, images, rng)).clamp(0, 1)
    return F.pad(lines[..., 3:-3, 3:-3], (3, 3, 3, 3))


def patches(images: Tensor, rng: Generator) -> Tensor:
    """A part of each image, an eighth to a third of its side, blown up to fill the frame."""
    size = uniform(1 / 8, 1 / 3, (len(images), 1, 1), images, rng)
    centre = (1 - size) * uniform(-1, 1, (len(images), 2, 1), images, rng)
    return resample(images, torch.cat([size * torch.eye(2, device=images.device), centre], dim=2), "border")


def shuffled_values(images: Tensor, rng: Generator) -> Tensor:
    """Each image's values in a random order, across channels too, at any brightness and contrast."""
    order = send(torch.randperm(images[0].numel(), generator=rng), images.device)
    values = images.flatten(1)[:, order].view(images.shape)
    contrast = values - values.mean(dim=(1, 2, 3), keepdim=True)
    return (_each(0.2, 0.8, images, rng) + _each(0.4, 2, images, rng) * contrast).clamp(0, 1)


def quarter_turns(images: Tensor, rng: Generator) -> Tensor:
    """Each image on its side or upside down. These are outliers only where pictures have a right way up."""
    angle = (uniform(1, 4, (len(images),), images, rng).floor()) * math.pi / 2
    zero = torch.zeros_like(angle)
    affine = torch.stack([angle.cos(), -angle.sin(), zero, angle.sin(), angle.cos(), zero], dim=1)
    return resample(images, affine.view(-1, 2, 3), "border")


def flat_colours(images: Tensor, rng: Generator) -> Tensor:
    """One colour each, black and white included."""
    return uniform(-0.2, 1.2, (*images.shape[:2], 1, 1), images, rng).clamp(0, 1).expand(images.shape)


OUTLIER_KINDS: dict[str, Callable[[Tensor, Generator], Tensor]] = {
    "tiles": shuffled_tiles,
    "noise": smooth_noise,
    "scribbles": scribbles,
    "blots": blots,
    "wisps": wisps,
    "patches": patches,
    "values": shuffled_values,
    "turns": quarter_turns,
    "flat": flat_colours,
}


def synthetic_outliers(images: Tensor, kinds: tuple[str, ...], rng: Generator) -> Tensor:
    """As many outliers as `images`, in equal parts of each kind."""
    if len(images) < len(kinds):  # a small batch takes a few kinds, and other ones each time
        kinds = tuple(kinds[k] for k in torch.randperm(len(kinds), generator=rng).tolist())
    parts = images.tensor_split(min(len(kinds), len(images)))
    return torch.cat([OUTLIER_KINDS[kind](part, rng) for kind, part in zip(kinds, parts, strict=False)])
