"""A user's folder of images, divided into training, validation and test."""

import hashlib
import re
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data.files import existing_folder, readable_name
from gaussviz.data.folder_scan import FolderScan, Role
from gaussviz.data.pixel_cache import PixelCache, build_pixel_cache
from gaussviz.data.split import VALIDATION_SHARE, Description, Shape, Split, TrainingData, rank_in_class, shuffled
from gaussviz.errors import InputError
from gaussviz.listener import Listener

TEST_SHARE = 1 / 6
FEW = 5  # images, below which a class is pointed out


def title_of(scan: FolderScan) -> str:
    return readable_name(scan.root.resolve().name) or "images"


def slug(title: str) -> str:
    """A title as part of a name."""
    return re.sub(r"[\W_]+", "-", title.lower())[:40].strip("-") or "images"


def name_for(folder: str | Path, method: str, dim: int | None = None) -> str:
    """What a model of these images is called unless the user says."""
    return f"{slug(readable_name(existing_folder(folder).resolve().name))}-{method}{'-2d' * (dim == 2)}"


def _hold_out(roles: Tensor, groups: Tensor, role: Role, share: float) -> None:
    """Give a share of each group's training images another role. A group keeps one, and a pair keeps both."""
    rows = (roles == Role.TRAINING).nonzero()[:, 0]
    sizes = groups[rows].bincount()[groups[rows]]
    wanted = (sizes * share).round().clamp(min=1) * (sizes > 2)
    roles[rows[rank_in_class(groups[rows]) < wanted]] = role


def divided(
    found: PixelCache, described: Description, *, by_class: bool = True, validation_share: float = VALIDATION_SHARE
) -> TrainingData:
    """Splits that the folder lacks come out of its training images. A lone val folder is kept for the test.

    The key that `described` has is made unique to these images.
    """
    order = shuffled(len(found.images))
    images, roles = found.images.part(order), found.roles[order]
    groups = images.labels if by_class else torch.zeros_like(images.labels)
    if Role.TEST not in roles:
        roles[roles == Role.VALIDATION] = Role.TEST
    for role, share in ((Role.TEST, TEST_SHARE), (Role.VALIDATION, validation_share)):
        if role not in roles:
            _hold_out(roles, groups, role, share)
    if not all(role in roles for role in Role):
        raise InputError("There are too few images to hold some out for validation and test: a class needs 4 for that.")
    content = f"{found.digest} {described.classes!a} {images.labels.tolist()} {roles.tolist()}"
    key = f"{described.data}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
    return TrainingData(replace(described, data=key), *(images.part(roles == role) for role in Role))


def description(scan: FolderScan, classes: tuple[str, ...], shape: Shape, crop: float) -> Description:
    return Description(slug(title_of(scan)), classes, shape, "photo", crop, title_of(scan))


def folder_data(scan: FolderScan, shape: Shape, crop: float, listener: Listener) -> TrainingData:
    """For training. A class without a readable training image is left out."""
    too_few = InputError(
        f"{readable_name(scan.root)} needs a folder of images for each class, and two classes or more."
    )
    if len(scan.classes) < 2:
        raise too_few
    found = build_pixel_cache(scan, shape, crop, listener)
    counts = found.images.labels[found.roles == Role.TRAINING].bincount(minlength=len(scan.classes))
    for name, count in zip(scan.classes, counts.tolist(), strict=True):
        if count == 0:
            listener.note(f"The class {name} was left out: it has no readable training image.")
        elif count < FEW:
            listener.note(f"The class {name} has only {count} image{'s' * (count > 1)}, too few to learn it well.")
    classes = tuple(name for name, count in zip(scan.classes, counts, strict=True) if count)
    if len(classes) < 2:
        raise too_few
    kept, numbers = counts[found.images.labels] > 0, (counts > 0).cumsum(dim=0) - 1
    images = Split(found.images.pixels, numbers[found.images.labels[kept]], found.images.rows[kept])
    return divided(PixelCache(images, found.roles[kept], found.digest), description(scan, classes, shape, crop))
