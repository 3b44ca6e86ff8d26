"""Masks and other annotations that are saved as images. A name makes a file a suspect, and its pixels decide.

A class of photos may well be called "mask", and two formats of one photo share a name.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from statistics import median

import numpy as np

from gaussviz.data.prepare.decode import decode_image
from gaussviz.data.sources.files import images_under, read_file, readable_name
from gaussviz.errors import InputError
from gaussviz.listener import Listener

_WORD = re.compile(
    r"(?<![a-z])(mask|gt|ground.?truth|gtfine|seg|segm|segmentation|label|labelid|lbl|ann|anno|annot|annotation|trimap"
    r"|matte|alpha|instance|roi)s?(?![a-z])"
)
_LOOKED_AT = 7  # files of each kind
_DRAWN, _CLEARLY = 0.8, 0.15  # the share of pixels that equal their neighbour in a mask; and its lead over the photos

Reader = Callable[[Path], bytes]


def _word_in(name: str) -> str:
    found = _WORD.search(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return found[1] if found else ""


def _flatness(paths: Sequence[Path], read: Reader = read_file) -> float:
    shares = []
    for path in paths[:: -(-len(paths) // _LOOKED_AT)] if paths else ():
        with suppress(InputError):
            pixels = np.asarray(decode_image(read(path)))
            shares.append(float((pixels == np.roll(pixels, 1, axis=1)).all(axis=2).mean()))
    return median(shares) if shares else 0.5


def _is_drawn(flatness: float, others: Iterable[float]) -> bool:
    return flatness >= _DRAWN and any(flatness - other >= _CLEARLY for other in others)


def without_annotations(paths: Sequence[Path], root: Path, listener: Listener, read: Reader = read_file) -> list[Path]:
    """Of the image files under `root`. Those whose names are suspect in the same way are judged together."""
    parts = [(str(path.parent), path.stem, path.suffix.lower()) for path in paths]
    twins, kinds = Counter(part[:2] for part in parts), defaultdict(list)
    words = {folder: _word_in(folder.removeprefix(str(root))) for folder in {part[0] for part in parts}}
    for path, (folder, stem, suffix) in zip(paths, parts, strict=True):
        signs = words[folder], _word_in(stem), twins[folder, stem] > 1
        kinds[(*signs, suffix) if any(signs) else None].append(path)
    flatness = {kind: _flatness(files, read) for kind, files in kinds.items()} if len(kinds) > 1 else {}
    drawn = {path for kind in flatness if kind and _is_drawn(flatness[kind], flatness.values()) for path in kinds[kind]}
    if drawn:
        example = readable_name(min(drawn).relative_to(root).as_posix())
        listener.note(f"Masks and other annotations, such as {example}, were left out: {len(drawn):,}.")
    return [path for path in paths if path not in drawn]


def without_annotation_folders(folders: list[Path]) -> list[Path]:
    """Of folders that lie side by side."""
    if len(folders) < 2 or not any(_word_in(folder.name) for folder in folders):
        return folders
    some = {folder: list(islice(images_under(folder), _LOOKED_AT)) for folder in folders}
    suspects = {folder: _flatness(some[folder]) for folder in folders if _word_in(folder.name) and some[folder]}
    plain = [path for folder in folders if folder not in suspects for path in some[folder]]
    if not plain or max(suspects.values(), default=0) < _DRAWN:
        return folders
    photos = [_flatness(plain)]
    return [folder for folder in folders if not _is_drawn(suspects.get(folder, 0), photos)]
