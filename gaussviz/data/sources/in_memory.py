"""Labelled images that Python code hands over: a torch Dataset, or tensors."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from gaussviz.data.prepare.decode import shown
from gaussviz.data.sources.classes import distinct
from gaussviz.errors import InputError
from gaussviz.listener import Listener

MAX_CLASSES = 100_000
_IMAGE_KEYS, _LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels", "target")


@dataclass(frozen=True, eq=False)
class Tensors:
    images: Tensor  # (N, C, H, W): bytes, or float32 in [0, 1]
    labels: Tensor  # (N,)
    classes: tuple[str, ...]
    numbered: bool = False
    title: str = "tensors"
    ordered = False

    def __len__(self) -> int:
        return len(self.labels)

    def example(self, index: int) -> tuple[Tensor | Image.Image, int]:
        return self.images[index], int(self.labels[index])


@dataclass(frozen=True, eq=False)
class Examples:
    """A Dataset, which is read one example at a time."""

    dataset: Any
    classes: tuple[str, ...]
    title: str
    numbered: bool
    ordered: bool

    def __len__(self) -> int:
        return len(self.dataset)

    def example(self, index: int) -> tuple[Tensor | Image.Image, int]:
        """An RGB or RGBA picture or a tensor (C, H, W), and its label."""
        image, label = _pair(self.dataset[index])
        if isinstance(label, str) and label in self.classes:
            label = self.classes.index(label)
        if isinstance(label, str) or not 0 <= label < len(self.classes):
            raise InputError(f"Example {index} has the label {label}, which is not among the Dataset's classes.")
        return shown(image) if isinstance(image, Image.Image) else _checked_images(_tensor(image)[None])[0], label


InMemory = Tensors | Examples


def from_tensors(images: Any, labels: Any) -> Tensors:
    pixels, given = _checked_images(_tensor(images)), [_label(label) for label in _listed(labels)]
    if len(given) != len(pixels):
        raise InputError(f"There are {len(pixels):,} images and {len(given):,} labels, and each image needs one label.")
    classes = _classes(given)
    numbers = {name: number for number, name in enumerate(classes)}
    return Tensors(pixels, torch.tensor([numbers[str(label)] for label in given]), classes, isinstance(given[0], int))


def from_dataset(dataset: Any, listener: Listener) -> Examples:
    """Without `.classes`, it is read once for its labels."""
    if not len(dataset):
        raise InputError("The Dataset is empty.")
    inner = dataset
    while isinstance(inner, Subset | ConcatDataset):
        inner = inner.dataset if isinstance(inner, Subset) else inner.datasets[0]
    classes = distinct([str(name) for name in _listed(getattr(inner, "classes", None))])
    ordered, numbered = bool(classes), False
    if not classes:
        labels = []
        for index in range(len(dataset)):
            if index % 256 == 0:
                listener.stage("Reading the labels", index / len(dataset))
            labels.append(_pair(dataset[index])[1])
        classes, numbered = _classes(labels), isinstance(labels[0], int)
    found = Examples(dataset, classes, type(inner).__name__, numbered, ordered)
    found.example(0)  # so that unusable images are refused before any long work
    return found


def _listed(values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    return list(values) if isinstance(values, Sequence) else []


def _pair(example: Any) -> tuple[Any, int | str]:
    if isinstance(example, Mapping):
        example = [example[key] for keys in (_IMAGE_KEYS, _LABEL_KEYS) for key in [k for k in keys if k in example][:1]]
    if not isinstance(example, tuple | list) or len(example) < 2:
        raise InputError("Each example of the Dataset must be a pair of an image and its label.")
    return example[0], _label(example[1])


def _label(value: Any) -> int | str:
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        return value
    if isinstance(value, int | float) and 0 <= value < MAX_CLASSES and value == int(value):
        return int(value)
    raise InputError(f"A label must be a name or a whole number from 0 to {MAX_CLASSES - 1:,}, not {value!s:.40}.")


def _classes(labels: list[int | str]) -> tuple[str, ...]:
    """Label k stays class k, even if a smaller one never occurs."""
    numbers = [label for label in labels if isinstance(label, int)]
    if numbers and len(numbers) < len(labels):
        raise InputError("The labels must be all names or all numbers.")
    return tuple(map(str, range(max(numbers) + 1) if numbers else sorted(set(labels))))


def _tensor(images: Any) -> Tensor:
    if isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        return torch.from_numpy(np.require(images, requirements=["C", "W"]))
    if not isinstance(images, Tensor):
        raise InputError(f"Images must be tensors, or in a Dataset also PIL images, not {type(images).__name__}.")
    return images.detach().cpu()


def _checked_images(images: Tensor) -> Tensor:
    """(N, C, H, W), also from (N, H, W) or with the channels last."""
    given = tuple(images.shape[1:])
    if images.ndim == 3:
        images = images[:, None]
    elif images.ndim == 4 and images.shape[1] not in (1, 3):
        images = images.permute(0, 3, 1, 2).contiguous()
    if images.ndim != 4 or images.shape[1] not in (1, 3):
        raise InputError(f"Each image must have the shape (C, H, W) with 1 or 3 channels, not {given}.")
    if not images.numel():
        raise InputError("There are no images in the tensor.")
    if images.dtype == torch.uint8:
        return images
    if not images.is_floating_point():
        raise InputError(f"Images must be floats in [0, 1] or bytes (torch.uint8), not {images.dtype}.")
    lowest, highest = map(float, images.aminmax())
    if not -1e-5 <= lowest <= highest <= 1 + 1e-5:  # resizing overshoots by a rounding error
        raise InputError(
            f"Images must be floats in [0, 1] or bytes, but these run from {lowest:.3g} to {highest:.3g}: "
            "leave out any Normalize, and give its mean and std instead."
        )
    return images.float() if lowest >= 0 and highest <= 1 else images.float().clamp(0, 1)
