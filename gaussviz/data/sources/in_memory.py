"""Images and labels that Python code hands over, as tensors or one at a time."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gaussviz.data.images import NO_CLASS
from gaussviz.data.sources.classes import is_no_label
from gaussviz.errors import InputError
from gaussviz.formats import counted

MAX_CLASSES = 100_000

Label = int | str | None  # None where an image has none


@dataclass(frozen=True, eq=False)
class Tensors:
    images: Tensor  # (N, C, H, W): bytes, or float32 in [0, 1]
    labels: Tensor  # (N,), NO_CLASS for an image without one
    classes: tuple[str, ...]
    numbered: bool = False
    title: str = "tensors"
    group_setting: str | None = None
    ids: tuple[str, ...] = ()  # of each image's group
    ordered, empty = False, frozenset[str]()

    def __len__(self) -> int:
        return len(self.labels)

    def example(self, index: int) -> tuple[Tensor | Image.Image, int]:
        return self.images[index], int(self.labels[index])


def from_tensors(images: Any, labels: Any) -> Tensors:
    """`labels` may be None."""
    pixels = _checked_images(_tensor(images))
    given = [None] * len(pixels) if labels is None else [read_label(label) for label in as_list(labels)]
    if len(given) != len(pixels):
        raise InputError(f"There are {counted(len(pixels))} and {len(given):,} labels, and each image needs one label.")
    names = label_names(given)
    numbers = {label: number for number, label in enumerate(names)} | {None: NO_CLASS if names else 0}
    return Tensors(pixels, torch.tensor([numbers[label] for label in given]), tuple(names.values()), 0 in names)


def as_list(values: Any) -> list[Any]:
    if hasattr(values, "tolist"):
        values = values.tolist()
    return list(values) if isinstance(values, Sequence) else []


def read_label(value: Any) -> Label:
    """A negative number is none, as it is to a loss function that ignores it."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        return None if is_no_label(value) else value
    if value is None or (isinstance(value, int | float) and (math.isnan(value) or value <= -1)):
        return None
    if isinstance(value, int | float) and 0 <= value < MAX_CLASSES and value == int(value):
        return int(value)
    raise InputError(f"A label must be a name or a whole number from 0 to {MAX_CLASSES - 1:,}, not {value!s:.40}.")


def label_names(labels: Collection[Label]) -> dict[Label, str]:
    """Each label's class, in order. Label k stays class k, even if a smaller one never occurs."""
    numbers, names = ({label for label in labels if isinstance(label, kind)} for kind in (int, str))
    if numbers and names:
        raise InputError("The labels must be all names or all numbers.")
    return {label: str(label) for label in (range(int(max(numbers)) + 1) if numbers else sorted(names))}


def read_image(image: Any) -> Tensor | Image.Image:
    """A picture of any mode, or a tensor (C, H, W)."""
    return image if isinstance(image, Image.Image) else _checked_images(_tensor(image)[None])[0]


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
