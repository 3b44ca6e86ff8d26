"""A user's test and validation images, kept beside their models; and any set of images by its key."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

import safetensors.torch
from cachetools import LRUCache
from safetensors import SafetensorError, safe_open

from gaussviz.data import builtin, sets
from gaussviz.data.images import ImageSet, Split, TrainingData, image_hashes
from gaussviz.data.prepare.pixels import Shape
from gaussviz.data.sources.pixel_cache import forget_decoded
from gaussviz.errors import InputError
from gaussviz.filesystem import changing, write_atomically
from gaussviz.store import models_folder

SAMPLE_BYTES = 2**27  # how much of a user's test images is kept beside their models


def samples_path(key: str) -> Path:
    return models_folder() / "samples" / f"{quote(key, safe='')[-200:]}.safetensors"


def validation_key(key: str) -> str:
    return f"{key}-validation"


class Rest(NamedTuple):
    """The test images that were too many to keep."""

    origin: str  # the folder or table that they came from; empty if they were in memory
    hashes: list[int]
    labels: list[int]


class _Kept(NamedTuple):
    images: ImageSet
    rest: Rest | None


_HELD = LRUCache[str, _Kept](8)


def _samples(data: TrainingData) -> Iterator[_Kept]:
    """The test images and the validation images, as many as are kept."""
    described = data.description
    for key, split in ((described.data, data.test), (validation_key(described.data), data.validation)):
        count = SAMPLE_BYTES // split.pixels[0].nbytes
        kept, others = split.part(slice(count)), split.part(slice(count, None))
        files = tuple(data.files[row] for row in kept.rows.tolist()) if data.files else ()
        images = Split.of(kept.pixels[kept.rows], kept.labels.clone())
        rest = Rest(str(data.origin or ""), image_hashes(others).tolist(), others.labels.tolist()) if others else None
        yield _Kept(ImageSet(key, described.title or described.data, described.classes, images, files), rest)


def save_samples(data: TrainingData) -> None:
    """Keep a user's test and validation images: beside their models, and never in a checkpoint that may be shared.

    The key follows from the images, so a file that is there holds them already. Another process may have mapped it,
    and Windows could then not replace it.
    """
    for found, rest in _samples(data):
        if not samples_path(found.key).is_file():
            tensors = {"pixels": found.images.pixels, "labels": found.images.labels}
            lists = {"classes": found.classes, "files": found.files, "rest": rest}
            metadata = {"title": found.title} | {name: json.dumps(values) for name, values in lists.items()}
            write_atomically(samples_path(found.key), safetensors.torch.save(tensors, metadata))
    note_decoded(data.description.data, data.cache_key)


def hold_samples(data: TrainingData) -> None:
    """As `save_samples` for a model that is not saved: they stay in this process, for its last few models."""
    _HELD.update({kept.images.key: kept for kept in _samples(data)})


def noted(key: str, what: Literal["users", "decoded"]) -> set[bytes]:
    """Beside some samples: the checkpoints outside the models folder that use them, or their models' pixel caches."""
    path = samples_path(key).with_suffix(f".{what}")
    return set(path.read_bytes().splitlines()) if path.is_file() else set()


def note(key: str, what: Literal["users", "decoded"], line: bytes) -> None:
    if samples_path(key).is_file() and line not in noted(key, what):
        with changing(path := samples_path(key).with_suffix(f".{what}")):
            write_atomically(path, b"\n".join(noted(key, what) | {line}))


def note_decoded(key: str, cache_key: str) -> None:
    """Pixels that were decoded for a model of these images go when the last such model does."""
    if cache_key:
        with suppress(OSError):
            note(key, "decoded", cache_key.encode())


def discard_samples(key: str) -> None:
    for cache_key in noted(key, "decoded"):
        forget_decoded(cache_key.decode())
    path = samples_path(key)
    for file in (path, samples_path(validation_key(key)), path.with_suffix(".users"), path.with_suffix(".decoded")):
        with suppress(OSError):  # Windows keeps a file that is still mapped
            file.unlink()


@lru_cache(4)
def _read(key: str, path: Path) -> _Kept:
    try:
        with safe_open(path, "pt") as file:
            images, metadata = Split.of(file.get_tensor("pixels"), file.get_tensor("labels")), file.metadata()
    except SafetensorError as error:
        raise InputError(f"The sample images in {path} are damaged: delete that file.") from error
    classes, files, rest = (json.loads(metadata.get(name, "[]")) for name in ("classes", "files", "rest"))
    return _Kept(ImageSet(key, metadata["title"], tuple(classes), images, tuple(files)), Rest(*rest) if rest else None)


def _kept(key: str) -> _Kept | None:
    return _read(key, samples_path(key)) if samples_path(key).is_file() else _HELD.get(key)


def rest_of(key: str) -> Rest | None:
    return kept.rest if (kept := _kept(key)) else None


def image_set(key: str, shape: Shape) -> ImageSet | None:
    """None where the images are not on this computer, or have another shape."""
    found = builtin.find(key, shape) or (kept.images if (kept := _kept(key)) else None)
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
