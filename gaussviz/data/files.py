"""Finding image files, and reading their bytes."""

import os
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from gaussviz.data.prepare.decode import MAX_BYTES, SUFFIXES
from gaussviz.errors import InputError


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


def existing_folder(text: str | Path) -> Path:
    """A folder as a person names it: perhaps with a ~, or in the quotes that copying a path adds."""
    named = text.strip().strip("\"'") if isinstance(text, str) else text
    folder = Path(os.path.expanduser(named))  # noqa: PTH111 (Path's raises on an unknown ~name)
    if not named or not os.path.isdir(folder):  # noqa: PTH112 (Path's raises on an overlong name)
        raise InputError(f"There is no folder called '{readable_name(named)}'.")
    return folder


def is_hidden(relative: Path) -> bool:
    """Such as macOS's ._ companions, or what a zip file made there unpacks to."""
    return any(part.startswith(".") or part == "__MACOSX" for part in relative.parts)


def is_image_name(relative: Path) -> bool:
    """Whether a file found in a folder should be read."""
    return relative.suffix.lower() in SUFFIXES and not is_hidden(relative)


def files_under(folder: Path) -> Iterator[Path]:
    return (file for file in folder.rglob("*") if not is_hidden(file.relative_to(folder)) and file.is_file())


def images_under(folder: Path) -> Iterator[Path]:
    return (file for file in files_under(folder) if file.suffix.lower() in SUFFIXES)


def expand(paths: Iterable[Path]) -> Iterator[Path]:
    """Each path as it is, but a folder as the images anywhere under it."""
    for path in paths:
        yield from sorted(images_under(path)) or [path]
