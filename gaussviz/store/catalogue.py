"""Finding models by name: the shipped ones, and those in the user's models folder."""

import itertools
import json
import tomllib
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gaussviz.device import choose_device
from gaussviz.errors import AlreadyExistsError, InputError
from gaussviz.filesystem import check_free, check_writable
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.store import SHIPPED, checkpoint, hub, models_folder

_LISTS = tomllib.loads(Path(__file__).with_name("shipped.toml").read_text(encoding="utf-8"))
PAPER_RECIPES: list[str] = _LISTS["paper_recipes"]
RECOMMENDED: dict[str, str] = _LISTS["recommended"]
FIRST_ATTACKS: dict[str, dict[str, Any]] = _LISTS["first_attack"]
RUNS = SHIPPED / "runs"  # the cards of further seeds, and of models that only fill a table's row: they ship no weights
_LONGEST_NAME = 200  # in bytes, which leaves a file name room for its ending


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    card: Card
    weights_hash: str

    @property
    def is_shipped(self) -> bool:
        return self.path.parent == SHIPPED

    @property
    def is_fetched(self) -> bool:
        """One of ours that was downloaded into the models folder."""
        return self.name in hub.SOURCES and self.card.recipe.get("source") == hub.SOURCES[self.name]

    @property
    def follows_the_paper(self) -> bool:
        return self.is_shipped and self.name in PAPER_RECIPES

    @property
    def is_baseline(self) -> bool:
        """A shipped model that is there to be compared with: a rival method of the paper's, or its loss alone."""
        plain = self.follows_the_paper or self.name in _LISTS["plain_loss"]
        return self.is_shipped and (plain or self.card.architecture.head != "gauss")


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
    check_writable(path)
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


def name_or_path(path: Path) -> str:
    """The shortest way to `locate` a checkpoint, which no command takes for an option."""
    listed = _paths().get(path.stem)
    by_name = listed and listed.resolve() == path.resolve() and not path.stem.startswith("-")
    return path.stem if by_name else str(path.absolute())


def is_shipped(name: str) -> bool:
    return locate(name).resolve().parent == SHIPPED.resolve() or name in hub.SOURCES


def calibrated_destination(name: str, chosen: str | Path | None, force: bool) -> Path:
    """The user's own model is changed where it is, and a shipped one is copied."""
    if chosen or is_shipped(name):
        return destination(chosen or f"{locate(name).stem}-calibrated", force)
    return locate(name)


def free_destination(name: str) -> Path:
    """As `calibrated_destination`, with a number after a copy's name if that is taken."""
    if not is_shipped(name):
        return locate(name)
    paths = (user_path(f"{name}-calibrated{f'-{number}' if number > 1 else ''}") for number in itertools.count(1))
    return next(path for path in paths if not path.exists())


def _read_run(path: Path) -> tuple[Card, str]:
    fields = json.loads(path.read_bytes())
    return Card.model_validate(fields["card"]), fields["weights_sha256"]


def shipped_cards() -> dict[str, list[tuple[Card, str]]]:
    """By recipe, each run's card and the hash of its weights, in the order of their seeds."""
    found = defaultdict(list)
    for path in SHIPPED.glob(f"*{checkpoint.SUFFIX}"):
        found[path.stem].append(checkpoint.read_card(path))
    for path in RUNS.glob("*.json"):
        found[path.stem.partition("-seed")[0]].append(_read_run(path))
    return {name: sorted(found[name], key=lambda run: run[0].seed) for name in sorted(found)}
