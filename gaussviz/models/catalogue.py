"""Finding models by name: the shipped ones, and those in the user's models folder."""

from dataclasses import dataclass
from pathlib import Path

import torch

from gaussviz.device import choose_device
from gaussviz.errors import InputError
from gaussviz.models import checkpoint
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.storage import SHIPPED, models_folder


@dataclass(frozen=True)
class Entry:
    name: str
    path: Path
    card: Card
    weights_hash: str


def _paths() -> dict[str, Path]:
    """A model of the user's takes the place of a shipped one with the same name."""
    found = [path for folder in (SHIPPED, models_folder()) for path in folder.glob(f"*{checkpoint.SUFFIX}")]
    return dict(sorted({path.stem: path for path in found}.items()))


def catalogue() -> tuple[dict[str, Entry], dict[str, str]]:
    """By name: the models whose cards can be read, and one sentence for each that cannot."""
    entries, problems = {}, {}
    for name, path in _paths().items():
        try:
            entries[name] = Entry(name, path, *checkpoint.read_card(path))
        except InputError as error:
            problems[name] = str(error)
    return entries, problems


def locate(name: str | Path) -> Path:
    """The checkpoint behind a model's name or path."""
    paths = _paths()
    if name in paths:
        return paths[str(name)]
    if Path(name).expanduser().is_file():
        return Path(name).expanduser()
    raise InputError(f"There is no model or checkpoint called '{name}'; the models are {', '.join(paths)}.")


def load(name: str | Path, device: str | torch.device | None = None) -> Classifier:
    """A model by name or by its checkpoint's path, in eval mode and with frozen weights."""
    return checkpoint.read(locate(name)).to(choose_device(device))
