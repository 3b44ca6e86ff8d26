"""Finding models by name: the shipped ones, and those in the user's models folder."""

from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from torch import nn

from gaussviz.device import choose_device
from gaussviz.errors import AlreadyExistsError, InputError
from gaussviz.models import checkpoint, hub
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.storage import SHIPPED, check_free, models_folder

PAPER_PREFIX = "paper-"  # of the models that follow the paper's own recipes
_LONGEST_NAME = 200  # in bytes, which leaves a file name room for its ending


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    card: Card
    weights_hash: str

    @property
    def is_baseline(self) -> bool:
        """A shipped model that is there to be compared with: a rival method of the paper's, or its loss alone."""
        papers = self.name.startswith((PAPER_PREFIX, "cifar100-")) or self.name.endswith("-plain")
        return self.path.parent == SHIPPED and (papers or self.card.architecture.head != "gauss")


def _paths() -> dict[str, Path]:
    """A model of the user's takes the place of a shipped one with the same name."""
    found = [path for folder in (SHIPPED, models_folder()) for path in folder.glob(f"*{checkpoint.SUFFIX}")]
    return dict(sorted({path.stem: path for path in found}.items()))


def user_path(name: str) -> Path:
    """Where the user's model of this name is kept."""
    if not name.strip() or name.startswith(".") or not name.isprintable() or set(name) & set('/\\:*?"<>|'):
        raise InputError(f"'{name}' cannot name a model: use letters, digits, spaces and dashes.")
    if len(name.encode()) > _LONGEST_NAME:
        raise InputError("The model's name is too long.")
    return models_folder() / f"{name}{checkpoint.SUFFIX}"


def _check_name(name: object) -> None:
    if not isinstance(name, str | Path):
        raise InputError(f"A model goes by a name or a path, not by {type(name).__name__}.")


def destination(name: str | Path, force: bool) -> Path:
    """Where to save a model that the user has named, or given a path for. Nothing is replaced or hidden unasked."""
    _check_name(name)
    is_path = isinstance(name, Path) or name.endswith(checkpoint.SUFFIX)
    path = Path(name).expanduser() if is_path else user_path(str(name))
    check_free(path, force)
    if not (force or is_path) and (name in _paths() or name in hub.SOURCES):
        raise AlreadyExistsError(f"A model called {name}")
    return path


def unfetched() -> dict[str, str]:
    """The models that will be downloaded on first use, and where from."""
    return {name: source for name, source in hub.SOURCES.items() if name not in _paths()}


@lru_cache(256)
def _entry(name: str, path: Path, _stamp: tuple[int, ...]) -> Entry:
    return Entry(name, path, *checkpoint.read_card(path))


def _stamp(path: Path) -> tuple[int, ...]:
    """Changes when the file does."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def catalogue() -> tuple[dict[str, Entry], dict[str, str]]:
    """By name: the models whose cards can be read, and one sentence for each that cannot."""
    entries, problems = {}, {}
    for name, path in _paths().items():
        try:
            entries[name] = _entry(name, path, _stamp(path))
        except InputError as error:
            problems[name] = str(error)
    return entries, problems


def locate(name: str | Path) -> Path:
    """The checkpoint behind a model's name or path."""
    _check_name(name)
    if name in unfetched():
        hub.fetch(str(name), user_path(str(name)))
    paths = _paths()
    if name in paths:
        return paths[str(name)]
    with suppress(OSError, RuntimeError):  # too long for a path, or another user's home
        if Path(name).expanduser().is_file():
            return Path(name).expanduser()
    raise InputError(
        f"There is no model or checkpoint called '{name}'; the models are {', '.join([*paths, *unfetched()])}."
    )


@torch.inference_mode(False)
def load(name: str | Path, device: str | torch.device | None = None, *, module: nn.Module | None = None) -> Classifier:
    """A model by name or by its checkpoint's path, in eval mode and with frozen weights.

    module: for an adopted custom network, an instance of it. A copy gets the checkpoint's weights.
    """
    return checkpoint.read(locate(name), module).to(choose_device(device))
