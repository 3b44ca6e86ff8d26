"""A user's held-out images and training thumbnails, kept beside their models; and any set of images by its key."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

import safetensors.torch
import torch
import torch.nn.functional as F
from cachetools import LRUCache
from safetensors import SafetensorError, safe_open

from gaussviz.data import builtin, sets
from gaussviz.data.images import ImageSet, Split, TrainingData, image_hashes
from gaussviz.data.prepare.pixels import Shape
from gaussviz.data.sources.pixel_cache import forget_decoded
from gaussviz.errors import InputError
from gaussviz.filesystem import changing, data_folder, write_atomically
from gaussviz.models.reference import MOST_IMAGES
from gaussviz.store import models_folder

SAMPLE_BYTES = 2**27  # how much of a user's test images is kept beside their models
_THUMBNAIL_SIDE = 80


def samples_path(key: str) -> Path:
    return models_folder() / "samples" / f"{quote(key, safe='')[-200:]}.safetensors"


def validation_key(key: str) -> str:
    return f"{key}-validation"


def _training_key(key: str) -> str:
    return f"{key}-training"


def _added_key(key: str) -> str:
    return f"{key}-added"


@dataclass(frozen=True)
class AddedData(TrainingData):
    """Of a model that has gained images, which alone are its `training` images."""

    earlier_thumbnails: ImageSet | None = None
    added: Split | None = None  # the training images that it has gained, now and before, which may come from no folder


class Rest(NamedTuple):
    """The test images that were too many to keep."""

    origin: str  # the folder or table that they came from; empty if they were in memory
    hashes: list[int]
    labels: list[int]


class _Kept(NamedTuple):
    images: ImageSet
    rest: Rest | None


_HELD = LRUCache[str, _Kept](12)


def _files(data: TrainingData, split: Split) -> tuple[str, ...]:
    return tuple(data.files[row] for row in split.rows.tolist()) if data.files else ()


def _stored(images: Split) -> tuple[torch.Tensor, torch.Tensor]:
    return images.pixels[images.rows], images.labels.clone()


def _thumbnails(data: TrainingData) -> ImageSet:
    """Of the first training images of each class, which are those whose features a model keeps."""
    described, kept = data.description, data.training.at_most(MOST_IMAGES)
    scale = min(1, _THUMBNAIL_SIDE / max(described.shape[1:]))
    size = max(1, round(described.shape[1] * scale)), max(1, round(described.shape[2] * scale))
    pixels = [(255 * F.adaptive_avg_pool2d(images.cpu(), size)).round().byte() for images, _ in kept.batches(64)]
    labels, files = [kept.labels.cpu()], _files(data, kept)
    if isinstance(data, AddedData) and (earlier := data.earlier_thumbnails):
        pixels, labels = [*pixels, earlier.images.pixels], [*labels, earlier.images.labels]
        files = (*files, *map(earlier.file, range(len(earlier.images))))
    images, title = Split.of(torch.cat(pixels), torch.cat(labels)), f"{described.title or described.data} training"
    return ImageSet(_training_key(described.data), title, described.classes, images, files)


def _samples(data: TrainingData) -> Iterator[_Kept]:
    """The test images, the validation images and the training images' thumbnails, as many as are kept."""
    described = data.description
    yield _Kept(_thumbnails(data), None)
    if isinstance(data, AddedData) and data.added:
        yield _Kept(ImageSet(_added_key(described.data), "", described.classes, Split.of(*_stored(data.added))), None)
    if faults := data.faults:
        key, kept = (
            builtin.faults_key(described.data),
            faults.images.part(slice(SAMPLE_BYTES // data.test.pixels[0].nbytes)),
        )
        yield _Kept(
            ImageSet(key, builtin.title(key), faults.classes, Split.of(*_stored(kept)), faults.files[: len(kept)]), None
        )
    for key, split in ((described.data, data.test), (validation_key(described.data), data.validation)):
        if not split:
            continue
        count = SAMPLE_BYTES // split.pixels[0].nbytes
        kept, others = split.part(slice(count)), split.part(slice(count, None))
        images, files = Split.of(*_stored(kept)), _files(data, kept)
        rest = Rest(str(data.origin or ""), image_hashes(others).tolist(), others.labels.tolist()) if others else None
        yield _Kept(ImageSet(key, described.title or described.data, described.classes, images, files), rest)


def save_samples(data: TrainingData) -> None:
    """Keep some of a user's images: beside their models, and never in a checkpoint that may be shared.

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
    others = map(samples_path, (validation_key(key), _training_key(key), _added_key(key), builtin.faults_key(key)))
    _read.cache_clear()  # which unmaps the files
    for file in (path, *others, *map(path.with_suffix, (".users", ".decoded", ".origins"))):
        with suppress(OSError):  # Windows keeps a file that is still mapped
            file.unlink()


@lru_cache(6)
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


def added_images(key: str) -> Split | None:
    return kept.images.images if (kept := _kept(_added_key(key))) else None


def training_thumbnails(key: str) -> ImageSet | None:
    """Small copies of a user's training images, or those of a named set if it is on this computer."""
    if key not in sets.DATA_SETS:
        return kept.images if (kept := _kept(_training_key(key))) else None
    with suppress(InputError):
        return _named_thumbnails(key, data_folder())
    return None


@lru_cache(4)
def _named_thumbnails(key: str, _root: Path) -> ImageSet:
    data = sets.training_data(key, download=False)
    kept = data.training.at_most(MOST_IMAGES)
    names = tuple(f"{builtin.title(key)} training image {row}" for row in kept.rows.tolist())
    return ImageSet(key, key, data.description.classes, Split.of(kept.pixels[kept.rows], kept.labels), names)


def validation_set(key: str, shape: Shape) -> Split | None:
    """The validation images of a user's data, or of a named set whose training images are on this computer."""
    if key not in sets.DATA_SETS:
        found = image_set(validation_key(key), shape)
        return found.images if found else None
    try:
        return sets.training_data(key, download=False).validation if sets.DATA_SETS[key].shape == shape else None
    except InputError:
        return None
