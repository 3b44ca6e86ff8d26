"""The sets of images that gaussviz knows by a key: the named data sets' test images, and the usual outliers."""

import math
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import torch
from PIL import Image

from gaussviz.data import sets
from gaussviz.data.images import ImageSet, Split, shuffled
from gaussviz.data.prepare import photo_pixels
from gaussviz.data.prepare.pixels import Shape
from gaussviz.data.sources.folders import scan_folder
from gaussviz.data.sources.pixel_cache import build_pixel_cache
from gaussviz.filesystem import data_folder
from gaussviz.listener import QUIET

WHOLE_PHOTOS = 5  # the set "photos" starts with these, and goes on with parts of them
FOLDERS = {"svhn-recropped": "SVHN, re-cropped subset", "cifar100-test": "CIFAR-100"}  # folders in GAUSSVIZ_DATA
_FAULTS = "-faults"
_TITLES = {key: data_set.title for key, data_set in sets.DATA_SETS.items()} | FOLDERS
_TITLES |= {"unseen-digits": "Unseen digits 5–9", "noise": "Uniform noise", "photos": "Crops of 5 sample photos"}


def faults_key(key: str) -> str:
    """Of the other kinds of image in the test split of a user's one class."""
    return key + _FAULTS


def title(key: str, otherwise: str | None = None) -> str:
    return _TITLES.get(key) or otherwise or ("Faulty test images" if key.endswith(_FAULTS) else key)


def _unlabelled(pixels: torch.Tensor) -> sets.Named:
    return (), Split.of(pixels, torch.zeros(len(pixels), dtype=torch.long))


def _noise(shape: Shape) -> sets.Named:
    count = max(20, min(2000, 8_000_000 // math.prod(shape)))
    return _unlabelled(torch.randint(256, (count, *shape), generator=torch.Generator().manual_seed(0)).byte())


def sample_photos() -> list[Image.Image]:
    """The sample photos that come with scikit-image and scikit-learn."""
    from skimage import data
    from sklearn.datasets import load_sample_images  # slow to import

    arrays = (data.chelsea(), data.coffee(), data.rocket(), *load_sample_images().images)
    return [Image.fromarray(array) for array in arrays]


def _photos(shape: Shape) -> sets.Named:
    pictures = sample_photos()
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


def find(key: str, shape: Shape) -> ImageSet | None:
    """None where there is no such set, or its images are not on this computer."""
    if key in _MADE:
        return _made(key, shape)
    if key in FOLDERS and (data_folder() / key).is_dir():
        return _folder(key, shape, data_folder())
    if (name := key.removesuffix("-test")) in sets.DATA_SETS:
        return _official(key, name, data_folder()) if sets.is_here(name) else None
    return None
