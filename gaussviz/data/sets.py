"""The named data sets. The grey ones' test images ship with the package; the rest comes through torchvision."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
import torch

from gaussviz.data.downloads import download_cause
from gaussviz.data.images import VALIDATION_SHARE, Description, Labelled, Split, TrainingData, shuffled
from gaussviz.data.prepare.pixels import Preparation, Shape
from gaussviz.data.sources.folders import scan_folder
from gaussviz.data.sources.pixel_cache import build_pixel_cache
from gaussviz.errors import InputError
from gaussviz.filesystem import data_folder
from gaussviz.listener import QUIET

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
    tree: str | None = None  # a folder that serves as well, with train/<class> and test/<class> in it


_GREY, _COLOUR = (1, 28, 28), (3, 32, 32)
_DIGITS = tuple("0123456789")
_CLOTHES = ("T-shirt", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_SVHN = {"other": "svhn-recropped"}
_CIFAR100 = DataSet("CIFAR-100", "CIFAR100", _COLOUR, "photo", _SVHN | {"near": "cifar10"}, (), "cifar-100-python")
# In the order in which lists show their models.
DATA_SETS: dict[str, DataSet] = {
    "mnist": DataSet("MNIST", "MNIST", _GREY, "strokes", {"other": "fashion"}, _DIGITS),
    "mnist5": DataSet(
        "MNIST 0–4", "MNIST", _GREY, "strokes", {"other": "fashion", "unseen": "unseen-digits"}, _DIGITS[:5]
    ),
    "fashion": DataSet("Fashion-MNIST", "FashionMNIST", _GREY, "object", {"other": "mnist"}, _CLOTHES),
    "cifar10": DataSet(
        "CIFAR-10", "CIFAR10", _COLOUR, "photo", _SVHN | {"near": "cifar100-test"}, (), "cifar-10-batches-py"
    ),
    "cifar100": _CIFAR100,
    # The same images in an order that a copy in folders can give too, as the shipped CIFAR-100 models have them.
    "cifar100-sorted": replace(_CIFAR100, tree="cifar100"),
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


def _has_tree(name: str, root: Path) -> bool:
    tree = DATA_SETS[name].tree
    return tree is not None and all((root / tree / split).is_dir() for split in ("train", "test"))


def _by_content(images: Split) -> Split:
    """In an order that follows from the images alone, and mixes the classes."""
    pixels = images.pixels[images.rows].numpy()
    keys = [
        (hashlib.sha256(image.data).digest(), label)
        for image, label in zip(pixels, images.labels.tolist(), strict=True)
    ]
    return images.part(torch.tensor(sorted(range(len(keys)), key=keys.__getitem__)))


def _opened(name: str, root: Path, *, train: bool, download: bool) -> Named:
    """A tree has lost the official order. A set that may come as one is sorted, so both forms give the same splits."""
    data_set = DATA_SETS[name]
    if data_set.tree and _has_tree(name, root):
        scan = scan_folder(root / data_set.tree / ("train" if train else "test"), QUIET)
        classes, images = scan.classes, build_pixel_cache(scan, data_set.shape, 1, QUIET).images
    else:
        classes, images = _from_torchvision(name, root, train=train, download=download)
    return classes, _by_content(images) if data_set.tree else images


def ships(name: str) -> bool:
    """Whether a set's test images come with the package. No others may be put in it."""
    return name in DATA_SETS and DATA_SETS[name].unpacked is None


def is_here(name: str) -> bool:
    """Whether the test images can be had without a download."""
    unpacked = DATA_SETS[name].unpacked
    return unpacked is None or (data_folder() / unpacked).is_dir() or _has_tree(name, data_folder())


def download(name: str) -> None:
    _opened(name, data_folder(), train=False, download=True)


@cache
def _test_images(name: str, root: Path | None) -> Named:
    if root:
        return _opened(name, root, train=False, download=False)
    with np.load(SAMPLES / f"{DATA_SETS[name].source}.npz") as stored:
        return _named(DATA_SETS[name], stored["images"], stored["labels"])


def official_test(name: str) -> Named:
    return _test_images(name, data_folder() if DATA_SETS[name].unpacked else None)


def evaluation_split(name: str) -> Labelled:
    """The official test images."""
    return official_test(name)[1].take()


def training_data(name: str, *, download: bool = True) -> TrainingData:
    """The official splits, with a twelfth of the training images held out for validation."""
    classes, whole = _opened(name, data_folder(), train=True, download=download)
    order, held_out = shuffled(len(whole)), round(len(whole) * VALIDATION_SHARE)
    description = Description(name, classes, DATA_SETS[name].shape, DATA_SETS[name].preparation)
    return TrainingData(description, whole.part(order[held_out:]), whole.part(order[:held_out]), official_test(name)[1])
