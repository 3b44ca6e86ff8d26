"""Every set of images that can be shown or scored, by key, where this computer has its pixels."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from urllib.parse import quote

import safetensors.torch
import torch
from cachetools import LRUCache
from PIL import Image
from safetensors import SafetensorError, safe_open

from gaussviz.data import sets
from gaussviz.data.folder_scan import scan_folder
from gaussviz.data.pixel_cache import build_pixel_cache
from gaussviz.data.prepare import photo_pixels
from gaussviz.data.split import Shape, Split, TrainingData, shuffled
from gaussviz.errors import InputError
from gaussviz.listener import QUIET
from gaussviz.storage import data_folder, models_folder, write_atomically

SAMPLE_BYTES = 2**27  # how much of a user's test images is kept beside their models
WHOLE_PHOTOS = 5  # the set "photos" starts with these, and goes on with parts of them
_FOLDERS = {"svhn-recropped": "SVHN, re-cropped subset", "cifar100-test": "CIFAR-100"}  # folders in GAUSSVIZ_DATA
_TITLES = {key: data_set.title for key, data_set in sets.DATA_SETS.items()} | _FOLDERS
_TITLES |= {"unseen-digits": "Unseen digits 5–9", "noise": "Uniform noise", "photos": "Sample photos"}


@dataclass(frozen=True, eq=False)
class ImageSet:
    key: str
    title: str
    classes: tuple[str, ...]  # none where the images have no labels
    images: Split
    files: tuple[str, ...] = ()  # each image's file name, where it came from a user's file

    @cached_property
    def digest(self) -> str:
        """Of the pixels, in their order."""
        digest = hashlib.sha256()
        for rows in self.images.rows.split(256):
            digest.update(self.images.pixels[rows].contiguous().numpy().data)
        return digest.hexdigest()

    @property
    def can_change(self) -> bool:
        """Whether its key names a folder, which may hold other images the next time."""
        return self.key in _FOLDERS

    def file(self, index: int) -> str:
        """An image's file name or, where it has none, its number."""
        return self.files[index] if self.files else f"{self.title} image {index}"

    def truth(self, index: int) -> str | None:
        return self.classes[self.images.labels[index]] if self.classes else None


_HELD = LRUCache[str, ImageSet](8)


def title(key: str, otherwise: str | None = None) -> str:
    return _TITLES.get(key) or otherwise or key


def _unlabelled(pixels: torch.Tensor) -> sets.Named:
    return (), Split.of(pixels, torch.zeros(len(pixels), dtype=torch.long))


def _noise(shape: Shape) -> sets.Named:
    count = max(20, min(2000, 8_000_000 // math.prod(shape)))
    return _unlabelled(torch.randint(256, (count, *shape), generator=torch.Generator().manual_seed(0)).byte())


def _photos(shape: Shape) -> sets.Named:
    """The sample photos that come with scikit-image and scikit-learn."""
    from skimage import data
    from sklearn.datasets import load_sample_images  # slow to import

    arrays = (data.chelsea(), data.coffee(), data.rocket(), *load_sample_images().images)
    pictures = [Image.fromarray(array) for array in arrays]
    count = max(20, min(500, 2_000_000 // math.prod(shape)))
    draws = torch.rand(count - WHOLE_PHOTOS, 3, generator=torch.Generator().manual_seed(0)).tolist()
    for number, (size, x, y) in enumerate(draws):
        whole = pictures[number % WHOLE_PHOTOS]
        side = int(min(whole.size) * (0.15 + 0.35 * size))
        left, top = int(x * (whole.width - side)), int(y * (whole.height - side))
        pictures.append(whole.crop((left, top, left + side, top + side)))
    return _unlabelled(torch.stack([photo_pixels(picture, shape, 1) for picture in pictures]))


def _unseen_digits(_: Shape) -> sets.Named:
    classes, digits = sets.official_test("mnist")
    return classes, digits.part(digits.labels >= 5)


_MADE: dict[str, Callable[[Shape], sets.Named]] = {"noise": _noise, "photos": _photos, "unseen-digits": _unseen_digits}


@lru_cache(12)
def _made(key: str, shape: Shape) -> ImageSet:
    return ImageSet(key, title(key), *_MADE[key](shape))


@lru_cache(8)
def _official(key: str, name: str, _root: Path) -> ImageSet:
    return ImageSet(key, title(key), *sets.official_test(name))


@lru_cache(4)
def _folder(key: str, shape: Shape, root: Path) -> ImageSet:
    scan = scan_folder(root / key, QUIET)
    images = build_pixel_cache(scan, shape, 1, QUIET).images
    return ImageSet(
        key, title(key), scan.classes, images.part(shuffled(len(images)))
    )  # so that the first are a fair sample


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


def _find(key: str, shape: Shape) -> ImageSet | None:
    if key in _MADE:
        return _made(key, shape)
    if key in _FOLDERS and (data_folder() / key).is_dir():
        return _folder(key, shape, data_folder())
    if (name := key.removesuffix("-test")) in sets.DATA_SETS:
        return _official(key, name, data_folder()) if sets.is_here(name) else None
    return _own(key, samples_path(key)) if samples_path(key).is_file() else _HELD.get(key)


def image_set(key: str, shape: Shape) -> ImageSet | None:
    """None where the images are not on this computer, or have another shape."""
    found = _find(key, shape)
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
