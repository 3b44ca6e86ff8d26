"""A user's images, divided into training, validation and test."""

import hashlib
import re
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data.groups import grouped
from gaussviz.data.images import (
    UNGROUPED,
    VALIDATION_SHARE,
    Description,
    ImageSet,
    Split,
    TrainingData,
    first_of_each,
    image_hashes,
    rank_in_class,
    shuffled,
)
from gaussviz.data.prepare.library_transform import Crop, own_crop
from gaussviz.data.prepare.pixels import Shape
from gaussviz.data.sources import Source
from gaussviz.data.sources.files import existing_source, readable_name
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.layout import Role, split_name
from gaussviz.data.sources.pixel_cache import PixelCache, build_pixel_cache
from gaussviz.errors import InputError, Setting
from gaussviz.formats import counted
from gaussviz.listener import QUIET, Listener, Progress

TEST_SHARE = 1 / 6
FEW = 5  # images, below which a class is pointed out
_SHORTEST_TITLE = 4  # letters; a table with a shorter name keeps its ending, or it would not read as a file
_LEFT_OUT = len(Role)  # in place of a role
_USUAL_TABLES = ("labels", "data", "metadata", "annotations", "images", "index")


def title_of(source: Source) -> str:
    if not isinstance(source, FolderScan):
        return source.title
    title = _title(source.table or source.root)
    return readable_name(source.table.name) if source.table and len(title) < _SHORTEST_TITLE else title


def _title(path: Path) -> str:
    """A table with a name such as train.csv or labels.csv goes by its folder's."""
    if path.is_dir():
        return readable_name(path.resolve().name) or "images"
    says_nothing = split_name(path.stem) or path.stem.lower() in _USUAL_TABLES
    return _title(path.parent) if says_nothing else readable_name(path.stem)


def slug(title: str) -> str:
    """A title as part of a name."""
    return re.sub(r"[\W_]+", "-", title.lower())[:40].strip("-") or "images"


def name_for(data: str | Path, method: str, dim: int | None = None) -> str:
    """What a model of these images is called unless the user says."""
    return f"{slug(_title(existing_source(data)))}-{method}{'-2d' if dim == 2 else ''}"


def _hold_out(roles: Tensor, strata: Tensor, groups: Tensor, role: Role, share: float) -> None:
    """Give a share of each stratum's training groups another role. A stratum keeps one, and a pair keeps both."""
    rows = (roles == Role.TRAINING).nonzero()[:, 0]
    rows = rows[first_of_each(groups[rows])]
    sizes = strata[rows].bincount()[strata[rows]]
    wanted = (sizes * share).round().clamp(min=1) * (sizes > 2)
    roles[(roles == Role.TRAINING) & torch.isin(groups, groups[rows[rank_in_class(strata[rows]) < wanted]])] = role


def _leave_out_shared(groups: Tensor, roles: Tensor, name: Callable[[int], str], listener: Listener) -> int:
    """Held-out images in a group with an earlier role would flatter the figures. Gives their number in the test."""
    for role in (Role.VALIDATION, Role.TEST):
        if (shared := (roles == role) & torch.isin(groups, groups[roles < role])).any():
            first = int(shared.nonzero()[0])
            original = int(((groups == groups[first]) & (roles < role)).nonzero()[0])
            listener.note(
                f"{int(shared.sum()):,} of the {int((roles == role).sum()):,} {role.name.lower()} images are copies of "
                f"training images or in a group with one, and were left out: {name(first)}, for one, goes with "
                f"{name(original)}."
            )
            roles[shared] = _LEFT_OUT
    return int(shared.sum())


def _too_few(images: Split) -> InputError:
    cause = "There are too few images to hold some out for validation and test: a class needs 4 different ones"
    if (count := len(images.groups.unique())) == len(images):
        return InputError(f"{cause}.")
    groups = f"{cause}, and these {len(images):,} form only {counted(count, 'group')} of near copies or shared ids; "
    return InputError(groups, Setting("group", UNGROUPED), " takes them all for independent.")


def divided(
    found: PixelCache,
    described: Description,
    *,
    by_class: bool = True,
    validation_share: float = VALIDATION_SHARE,
    listener: Listener = QUIET,
) -> TrainingData:
    """Splits that the folder lacks come out of its training images. A lone val folder is kept for the test.

    A group stays in one split, and only one of its images stands for it in the validation or the test images.
    The key that `described` has is made unique to these images.
    """
    order = shuffled(len(found.images))
    listener.stage("Looking for near copies", 0)
    images, roles = grouped(found.images.part(order)), found.roles[order]
    strata = images.labels if by_class else torch.zeros_like(images.labels)
    rows, groups = images.rows.tolist(), images.groups
    if (count := len(groups.unique())) < len(images):
        listener.note(
            f"The {len(images):,} images form {counted(count, 'independent group')}, by near copies or shared ids. "
            "A group stays in one split, and counts once in every figure."
        )

    def name(index: int) -> str:
        return found.files[rows[index]] if found.files else f"image {rows[index]}"

    if Role.TEST not in roles:
        roles[roles == Role.VALIDATION] = Role.TEST
    alike = image_hashes(images) if images.grouping.setting == UNGROUPED else groups
    copies = _leave_out_shared(alike, roles, name, listener)
    given = Role.VALIDATION in roles
    for role, share in ((Role.TEST, TEST_SHARE), (Role.VALIDATION, validation_share)):
        if role not in roles:
            _hold_out(roles, strata, groups, role, share)
    copies += _leave_out_shared(alike, roles, name, listener)
    if not all(role in roles for role in Role):
        raise _too_few(images)
    test_pool = int((roles == Role.TEST).sum())
    roles[(roles != Role.TRAINING) & ~first_of_each(groups * (_LEFT_OUT + 1) + roles)] = _LEFT_OUT
    content = f"{found.digest} {described.classes!a} {images.labels.tolist()} {roles.tolist()}"
    key = f"{described.data}-{hashlib.sha256(content.encode()).hexdigest()[:8]}"
    training, validation, test = (images.part(roles == role) for role in Role)
    described = replace(described, data=key, sample_range=found.sample_range)
    return TrainingData(
        described, training, validation, test, found.files, copies, test_pool, given, found.origin, found.cache_key
    )


