"""A user's images for a model that exists already: prepared as it expects them, and labelled with its classes."""

import hashlib
from dataclasses import replace

import torch
from torch import Tensor

from gaussviz.data.images import ImageSet, shuffled
from gaussviz.data.sets import DATA_SETS
from gaussviz.data.sources import DataSource, Source, open_source, splitting
from gaussviz.data.sources.classes import match_classes, unknown_classes
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.layout import Role
from gaussviz.data.sources.pixel_cache import build_pixel_cache
from gaussviz.data.sources.splitting import find_copies
from gaussviz.errors import InputError
from gaussviz.formats import listed
from gaussviz.inference.features import images_of
from gaussviz.listener import QUIET, Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.store.samples import validation_set

_NAMED = 6  # classes that a message lists


def _outputs(card: Card, source: Source, listener: Listener) -> Tensor | None:
    """The model's output for each of the source's classes. None where the images count as unlabelled."""
    if (outputs := match_classes(source, card.classes, listener)) is not None or not source.classes:
        return outputs
    if source.numbered:
        raise InputError(
            f"The labels go up to {source.classes[-1]}, and the model has only {len(card.classes)} classes."
        )
    unknown = unknown_classes(source, card.classes)
    if card.model_labelled and len(unknown) == len(source.classes):
        listener.note("The images' classes are not the model's, so they count as unlabelled.")
        return None
    raise InputError(
        f"The model has no class called {listed(unknown, _NAMED)}; its classes are {listed(card.classes, _NAMED)}."
    )


def images_for(
    model: Classifier,
    data: DataSource | Tensor,
    listener: Listener = QUIET,
    *,
    labelled: bool = True,
    held_out: bool = False,
) -> ImageSet:
    """Shuffled, so that the first images are a fair sample. The key follows from the pixels, labels and names.

    labelled: read their labels, which then number the model's outputs. A set without any has no `classes`.
    held_out: where the data has splits, take only its test images, or else its validation images.
    """
    card, source = model.card, open_source(data, listener, labelled=labelled)
    outputs, title = _outputs(card, source, listener), splitting.title_of(source)
    if held_out and isinstance(source, FolderScan) and len(roles := {item.role for item in source.items}) > 1:
        source = replace(source, items=[item for item in source.items if item.role == max(roles)])
        title = f"{title} ({Role(max(roles)).name.lower()} split)"
    read = build_pixel_cache(source, card.shape, card.crop, listener, card.sample_range, card.preparation)
    labels = torch.zeros_like(read.images.labels) if outputs is None else outputs[read.images.labels]
    images = replace(read.images, labels=labels).part(shuffled(len(labels)))
    names = tuple(read.files[row] if read.files else f"image {row}" for row in images.rows.tolist())
    found = ImageSet("", title, () if outputs is None else card.classes, images, names)
    content = ascii((found.digest, bool(found.classes), images.labels.tolist(), names)).encode()
    return replace(found, key=f"{splitting.slug(title)}-{hashlib.sha256(content).hexdigest()[:12]}")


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
