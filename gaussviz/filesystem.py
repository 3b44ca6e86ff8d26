"""Where gaussviz and its data lie, and how it writes a file."""

import os
import secrets
import time
from contextlib import suppress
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
