"""A source's images, decoded once into one file. That file is mapped, so a set may be larger than memory."""

import hashlib
import json
import math
import re
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from statistics import median
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from filelock import FileLock
from PIL import Image
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from gaussviz.data.groups import id_hashes
from gaussviz.data.images import NO_CLASS, Grouping, Split, shuffled
from gaussviz.data.prepare.decode import decode_image, scaling_of, shown
from gaussviz.data.prepare.deep_samples import Span
from gaussviz.data.prepare.library_transform import Crop, follows_profiles
from gaussviz.data.prepare.pipeline import decode_for, photo_pixels, prepare
from gaussviz.data.prepare.pixels import Preparation, SampleRange, Shape, is_grey, to_picture
from gaussviz.data.sources import InMemory, Source
from gaussviz.data.sources.files import read_file
from gaussviz.data.sources.folders import FolderScan, Item
from gaussviz.data.sources.in_memory import Tensors
from gaussviz.data.sources.layout import Role
from gaussviz.errors import InputError, Setting
from gaussviz.filesystem import cache_folder, write_atomically
from gaussviz.listener import Listener

_GROUP = 256  # files in hand at once
_GLANCES = 4  # files of each class that are looked at to choose a shape
_MEASURED = 12  # images whose sizes are compared
_CACHE_VERSION = 2  # raise it when the same file would decode to other pixels
_FILES = WeakTensorKeyDictionary()


@dataclass(frozen=True)
class PixelCache:
    images: Split
    roles: Tensor  # (N,), each a Role
    digest: str  # of the pixels: the same wherever the folder lies
    files: tuple[str, ...] = ()  # by row of the pixels, relative to the source; none if it has no files
    sample_range: SampleRange | None = None  # the one scale of its deep files, if it has any that declare none
    unreadable: tuple[tuple[str, str], ...] = ()  # the name of each file that was skipped, and the reason
    cache_key: str = ""  # the folder that keeps the pixels, for `forget_decoded`; empty if nothing is kept
    origin: Path | None = None  # the folder or table


def tensor_shape(source: Source) -> Shape | None:
    """The shape of the first image, where the images are tensors already."""
    image = None if isinstance(source, FolderScan) else source.example(0)[0]
    return (image.shape[0], image.shape[1], image.shape[2]) if isinstance(image, Tensor) else None


def typical_shape(source: Source) -> tuple[int, int]:
    """The number of channels and the median shorter side of a sample of the images."""
    if isinstance(source, FolderScan):
        return _typical_of_files(source)
    images = [source.example(index)[0] for index in shuffled(len(source))[:60].tolist()]
    grey = all(
        len(image) == 1 if isinstance(image, Tensor) else is_grey(shown(image).convert("RGB")) for image in images
    )
    sides = [min(image.shape[1:] if isinstance(image, Tensor) else image.size) for image in images]
    return 1 if grey else 3, int(median(sides))


def _typical_of_files(scan: FolderScan) -> tuple[int, int]:
    """Some are taken from every class."""
    wanted, seen = max(_GLANCES, 60 // max(len(scan.classes), 1)), [0] * max(len(scan.classes), 1)
    sides: list[int] = []
    grey = True
    for position in shuffled(len(scan.items)).tolist():
        path, label, *_ = scan.items[position]
        if seen[label] < wanted and (grey or len(sides) < 60):
            with suppress(InputError):
                picture = decode_image(read_file(path))
                sides.append(min(picture.size))
                grey = grey and is_grey(picture.convert("RGB"))
                seen[label] += 1
    if not sides:
        raise InputError("None of the images in the folder can be read.")
    return 1 if grey else 3, int(median(sides))


def sides_of_some(source: Source) -> list[tuple[int, int]]:
    """The height and width of each of a few images."""
    sides = []
    for index in shuffled(len(source.items if isinstance(source, FolderScan) else source))[:_MEASURED].tolist():
        with suppress(InputError):
            image = (
                decode_image(read_file(source.items[index].path))
                if isinstance(source, FolderScan)
                else source.example(index)[0]
            )
            sides.append((image.shape[1], image.shape[2]) if isinstance(image, Tensor) else (image.height, image.width))
    return sides


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:20]


class _Target(NamedTuple):
    """All that decides which pixels a file becomes."""

    shape: Shape
    crop: Crop
    sample_range: SampleRange | None
    preparation: Preparation


