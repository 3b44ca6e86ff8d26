"""The named data sets. The grey ones' test images ship with the package; the rest comes through torchvision."""

from dataclasses import dataclass
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gaussviz.data.downloads import download_cause
from gaussviz.data.split import (
    VALIDATION_SHARE,
    Description,
    Labelled,
    Preparation,
    Shape,
    Split,
    TrainingData,
    shuffled,
)
from gaussviz.errors import InputError
from gaussviz.storage import data_folder

SAMPLES = Path(__file__).with_name("samples")


@dataclass(frozen=True)
class DataSet:
    title: str
    source: str  # torchvision's name for it
    shape: Shape
    preparation: Preparation
    outliers: dict[str, str]  # the keys of the image sets that play the outliers, by their part
    classes: tuple[str, ...] = ()  # by default the source's. Fewer names than it has keeps only its first classes.
    unpacked: str | None = None  # the folder that a download makes, for a set whose test images do not ship


_GREY, _COLOUR = (1, 28, 28), (3, 32, 32)
_DIGITS = tuple("0123456789")
_CLOTHES = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_SVHN = {"other": "svhn-recropped"}
# In the order in which lists show their models.
DATA_SETS = {
    "mnist": DataSet("MNIST", "MNIST", _GREY, "strokes", {"other": "fashion"}, _DIGITS),
    "mnist5": DataSet(
        "MNIST 0–4", "MNIST", _GREY, "strokes", {"other": "fashion", "unseen": "unseen-digits"}, _DIGITS[:5]
    ),
    "fashion": DataSet("Fashion-MNIST", "FashionMNIST", _GREY, "object", {"other": "mnist"}, _CLOTHES),
    "cifar10": DataSet(
        "CIFAR-10", "CIFAR10", _COLOUR, "photo", _SVHN | {"near": "cifar100-test"}, (), "cifar-10-batches-py"
    ),
    "cifar100": DataSet("CIFAR-100", "CIFAR100", _COLOUR, "photo", _SVHN | {"near": "cifar10"}, (), "cifar-100-python"),
}
Named = tuple[tuple[str, ...], Split]  # the classes' names, and the images


def _named(data_set: DataSet, pixels: Any, labels: Any, classes: tuple[str, ...] = ()) -> Named:
    pixels, labels, classes = torch.as_tensor(pixels), torch.as_tensor(labels).long(), data_set.classes or classes
    whole = Split.of(pixels[:, None] if pixels.ndim == 3 else pixels.permute(0, 3, 1, 2).contiguous(), labels)
    return classes, whole.part(labels < len(classes))


def _from_torchvision(name: str, root: Path, *, train: bool, download: bool) -> Named:
    from torchvision import datasets  # takes seconds to import

    data_set = DATA_SETS[name]
    loader = getattr(datasets, data_set.source)
    try:
        source = loader(root, train=train, download=download)
    except (RuntimeError, OSError, HTTPException) as error:
        if data_set.unpacked:
            remedy = f"unpack {loader.filename} in {root}"
        else:
            files = ", ".join(file.removesuffix(".gz") for file, _ in loader.resources)
            remedy = f"put the unzipped files {files} in {root / data_set.source / 'raw'}"
        cause = f"could not be downloaded, because {download_cause(error)}" if download else "is missing or damaged"
        raise InputError(
            f"{data_set.title} {cause}: {remedy}, or point GAUSSVIZ_DATA at a folder that has it."
        ) from error
    return _named(data_set, source.data, source.targets, tuple(source.classes))


def ships(name: str) -> bool:
    """Whether a set's test images come with the package. No others may be put in it."""
    return name in DATA_SETS and DATA_SETS[name].unpacked is None


def is_here(name: str) -> bool:
    """Whether the test images can be had without a download."""
    unpacked = DATA_SETS[name].unpacked
    return unpacked is None or (data_folder() / unpacked).is_dir()


def download(name: str) -> None:
    _from_torchvision(name, data_folder(), train=False, download=True)


@cache
def _test_images(name: str, root: Path | None) -> Named:
    if root:
        return _from_torchvision(name, root, train=False, download=False)
    with np.load(SAMPLES / f"{DATA_SETS[name].source}.npz") as stored:
        return _named(DATA_SETS[name], stored["images"], stored["labels"])


def official_test(name: str) -> Named:
    return _test_images(name, data_folder() if DATA_SETS[name].unpacked else None)


def evaluation_split(name: str) -> Labelled:
    """The official test images in their official order."""
    return official_test(name)[1].take()


def training_data(name: str, *, download: bool = True) -> TrainingData:
    """The official splits, with a twelfth of the training images held out for validation."""
    classes, whole = _from_torchvision(name, data_folder(), train=True, download=download)
    order, held_out = shuffled(len(whole)), round(len(whole) * VALIDATION_SHARE)
    description = Description(name, classes, DATA_SETS[name].shape, DATA_SETS[name].preparation)
    return TrainingData(description, whole.part(order[held_out:]), whole.part(order[:held_out]), official_test(name)[1])
