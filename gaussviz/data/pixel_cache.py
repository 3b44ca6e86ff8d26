"""A tree's images, decoded once into one file. That file is mapped, so a set may be larger than memory."""

import hashlib
import json
import math
import shutil
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from filelock import FileLock
from torch import Tensor

from gaussviz.data.files import read_file
from gaussviz.data.folder_scan import FolderScan, Item
from gaussviz.data.prepare import is_grey, photo_pixels
from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.split import Shape, Split, shuffled
from gaussviz.errors import InputError
from gaussviz.listener import Listener
from gaussviz.storage import cache_folder, write_atomically

_GROUP = 256  # files in hand at once
_GLANCES = 4  # files of each class that are looked at to choose a shape
_CACHE_VERSION = 1  # raise it when the same file would decode to other pixels


@dataclass(frozen=True)
class PixelCache:
    images: Split
    roles: Tensor  # (N,), each a Role
    digest: str  # of the pixels: the same wherever the folder lies


def typical_shape(scan: FolderScan) -> tuple[int, int]:
    """The number of channels and the median shorter side of a sample of the images, some from every class."""
    wanted, seen = max(_GLANCES, 60 // max(len(scan.classes), 1)), [0] * max(len(scan.classes), 1)
    sides: list[int] = []
    grey = True
    for position in shuffled(len(scan.items)).tolist():
        path, label, _ = scan.items[position]
        if seen[label] < wanted and (grey or len(sides) < 60):
            with suppress(InputError):
                picture = decode_image(read_file(path))
                sides.append(min(picture.size))
                grey = grey and is_grey(picture.convert("RGB"))
                seen[label] += 1
    if not sides:
        raise InputError("None of the images in the folder can be read.")
    return 1 if grey else 3, int(median(sides))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]


def _pixels(item: Item, shape: Shape, crop: float) -> bytes | str:
    """The bytes, or why there are none."""
    try:
        return photo_pixels(decode_image(read_file(item.path)), shape, crop).numpy().tobytes()
    except InputError as error:
        return str(error)


def _each(scan: FolderScan, shape: Shape, crop: float, listener: Listener) -> Iterator[bytes | str]:
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for first in range(0, len(scan.items), _GROUP):
            listener.stage("Reading the images", first / len(scan.items))
            yield from pool.map(partial(_pixels, shape=shape, crop=crop), scan.items[first : first + _GROUP])


def _write(scan: FolderScan, shape: Shape, crop: float, listener: Listener, path: Path) -> None:
    """The record is written last, so a file without one is unfinished. The folder's earlier states are dropped."""
    for earlier in (*path.parent.glob("*.json"), *path.parent.glob("*.pixels")):
        with suppress(PermissionError):  # Windows keeps a file that is still mapped
            earlier.unlink()
    needed = len(scan.items) * math.prod(shape)
    if needed > shutil.disk_usage(path.parent).free:
        raise InputError(
            f"The decoded images need {needed / 1e9:.1f} GB in {cache_folder()}: "
            "choose a smaller --size, or point GAUSSVIZ_CACHE at a larger disk."
        )
    problems, content = {}, hashlib.sha256()
    with path.open("wb") as file:
        for position, pixels in enumerate(_each(scan, shape, crop, listener)):
            if isinstance(pixels, str):
                problems[position] = pixels
            else:
                file.write(pixels)
                content.update(pixels)
    write_atomically(
        path.with_suffix(".json"), json.dumps({"digest": content.hexdigest(), "problems": problems}).encode()
    )


def build_pixel_cache(scan: FolderScan, shape: Shape, crop: float, listener: Listener) -> PixelCache:
    """A file that cannot be read is named and skipped."""
    folder = cache_folder() / _digest((_CACHE_VERSION, str(scan.root.resolve()), shape, crop))
    states = [(str(item.path.relative_to(scan.root)), item.path.stat()) for item in scan.items]
    path = folder / f"{_digest([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states])}.pixels"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(folder / "lock"):
        if not (path.is_file() and path.with_suffix(".json").is_file()):
            _write(scan, shape, crop, listener, path)
        record = json.loads(path.with_suffix(".json").read_bytes())
        problems = {int(position): problem for position, problem in record["problems"].items()}
        for position, problem in problems.items():
            listener.note(f"{scan.name_of(scan.items[position].path)} was skipped. {problem}")
        kept = [item for position, item in enumerate(scan.items) if position not in problems]
        if not kept:
            raise InputError("None of the images in the folder can be read.")
        pixels = mapped(path, (len(kept), *shape))
    labels, roles = (torch.tensor(column) for column in list(zip(*kept, strict=True))[1:])
    return PixelCache(Split.of(pixels, labels), roles.long(), record["digest"])


def mapped(path: Path, shape: tuple[int, ...]) -> Tensor:
    """Read-only: the system refuses a writable private map that is larger than its memory."""
    with warnings.catch_warnings(action="ignore"):  # torch warns that it cannot enforce that
        return torch.from_numpy(np.memmap(path, np.uint8, "r", shape=shape))
