"""Images in memory: a batch of floats, a split that may be mapped from a file, a titled set, and training data."""

import hashlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate, compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussviz.data.prepare.library_transform import Crop
from gaussviz.data.prepare.pixels import Preparation, SampleRange, Shape
from gaussviz.filesystem import cache_folder

NO_CLASS = -1  # the label of an image that belongs to no class: whichever class accepts it is fooled
VALIDATION_SHARE = 1 / 12
_RESIDENT_SHARE = 0.25  # of a GPU's free memory


class Labelled(NamedTuple):
    images: Tensor  # (N, C, H, W) in [0, 1]
    labels: Tensor  # (N,)

    def take(self, index: Tensor | slice) -> "Labelled":
        return Labelled(self.images[index], self.labels[index])


UNGROUPED = "none"  # in place of a column's name: every image counts as independent


@dataclass(frozen=True)
class Grouping:
    """Which images are not independent of each other. Its tensors are (M,), by row of the pixels."""

    setting: str | None = None  # the column that the user named, or UNGROUPED
    ids: Tensor | None = None  # a hash of the id that the user gave each, or 0 for none
    numbers: Tensor | None = None  # of each one's group, once `groups.grouped` has found them


@dataclass(frozen=True)
class Split:
    """Some rows of `pixels`, which may be mapped from a file. Only the images that are taken become floats."""

    pixels: Tensor  # (M, C, H, W): bytes, or floats in [0, 1]
    labels: Tensor  # (N,)
    rows: Tensor  # (N,)
    grouping: Grouping = Grouping()

    @classmethod
    def of(cls, pixels: Tensor, labels: Tensor) -> "Split":
        return cls(pixels, labels, torch.arange(len(labels), device=labels.device))

    def __len__(self) -> int:
        return len(self.labels)

    def part(self, index: Tensor | slice) -> "Split":
        return replace(self, labels=self.labels[index], rows=self.rows[index])

    @property
    def groups(self) -> Tensor:
        """(N,): a number that the images of a group share. Until groups have been found, each has its own."""
        return self.rows if self.grouping.numbers is None else self.grouping.numbers[self.rows]

    @property
    def ids(self) -> Tensor:
        return torch.zeros_like(self.rows) if self.grouping.ids is None else self.grouping.ids[self.rows]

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


def joined(*splits: Split) -> Split:
    """One after another, in a file without a name, so that they need not fit in memory. No group spans two."""
    starts = accumulate((len(split.pixels) for split in splits), initial=0)
    numbers = torch.cat([start + split.groups for start, split in zip(starts, splits, strict=False)])
    grouping = Grouping(splits[0].grouping.setting, torch.cat([split.ids for split in splits]), numbers)
    if len({split.pixels.dtype for split in splits}) > 1:
        splits = tuple(Split.of(images.float(), labels) for images, labels in map(Split.take, splits))
    like, labels = splits[0].pixels, torch.cat([split.labels for split in splits])
    cache_folder().mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        for split in splits:
            for rows in split.rows.split(256):
                file.write(split.pixels[rows].contiguous().numpy().data)
        file.flush()
        pixels = torch.from_numpy(np.memmap(file, np.uint8, "r+")).view(like.dtype).view(-1, *like.shape[1:])
    return Split(pixels, labels, torch.arange(len(labels)), grouping)


def rank_in_class(labels: Tensor) -> Tensor:
    """(N,): how many earlier images have the same label."""
    ordered, order = labels.sort(stable=True)
    ranks = torch.arange(len(labels), device=labels.device) - torch.searchsorted(ordered, ordered)
    return torch.empty_like(ranks).scatter_(0, order, ranks)


def first_of_each(groups: Tensor) -> Tensor:
    """(N,): true for one image of each group."""
    return rank_in_class(groups) == 0


def spread_over_classes(labels: Tensor) -> Tensor:
    """An order whose first images are one of each class, and whose every longer start has them in proportion."""
    return (rank_in_class(labels) / labels.bincount()[labels]).argsort(stable=True)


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
    test_copies: int = 0  # how many test images were left out, as they are in the group of a training image
    test_pool: int = 0  # how many were held out for the test, which has one of each group
    validation_given: bool = False  # the user set the validation images apart
    origin: Path | None = None  # the folder or table that the images came from
    cache_key: str = ""  # where their decoded pixels are cached
    faults: "ImageSet | None" = None  # of one class: the other kinds in its test split, one image of each group


@dataclass(frozen=True)
class LeftOut:
    """The images that belong to a set, and are not in it."""

    seen: int = 0  # a model was fitted to them, or its shore was set on them
    like_seen: int = 0  # they are near copies of those, or have the same id
    repeats: int = 0  # another image of their group stands for them
    unsure: int = 0  # they lie among those that an old model was fitted to, which cannot tell whether it has seen them
    gone: int = 0  # they were too many to keep with the model, and their files are no longer there
    unreadable: tuple[tuple[str, str], ...] = ()  # each file's name, and the reason


@dataclass(frozen=True, eq=False)
class ImageSet:
    key: str
    title: str
    classes: tuple[str, ...]  # none where the images have no labels
    images: Split
    files: tuple[str, ...] = ()  # each image's file name, where it came from a user's file
    left_out: LeftOut = field(default_factory=LeftOut)

    def part(self, chosen: Tensor, **changes: Any) -> "ImageSet":
        """The images that are true in `chosen` (N,)."""
        files = tuple(compress(self.files, chosen.tolist()))
        return replace(self, images=self.images.part(chosen), files=files, **changes)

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


def image_hashes(images: Split) -> Tensor:
    """(N,) int64, from the 8-bit pixels at the network's size: a copy has the same, whatever its name and format."""
    rows, order = images.rows.cpu().sort()  # a mapped file is read quickest from its start
    digests = bytearray()
    for some in rows.split(256):
        pixels = images.pixels[some].cpu()
        levels = (255 * pixels).round().byte() if pixels.is_floating_point() else pixels
        digests += b"".join(hashlib.sha256(image.data).digest()[:8] for image in levels.contiguous().numpy())
    return torch.from_numpy(np.frombuffer(digests, "<i8").copy())[order.argsort()]
