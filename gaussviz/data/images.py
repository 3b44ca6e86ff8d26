"""Images in memory: a batch of floats, a split that may be mapped from a file, a titled set, and training data."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.data.prepare.library_transform import Crop
from gaussviz.data.prepare.pixels import Preparation, SampleRange, Shape

NO_CLASS = -1  # the label of an image that belongs to no class: whichever class accepts it is fooled
VALIDATION_SHARE = 1 / 12
_RESIDENT_SHARE = 0.25  # of a GPU's free memory


class Labelled(NamedTuple):
    images: Tensor  # (N, C, H, W) in [0, 1]
    labels: Tensor  # (N,)

    def take(self, index: Tensor | slice) -> "Labelled":
        return Labelled(self.images[index], self.labels[index])


@dataclass(frozen=True)
class Split:
    """Some rows of `pixels`, which may be mapped from a file. Only the images that are taken become floats."""

    pixels: Tensor  # (M, C, H, W): bytes, or floats in [0, 1]
    labels: Tensor  # (N,)
    rows: Tensor  # (N,)

    @classmethod
    def of(cls, pixels: Tensor, labels: Tensor) -> "Split":
        return cls(pixels, labels, torch.arange(len(labels), device=labels.device))

    def __len__(self) -> int:
        return len(self.labels)

    def part(self, index: Tensor | slice) -> "Split":
        return Split(self.pixels, self.labels[index], self.rows[index])

    def take(self, index: Tensor | slice = slice(None), device: torch.device | None = None) -> Labelled:
        parts = (self.pixels[self.rows[index]], self.labels[index])
        # Only CUDA keeps a temporary alive until it is copied. MPS may read it after it is freed.
        to_cuda = device is not None and torch.device(device).type == "cuda"
        images, labels = (part.to(device, non_blocking=to_cuda) for part in parts)
        return Labelled(images if images.is_floating_point() else images / 255, labels)

    def batches(self, size: int, device: torch.device | None = None) -> Iterator[Labelled]:
        return (self.take(slice(first, first + size), device) for first in range(0, max(len(self), 1), size))

    def resident(self, device: torch.device) -> "Split":
        """On the GPU if it fits there with room to spare. Otherwise each batch travels when it is taken."""
        size = len(self) * self.pixels[:1].nbytes
        if device.type != "cuda" or size > _RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]:
            return self
        return Split.of(self.pixels[self.rows].to(device), self.labels.to(device))

    def at_most(self, count: int) -> "Split":
        """Itself if it is small enough, and otherwise the first images of each class in turn."""
        return self if len(self) <= count else self.part(rank_in_class(self.labels).argsort(stable=True)[:count])


def rank_in_class(labels: Tensor) -> Tensor:
    """(N,): how many earlier images have the same label."""
    ordered, order = labels.sort(stable=True)
    ranks = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter_(0, order, ranks)


def shuffled(count: int) -> Tensor:
    """An order that no recipe's seed changes."""
    return torch.randperm(count, generator=torch.Generator().manual_seed(0))


@dataclass(frozen=True)
class Description:
    """What a model's card says about its data."""

    data: str  # the key that models of the same images share
    classes: tuple[str, ...]
    shape: Shape
    preparation: Preparation
    crop: Crop = 1.0
    title: str | None = None
    sample_range: SampleRange | None = None


@dataclass(frozen=True)
class TrainingData:
    description: Description
    training: Split
    validation: Split
    test: Split
    files: tuple[str, ...] = ()  # by row of the splits' pixels, relative to the source; none if it has no files
    test_copies: int = 0  # how many test images have the pixels of a training image


@dataclass(frozen=True, eq=False)
class ImageSet:
    key: str
    title: str
    classes: tuple[str, ...]  # none where the images have no labels
    images: Split
    files: tuple[str, ...] = ()  # each image's file name, where it came from a user's file

    @cached_property
    def digest(self) -> str:
        """Of the pixels, in their order."""
        digest = hashlib.sha256()
        for rows in self.images.rows.split(256):
            digest.update(self.images.pixels[rows].contiguous().numpy().data)
        return digest.hexdigest()

    def file(self, index: int) -> str:
        """An image's file name or, where it has none, its number."""
        return self.files[index] if self.files else f"{self.title} image {index}"

    def truth(self, index: int) -> str | None:
        return self.classes[self.images.labels[index]] if self.classes else None