def description(source: Source, classes: tuple[str, ...], shape: Shape, crop: Crop) -> Description:
    return Description(slug(title_of(source)), classes, shape, "photo", crop, title_of(source))


def trained_labels(source: Source) -> set[int] | None:
    """Those that have training files. None for images in memory."""
    return (
        {item.label for item in source.items if item.role == Role.TRAINING} if isinstance(source, FolderScan) else None
    )


def has_one_class(source: Source) -> bool:
    """Loose images are one. Any other class that is only in the test split is then a kind of fault."""
    return len(source.classes) - len(source.empty) < 2 or len(trained_labels(source) or source.classes) == 1


def _faults(found: PixelCache, others: Tensor, classes: tuple[str, ...]) -> ImageSet | None:
    """A faulty part may well be a near copy of a good one. That makes it harder to find, so it stays."""
    if not others.any():
        return None
    images = grouped(found.images.part(others).part(shuffled(int(others.sum()))))
    images = images.part(first_of_each(images.groups))
    kinds, labels = images.labels.unique(return_inverse=True)
    names, files = tuple(classes[kind] for kind in kinds), tuple(found.files[row] for row in images.rows.tolist())
    return ImageSet("", "", names, replace(images, labels=labels), files)


def _one_class_data(source: Source, found: PixelCache, shape: Shape, crop: Crop, listener: Listener) -> TrainingData:
    if not len(trained := found.images.labels[found.roles == Role.TRAINING]):
        raise InputError("None of the training images can be read.")
    own = found.images.labels == (label := int(trained[0]))
    faults = _faults(found, ~own, source.classes)
    name = source.classes[label] if source.classes else title_of(source)
    good = replace(
        found, images=replace(found.images.part(own), labels=0 * found.images.labels[own]), roles=found.roles[own]
    )
    data = divided(good, description(source, (name,), shape, crop), listener=listener)
    key = data.description.data + (hashlib.sha256(ascii(faults.files).encode()).hexdigest()[:4] if faults else "")
    return replace(data, description=replace(data.description, data=key), faults=faults)


def reframed(data: TrainingData, source: Source, shape: Shape, crop: Crop, listener: Listener) -> TrainingData:
    """The same splits and groups, of the same images at another size or crop."""
    found = build_pixel_cache(source, shape, crop, Progress(listener), data.description.sample_range)
    if len(found.images.pixels) != len(data.training.pixels):
        raise InputError("The images changed while they were being read: run this again.")
    start, _, digest = data.description.data.rpartition("-")
    key = f"{start}-{hashlib.sha256((digest + found.digest).encode()).hexdigest()[:8]}"
    training, validation, test = (
        replace(part, pixels=found.images.pixels) for part in (data.training, data.validation, data.test)
    )
    described = replace(data.description, data=key, shape=shape, crop=crop)
    return replace(
        data, description=described, training=training, validation=validation, test=test, cache_key=found.cache_key
    )


def folder_data(source: Source, shape: Shape, crop: Crop, listener: Listener) -> TrainingData:
    """For training. A class of files without a readable training image is left out; labels from Python never move."""
    crop = own_crop(crop)
    found, of_files = build_pixel_cache(source, shape, crop, listener), isinstance(source, FolderScan)
    if has_one_class(source):
        return _one_class_data(source, found, shape, crop, listener)
    counts = found.images.labels[found.roles == Role.TRAINING].bincount(minlength=len(source.classes))
    for name, count in zip(source.classes, counts.tolist(), strict=True):
        if count == 0 and of_files:
            listener.note(f"The class {name} was left out: it has no readable training image.")
        elif 0 < count < FEW:
            images = "1 image" if count == 1 else f"{count} images"
            listener.note(f"The class {name} has only {images}, too few to learn it well.")
    classes = tuple(name for name, count in zip(source.classes, counts, strict=True) if count)
    if len(classes) < 2:
        raise InputError("Only one of the classes has a training image that can be read.")
    if of_files:
        kept, numbers = counts[found.images.labels] > 0, (counts > 0).cumsum(dim=0) - 1
        renumbered = replace(found.images.part(kept), labels=numbers[found.images.labels[kept]])
        found = replace(found, images=renumbered, roles=found.roles[kept])
    elif empty := len(source.classes) - len(classes):
        listener.note(f"Classes without an image keep their outputs, and cannot be learnt: {empty:,}.")
        classes = source.classes
    return divided(found, description(source, classes, shape, crop), listener=listener)