def _pixels(item: Item, target: _Target) -> tuple[bytes | str, Span | None]:
    """The bytes, or why there are none; and the span of a deep file that declares no range."""
    try:
        if target.preparation != "photo":
            cleaned = prepare(read_file(item.path), target.shape, target.preparation, sample_range=target.sample_range)
            return (255 * cleaned.image).round().byte().numpy().tobytes(), None
        picture = decode_for(read_file(item.path), target.crop, target.sample_range)
    except InputError as error:
        return str(error), None
    scaling = scaling_of(picture)
    return photo_pixels(picture, target.shape, target.crop).numpy().tobytes(), scaling.span if scaling else None


def _each(scan: FolderScan, target: _Target, listener: Listener) -> Iterator[tuple[bytes | str, Span | None]]:
    title = "Scaling the images alike" if target.sample_range else "Reading the images"
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        for first in range(0, len(scan.items), _GROUP):
            listener.stage(title, first / len(scan.items))
            yield from pool.map(partial(_pixels, target=target), scan.items[first : first + _GROUP])


def _check_room(needed: int) -> None:
    if needed > shutil.disk_usage(cache_folder()).free:
        raise InputError(
            f"The decoded images need {needed / 1e9:.1f} GB in {cache_folder()}: choose a smaller ",
            Setting("size"),
            ", or point GAUSSVIZ_CACHE at a larger disk.",
        )


def _empty(folder: Path) -> None:
    """Its lock stays, since another process may be waiting on it."""
    for file in (*folder.glob("*.json"), *folder.glob("*.pixels"), *folder.glob("*.features")):
        with suppress(PermissionError):  # Windows keeps a file that is still mapped
            file.unlink()


def _write(scan: FolderScan, target: _Target, listener: Listener, path: Path) -> None:
    """The record at `path` is written last, and names the pixels' file. The folder's earlier states are dropped.

    That file always has a new name: an old one may still be mapped, and Windows then lets nobody write to it.
    """
    _empty(path.parent)
    _check_room(len(scan.items) * math.prod(target.shape))
    pixels = path.with_name(f"{secrets.token_hex(8)}.pixels")
    record, spans = _write_pixels(scan, target, listener, pixels)
    if spans:
        shared = target.sample_range or reduce(Span.joined, spans).sample_range()
        if target.sample_range is None and any(span.sample_range() != shared for span in spans):
            record, _ = _write_pixels(scan, target._replace(sample_range=shared), listener, pixels)
        record |= {
            "sample_range": shared,
            "flat_files": sum(span.is_lost_in(shared) for span in spans),
        }
    write_atomically(path, json.dumps(record | {"file": pixels.name}).encode())


def _finished(path: Path) -> tuple[dict[str, Any], Path] | None:
    """A record, and its pixels' file."""
    with suppress(FileNotFoundError):
        record = json.loads(path.read_bytes())
        if (pixels := path.with_name(record.get("file", f"{path.stem}.pixels"))).is_file():
            return record, pixels
    return None


def _write_pixels(
    scan: FolderScan, target: _Target, listener: Listener, path: Path
) -> tuple[dict[str, Any], list[Span]]:
    problems, spans, content = {}, [], hashlib.sha256()
    with path.open("wb") as file:
        for position, (pixels, span) in enumerate(_each(scan, target, listener)):
            if isinstance(pixels, str):
                problems[position] = pixels
            else:
                file.write(pixels)
                content.update(pixels)
            if span:
                spans.append(span)
    return {"digest": content.hexdigest(), "problems": problems}, spans


def _shared_range(record: dict[str, Any], listener: Listener) -> SampleRange | None:
    if "sample_range" not in record:
        return None
    black, white = record["sample_range"]
    listener.note(f"The files of more than 8 bits share one scale: {black:g} is black, and {white:g} is white.")
    if flat := record["flat_files"]:
        listener.note(
            f"On that scale {flat:,} of them show almost nothing: save all the files with the same depth and units."
        )
    return black, white


def build_pixel_cache(
    source: Source,
    shape: Shape,
    crop: Crop,
    listener: Listener,
    sample_range: SampleRange | None = None,
    preparation: Preparation = "photo",
) -> PixelCache:
    """A file that cannot be read is named and skipped. Tensors that have the shape are used as they are.

    sample_range: black and white in deep files that do not declare them. By default one range is chosen for them all.
    preparation: of files, which then become what `gaussviz inspect` makes of them.
    """
    if isinstance(source, FolderScan):
        return _of_files(source, _Target(shape, crop, sample_range, preparation), listener)
    if isinstance(source, Tensors) and tensor_shape(source) == shape:
        images = Split.of(source.images.contiguous(), source.labels)
    else:
        images = _converted(source, shape, crop, listener)
    images = replace(images, grouping=Grouping(source.group_setting, id_hashes(source.ids)))
    digest = hashlib.sha256(images.pixels.numpy().data).hexdigest()
    if unlabelled := int((images.labels == NO_CLASS).sum()):
        listener.note(f"Images without a label, which -1 stands for, were left out: {unlabelled:,}.")
        images = images.part(images.labels != NO_CLASS)
    return PixelCache(images, torch.full((len(images),), Role.TRAINING), digest)


