"""Images that were uploaded to train on. They lie beside the models, and go with the last model made of them."""

import hashlib
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from gaussviz.errors import InputError
from gaussviz.filesystem import write_atomically
from gaussviz.store import models_folder

_LONGEST_PART = 250  # bytes of a file's or a folder's name


def _folder() -> Path:
    return models_folder() / "uploads"


def _parts(name: str) -> tuple[str, ...]:
    parts = PurePosixPath(name).parts
    if any(part in ("/", "..") or set(part) & set("\\:\0") or len(part.encode()) > _LONGEST_PART for part in parts):
        raise InputError(f"'{name:.200}' cannot name a file.")
    return parts


def keep(files: Sequence[tuple[str, bytes]]) -> Path:
    """From paths such as birds/wren/1.jpg, with their contents. Gives the folder of their common first part."""
    digest, named = hashlib.sha256(), [(_parts(name), content) for name, content in files]
    for parts, content in named:
        digest.update(ascii((parts, len(content))).encode() + content)
    root = _folder() / digest.hexdigest()[:12]
    for parts, content in named:
        write_atomically(root.joinpath(*parts), content)
    tops = {parts[0] if parts[1:] else "" for parts, _ in named}
    return root / tops.pop() if len(tops) == 1 else root


def discard(paths: Iterable[Path]) -> None:
    """Those of these folders that were uploaded."""
    for path in paths:
        if (inside := path.resolve()).is_relative_to(folder := _folder().resolve()) and inside != folder:
            shutil.rmtree(folder / inside.relative_to(folder).parts[0], ignore_errors=True)
