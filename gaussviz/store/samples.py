"""A user's test and validation images, kept beside their models; and any set of images by its key."""

import json
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from urllib.parse import quote

import safetensors.torch
from cachetools import LRUCache
from safetensors import SafetensorError, safe_open

from gaussviz.data import builtin, sets
from gaussviz.data.images import ImageSet, Split, TrainingData
from gaussviz.data.prepare.pixels import Shape
from gaussviz.errors import InputError
from gaussviz.filesystem import write_atomically
from gaussviz.store import models_folder

SAMPLE_BYTES = 2**27  # how much of a user's test images is kept beside their models


_HELD = LRUCache[str, ImageSet](8)


def samples_path(key: str) -> Path:
    return models_folder() / "samples" / f"{quote(key, safe='')[-200:]}.safetensors"


def validation_key(key: str) -> str:
    return f"{key}-validation"


def _samples(data: TrainingData) -> Iterator[ImageSet]:
    """The test images and the validation images, as many as are kept."""
    described = data.description
    for key, split in ((described.data, data.test), (validation_key(described.data), data.validation)):
        kept = split.part(slice(SAMPLE_BYTES // split.pixels[0].nbytes))
        files = tuple(data.files[row] for row in kept.rows.tolist()) if data.files else ()
        images = Split.of(kept.pixels[kept.rows], kept.labels.clone())
        yield ImageSet(key, described.title or described.data, described.classes, images, files)


def save_samples(data: TrainingData) -> None:
    """Keep a user's test and validation images: beside their models, and never in a checkpoint that may be shared.

    The key follows from the images, so a file that is there holds them already. Another process may have mapped it,
    and Windows could then not replace it.
    """
    for found in _samples(data):
        if not samples_path(found.key).is_file():
            tensors = {"pixels": found.images.pixels, "labels": found.images.labels}
            metadata = {"title": found.title, "classes": json.dumps(found.classes), "files": json.dumps(found.files)}
            write_atomically(samples_path(found.key), safetensors.torch.save(tensors, metadata))


def hold_samples(data: TrainingData) -> None:
    """As `save_samples` for a model that is not saved: they stay in this process, for its last few models."""
    _HELD.update({found.key: found for found in _samples(data)})


@lru_cache(4)
def _own(key: str, path: Path) -> ImageSet:
    try:
        with safe_open(path, "pt") as file:
            images, metadata = Split.of(file.get_tensor("pixels"), file.get_tensor("labels")), file.metadata()
    except SafetensorError as error:
        raise InputError(f"The sample images in {path} are damaged: delete that file.") from error
    classes, files = (tuple(json.loads(metadata.get(name, "[]"))) for name in ("classes", "files"))
    return ImageSet(key, metadata["title"], classes, images, files)


def image_set(key: str, shape: Shape) -> ImageSet | None:
    """None where the images are not on this computer, or have another shape."""
    path = samples_path(key)
    found = builtin.find(key, shape) or (_own(key, path) if path.is_file() else _HELD.get(key))
    return found if found and found.images.pixels.shape[1:] == shape else None


def validation_set(key: str, shape: Shape) -> Split | None:
    """The validation images of a user's data, or of a named set whose training images are on this computer."""
    if key not in sets.DATA_SETS:
        found = image_set(validation_key(key), shape)
        return found.images if found else None
    try:
        return sets.training_data(key, download=False).validation if sets.DATA_SETS[key].shape == shape else None
    except InputError:
        return None
