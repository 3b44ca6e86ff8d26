"""Finding image files, and reading their bytes."""

import os
import unicodedata
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from gaussviz.data.prepare.file_formats import MAX_BYTES, SUFFIXES
from gaussviz.errors import InputError
from gaussviz.formats import listed

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".txt")
_ARCHIVES = (".zip", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar", ".001")
_CONTAINERS = (
    *(".npy", ".npz", ".h5", ".hdf5", ".mat", ".pkl", ".pickle", ".parquet", ".arrow", ".tfrecord", ".tfrecords"),
    *(".rec", ".mdb", ".nii", ".dcm", ".pdf", ".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".wmv"),
)


def read_file(path: Path) -> bytes:
    """At most one byte past the limit: enough for decoding to refuse the file."""
    try:
        with path.open("rb") as file:
            return file.read(min(path.stat().st_size or MAX_BYTES, MAX_BYTES) + 1)
    except IsADirectoryError as error:
        raise InputError("This folder holds no image files.") from error
    except OSError as error:
        raise InputError(f"The file cannot be opened: {(error.strerror or 'unknown cause').lower()}.") from error


def readable_name(name: str | Path) -> str:
    """A file's name as text that can be shown and stored. macOS spells accents apart from their letters."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="replace"))


def _typed(text: str | Path) -> str:
    """A path as a person names it: perhaps with a ~, or in the quotes that copying a path adds."""
    return os.path.expanduser(text.strip().strip("\"'") if isinstance(text, str) else text)  # noqa: PTH111 (Path's raises on an unknown ~name)


def packed_sentence(files: Iterable[Path]) -> str | None:
    """About those of the files that may hold many images, and are not read."""
    packed = sorted(
        file
        for file in files
        if file.suffix.lower() in (*_ARCHIVES, *_CONTAINERS) and not file.name.endswith((".pth.tar", ".pt.tar"))
    )
    if not packed:
        return None
    names, it = listed([readable_name(file.name) for file in packed], 3), "it" if len(packed) == 1 else "them"
    if all(file.suffix.lower() in _ARCHIVES for file in packed):
        return f"The images in {names} are not read, as no archive is: unpack {it} into a folder."
    return f"Any images in {names} are not read: unpack {it} into a folder, with a PNG or JPEG file for each image."


def existing_folder(text: str | Path) -> Path:
    if not os.path.isdir(folder := _typed(text)):  # noqa: PTH112 (Path's raises on an overlong name)
        packed = os.path.isfile(folder) and packed_sentence([Path(folder)])  # noqa: PTH113
        raise InputError(packed or f"There is no folder called '{readable_name(folder)}'.")
    return Path(folder)


def existing_source(text: str | Path) -> Path:
    """A folder, or a table of files and labels."""
    path = Path(_typed(text))
    is_table = path.suffix.lower() in TABLE_SUFFIXES
    if os.path.isfile(path):  # noqa: PTH113
        if is_table:
            return path
        if packed := packed_sentence([path]):
            raise InputError(packed)
        raise InputError(f"'{readable_name(path)}' is neither a folder nor a CSV, TSV or JSON Lines table.")
    if is_table and not os.path.isdir(path):  # noqa: PTH112
        raise InputError(f"There is no table called '{readable_name(path)}'.")
    return existing_folder(text)


def is_hidden(relative: Path) -> bool:
    """Such as macOS's ._ companions, or what a zip file made there unpacks to."""
    return any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)


def is_image_name(relative: Path) -> bool:
    """Whether a file found in a folder should be read."""
    return relative.suffix.lower() in SUFFIXES and not is_hidden(relative)


def files_under(folder: Path) -> Iterator[Path]:
    """Linked folders are followed, after the real ones. None is entered twice, and no link back up is taken."""
    seen, tops = set(), deque([folder])
    while tops:
        for parent, folders, names in os.walk(tops.popleft()):
            if (real := os.path.realpath(parent)) in seen:
                folders.clear()
                continue
            seen.add(real)
            folders[:] = sorted(name for name in folders if not is_hidden(Path(name)))
            children = (Path(parent, name) for name in folders)
            tops += (child for child in children if child.is_symlink() and not leads_back(child))
            files = (Path(parent, name) for name in names if not is_hidden(Path(name)))
            yield from filter(os.path.isfile, files)


def leads_back(folder: Path) -> bool:
    """Whether it is a link to a folder that it lies in."""
    if not folder.is_symlink():
        return False
    target = folder.resolve()
    return any(parent.resolve().is_relative_to(target) for parent in Path(os.path.abspath(folder)).parents)  # noqa: PTH100


def images_under(folder: Path) -> Iterator[Path]:
    return (file for file in files_under(folder) if file.suffix.lower() in SUFFIXES)
