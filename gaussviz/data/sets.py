"""The named data sets. Test images ship with the package; training images come through torchvision."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gaussviz.errors import InputError
from gaussviz.storage import data_folder

Preparation = Literal["strokes", "object", "photo"]
SAMPLES = Path(__file__).with_name("samples")
VALIDATION_SHARE = 1 / 12


class Labelled(NamedTuple):
    images: Tensor  # (N, C, H, W) in [0, 1]
    labels: Tensor  # (N,)

    def take(self, index: Tensor | slice) -> "Labelled":
        return Labelled(self.images[index], self.labels[index])


@dataclass(frozen=True)
class DataSet:
    title: str
    source: str  # torchvision's name for it
    classes: tuple[str, ...]  # fewer names than the source has classes keeps only the first ones
    preparation: Preparation
    stranger: str  # the set that plays the outliers
    shape: tuple[int, int, int] = (1, 28, 28)


_DIGITS = tuple("0123456789")
_CLOTHES = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
DATA_SETS = {
    "mnist": DataSet("MNIST", "MNIST", _DIGITS, "strokes", stranger="fashion"),
    "mnist5": DataSet("MNIST 0–4", "MNIST", _DIGITS[:5], "strokes", stranger="fashion"),
    "fashion": DataSet("Fashion-MNIST", "FashionMNIST", _CLOTHES, "object", stranger="mnist"),
}


def _labelled(pixels: Tensor, labels: Tensor, data_set: DataSet) -> Labelled:
    kept = labels < len(data_set.classes)
    return Labelled(pixels[kept].unsqueeze(1) / 255, labels[kept].long())


@cache
def evaluation_split(name: str) -> Labelled:
    """The official test images in their official order. The tensors are shared: do not write to them."""
    data_set = DATA_SETS[name]
    with np.load(SAMPLES / f"{data_set.source}.npz") as stored:
        return _labelled(torch.from_numpy(stored["images"]), torch.from_numpy(stored["labels"]), data_set)


def training_splits(name: str) -> tuple[Labelled, Labelled]:
    """The official training images, as a training part and a validation twelfth that no seed changes."""
    from torchvision import datasets  # takes seconds to import, and only training needs it

    data_set, root = DATA_SETS[name], data_folder()
    loader = getattr(datasets, data_set.source)
    try:
        source = loader(root, train=True, download=True)
    except (RuntimeError, OSError) as error:
        files = ", ".join(file.removesuffix(".gz") for file, _ in loader.resources)
        raise InputError(
            f"{data_set.title} could not be downloaded: put the unzipped files {files} "
            f"in {root / data_set.source / 'raw'}, or point GAUSSVIZ_DATA at a folder that has them."
        ) from error
    whole = _labelled(source.data, source.targets, data_set)
    order = torch.randperm(len(whole.labels), generator=torch.Generator().manual_seed(0))
    held_out = round(len(order) * VALIDATION_SHARE)
    return whole.take(order[held_out:]), whole.take(order[:held_out])
