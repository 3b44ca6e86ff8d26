"""A user's images for a model that exists already: prepared as it expects them, and labelled with its classes."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from gaussviz.data import folders
from gaussviz.data.class_names import loosely
from gaussviz.data.copies import find_copies
from gaussviz.data.files import read_file
from gaussviz.data.folder_scan import FolderScan
from gaussviz.data.image_sets import ImageSet, validation_set
from gaussviz.data.pixel_cache import build_pixel_cache
from gaussviz.data.sets import DATA_SETS
from gaussviz.data.sources import DataSource, Source, open_source
from gaussviz.data.split import Split, shuffled
from gaussviz.data.split_names import Role
from gaussviz.errors import InputError
from gaussviz.inference.features import images_of
from gaussviz.inference.inspection import prepare_for
from gaussviz.listener import QUIET, Listener
from gaussviz.models import pretrained
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.reporting.formats import listed

_NAMED = 6  # classes that a message lists


def _spellings(card: Card) -> Iterator[Sequence[str]]:
    """The ways to name the model's classes. Numbers are indices only where they could not be names."""
    yield card.classes
    if len(card.classes) == pretrained.IMAGENET_CLASSES and card.classes == pretrained.imagenet_classes()[0]:
        yield pretrained.imagenet_classes()[1]
    if not any(name.isdecimal() for name in card.classes):
        yield [str(index) for index in range(len(card.classes))]


def _are_indices(source: Source) -> bool:
    """Whole numbers from Python are the outputs' indices, as they are to a loss function."""
    named = isinstance(source, FolderScan) or hasattr(getattr(source, "dataset", None), "classes")
    return not named and source.classes == tuple(map(str, range(len(source.classes))))


def _outputs(card: Card, source: Source, listener: Listener) -> Tensor | None:
    """The model's output for each of the source's classes. None where the images count as unlabelled."""
    count = len(source.classes)
    if not count:
        return None
    if _are_indices(source):
        if count > len(card.classes):
            raise InputError(f"The labels go up to {count - 1}, and the model has only {len(card.classes)} classes.")
        return torch.arange(count)
    for spelling in _spellings(card):
        for read in (str, loosely):
            outputs = {read(name): index for index, name in enumerate(spelling)}
            if len(outputs) == len(spelling) and all(read(name) in outputs for name in source.classes):
                return torch.tensor([outputs[read(name)] for name in source.classes])
    unknown = [name for name in source.classes if loosely(name) not in map(loosely, card.classes)]
    if card.model_labelled and len(unknown) == count:
        listener.note("The images' classes are not the model's, so they count as unlabelled.")
        return None
    if not isinstance(source, FolderScan) and count == len(card.classes) and _in_place(source.classes, card.classes):
        listener.note("The Dataset names its classes otherwise than the model does, so they are matched by position.")
        return torch.arange(count)
    raise InputError(
        f"The model has no class called {listed(unknown or source.classes, _NAMED)}; "
        f"its classes are {listed(card.classes, _NAMED)}."
    )


def _in_place(theirs: Sequence[str], ours: Sequence[str]) -> bool:
    """Whether every name that both have is at the same position in both."""
    shared = set(theirs) & set(ours)
    return all(own == other for own, other in zip(ours, theirs, strict=True) if own in shared)


def _cleaned(card: Card, scan: FolderScan, listener: Listener) -> tuple[Split, tuple[str, ...]]:
    """Each file as `gaussviz inspect` reads it. One that cannot be read is named and skipped."""
    images, kept = [], []
    for number, item in enumerate(scan.items):
        listener.stage("Reading the images", number / len(scan.items))
        try:
            images.append((255 * prepare_for(card, read_file(item.path)).image).round().byte())
            kept.append(item)
        except InputError as error:
            listener.note(f"{scan.name_of(item.path)} was skipped. {error}")
    if not kept:
        raise InputError("None of the images can be read.")
    labels = torch.tensor([item.label for item in kept])
    return Split.of(torch.stack(images), labels), tuple(scan.name_of(item.path) for item in kept)


def _image_set(card: Card, source: Source, outputs: Tensor | None, title: str, listener: Listener) -> ImageSet:
    """Shuffled, so that the first images are a fair sample. The key follows from the pixels, labels and names."""
    if isinstance(source, FolderScan) and card.preparation != "photo":
        images, files = _cleaned(card, source, listener)
    else:
        cache = build_pixel_cache(source, card.shape, card.crop, listener, card.sample_range)
        images, files = cache.images, cache.files
    labels = torch.zeros_like(images.labels) if outputs is None else outputs[images.labels]
    images = replace(images, labels=labels).part(shuffled(len(images)))
    names = tuple(files[row] if files else f"image {row}" for row in images.rows.tolist())
    found = ImageSet("", title, () if outputs is None else card.classes, images, names)
    content = ascii((found.digest, bool(found.classes), images.labels.tolist(), names)).encode()
    return replace(found, key=f"{folders.slug(title)}-{hashlib.sha256(content).hexdigest()[:12]}")


def _opened(data: DataSource | Tensor, listener: Listener) -> Source:
    """A tensor on its own is images without labels."""
    if not isinstance(data, Tensor):
        return open_source(data, listener)
    return replace(open_source((data, torch.zeros(data.shape[:1])), listener), classes=())


def labelled_images(
    model: Classifier, data: DataSource | Tensor, listener: Listener = QUIET, *, held_out: bool = False
) -> ImageSet:
    """With labels in the order of the model's outputs, and no `classes` if there are none.

    held_out: where the data has splits, take only its test images, or else its validation images.
    """
    source = _opened(data, listener)
    outputs, title = _outputs(model.card, source, listener), folders.title_of(source)
    if held_out and isinstance(source, FolderScan) and len(roles := {item.role for item in source.items}) > 1:
        source = replace(source, items=[item for item in source.items if item.role == max(roles)])
        title = f"{title} ({Role(max(roles)).name.lower()} split)"
    return _image_set(model.card, source, outputs, title, listener)


def unlabelled_images(model: Classifier, data: DataSource | Tensor, listener: Listener = QUIET) -> ImageSet:
    """All the images, whatever their folders or labels say."""
    source = _opened(data, listener)
    return _image_set(model.card, source, None, folders.title_of(source), listener)


def is_own_data(model: Classifier, given: ImageSet) -> bool:
    """Whether these are the images that the model was made from, going by those that were held out and kept."""
    card = model.card
    if card.data in DATA_SETS:
        return False
    test = images_of(model, card.data)  # version 0.2 kept no validation images
    kept = validation_set(card.data, card.shape) or (test.images if test else None)
    if not kept or len(given.images) <= 2 * len(kept):
        return False
    return 2 * len(find_copies(given.images, kept)[0]) > len(kept)


def own_test_images(model: Classifier, given: ImageSet) -> ImageSet | None:
    """Those of the `given` images that were held out as the model's test images, with the labels that they have now."""
    kept = images_of(model, model.card.data)
    if not (copies := find_copies(kept.images, given.images)[0] if kept else {}):
        return None
    chosen = [position for position, row in enumerate(given.images.rows.tolist()) if row in copies]
    images, files = given.images.part(torch.tensor(chosen)), tuple(given.files[position] for position in chosen)
    return ImageSet(f"{given.key}-held-out", f"{given.title} (held-out images)", given.classes, images, files)
