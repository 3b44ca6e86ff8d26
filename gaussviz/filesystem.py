"""Where gaussviz and its data lie, and how it writes a file."""

import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

import platformdirs

from gaussviz.errors import AlreadyExistsError, InputError

_PACKAGE = Path(__file__).resolve().parent
# A wheel carries app/ and checkpoints/ inside the package; a checkout has them beside it.
ROOT = _PACKAGE / "_bundle" if (_PACKAGE / "_bundle").is_dir() else _PACKAGE.parent
_DRAFT_LIFE = 600  # seconds since its last write, after which nobody is at work on a draft


def configured_folder(variable: str, default: Path) -> Path:
    return Path(os.environ.get(variable) or default).expanduser()


def data_folder() -> Path:
    """Data sets, in torchvision's layout."""
    return configured_folder("GAUSSVIZ_DATA", platformdirs.user_cache_path("gaussviz") / "data")


def cache_folder() -> Path:
    """Folders of images, decoded. It can be emptied at any time when nothing is running."""
    return configured_folder("GAUSSVIZ_CACHE", platformdirs.user_cache_path("gaussviz") / "decoded")


def check_free(path: Path | None, force: bool) -> None:
    if path and path.is_dir():
        raise InputError(f"{path} is a folder; name a file.")
    if path and path.exists() and not force:
        raise AlreadyExistsError(str(path))


def check_writable(path: Path) -> None:
    """Before the work whose result would be written there."""
    folder = next(parent for parent in path.absolute().parents if os.path.exists(parent))  # noqa: PTH110
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path.name} cannot be saved, as {folder} is not a folder that can be written to.")


def _sweep_drafts(folder: Path) -> None:
    """A process that was killed while it wrote has left one behind."""
    for draft in folder.glob(f".{'[0-9a-f]' * 16}.draft"):
        with suppress(OSError):
            if time.time() - draft.stat().st_mtime > _DRAFT_LIFE:
                draft.unlink()


def write_atomically(path: Path, content: bytes) -> None:
    """Whatever happens, `path` holds either its old content or all of the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    _sweep_drafts(path.parent)
    draft = path.with_name(f".{secrets.token_hex(8)}.draft")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def changing(path: Path, *, wait: bool = True) -> Iterator[None]:
    """Whoever changes a file holds this from reading it to writing it. A thread may take it again while it has it.

    The lock lies beside the file, where every process finds it, and is deleted while it is still held.
    """
    from filelock import FileLock, Timeout  # slow to import

    real = Path(os.path.realpath(path))
    real.parent.mkdir(parents=True, exist_ok=True)
    name = real.with_name(f".{hashlib.sha256(os.fsencode(real.name.casefold())).hexdigest()[:16]}.lock")
    lock = FileLock(name, is_singleton=True)
    try:
        lock.acquire(blocking=wait)
    except Timeout:
        raise InputError(f"Another process is changing {path.name}: try again when it has ended.") from None
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # Windows deletes it on release
                name.unlink()
        lock.release()


@contextmanager
def claiming(path: Path | None, force: bool) -> Iterator[None]:
    """For an output that takes a while to make: of two commands that would write it, the second is refused."""
    with changing(path, wait=False) if path else nullcontext():
        check_free(path, force)
        yield