def refitted(source: Source, found: PixelCache, rows: Tensor, shape: Shape, crop: Crop) -> Tensor:
    """(N, C, H, W) in [0, 1]: a few of the images that were `found`, at another shape or crop. Nothing is kept."""
    if not isinstance(source, FolderScan):
        return torch.stack([_fitted(source.example(row)[0], shape, crop, torch.float32) for row in rows.tolist()])
    paths = {source.name_of(item.path): item.path for item in source.items}
    pictures = (decode_for(read_file(paths[found.files[row]]), crop, found.sample_range) for row in rows.tolist())
    return torch.stack([photo_pixels(picture, shape, crop) for picture in pictures]) / 255


def _fitted(image: Tensor | Image.Image, shape: Shape, crop: Crop, dtype: torch.dtype) -> Tensor:
    if not (isinstance(image, Tensor) and image.shape == shape):
        picture = to_picture(image) if isinstance(image, Tensor) else shown(image, follows_profiles(crop))
        image = photo_pixels(picture, shape, crop)
    if image.dtype == dtype:
        return image
    return (image * 255).round().byte() if image.is_floating_point() else image / 255


def _converted(source: InMemory, shape: Shape, crop: Crop, listener: Listener) -> Split:
    """Into a file without a name, since nothing tells whether a Dataset is the same the next time."""
    first, labels = source.example(0)[0], []
    dtype = first.dtype if isinstance(first, Tensor) and first.shape == shape else torch.uint8
    cache_folder().mkdir(parents=True, exist_ok=True)
    _check_room(len(source) * math.prod(shape) * dtype.itemsize)
    with tempfile.TemporaryFile(dir=cache_folder()) as file:
        for index in range(len(source)):
            if index % _GROUP == 0:
                listener.stage("Reading the images", index / len(source))
            image, label = source.example(index)
            file.write(_fitted(image, shape, crop, dtype).numpy().tobytes())
            labels.append(label)
        file.flush()
        return Split.of(_mapped(file).view(dtype).view(-1, *shape), torch.tensor(labels))


def _of_files(scan: FolderScan, target: _Target, listener: Listener) -> PixelCache:
    origin = (scan.table or scan.root).resolve()
    folder = cache_folder() / _digest((_CACHE_VERSION, str(origin), target))
    states = [(str(item.path).removeprefix(str(scan.root)), item.path.stat()) for item in scan.items]
    path = folder / f"{_digest([(name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in states])}.json"
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with FileLock(folder / "lock"):
        if not (found := _finished(path)):
            _write(scan, target, listener, path)
            found = _finished(path)
        assert found
        record, file = found
        problems = {int(position): problem for position, problem in record["problems"].items()}
        unreadable = tuple((scan.name_of(scan.items[position].path), why) for position, why in problems.items())
        for name, why in unreadable:
            listener.note(f"{name} was skipped. {why}")
        kept = [item for position, item in enumerate(scan.items) if position not in problems]
        if not kept:
            raise InputError("None of the images in the folder can be read.")
        pixels = _mapped(file).view(len(kept), *target.shape)
    _FILES[pixels] = file
    labels, roles = (torch.tensor(column) for column in list(zip(*kept, strict=True))[1:3])
    files = tuple(scan.name_of(item.path) for item in kept)
    grouping = Grouping(scan.group_setting, id_hashes([item.group for item in kept]))
    images, sample_range = replace(Split.of(pixels, labels), grouping=grouping), _shared_range(record, listener)
    return PixelCache(images, roles.long(), record["digest"], files, sample_range, unreadable, folder.name, origin)


def file_beside(pixels: Tensor) -> Path | None:
    """The file that these pixels are mapped from, if it is one of the cache's."""
    return _FILES.get(pixels)


def forget_decoded(folder_name: str) -> None:
    """Delete the pixels of a `cache_key`. The name may come from a stranger's checkpoint, so any other is ignored."""
    folder = cache_folder() / folder_name
    if re.fullmatch("[0-9a-f]{20}", folder_name) and folder.is_dir():
        with FileLock(folder / "lock"):
            _empty(folder)


def _mapped(file: Path | IO[bytes]) -> Tensor:
    """Shared: the system refuses a private map larger than its memory, and torch warns of a read-only one."""
    return torch.from_numpy(np.memmap(file, np.uint8, "r+"))
