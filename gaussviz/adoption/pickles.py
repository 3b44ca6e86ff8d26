"""Opening a PyTorch file for its tensors alone. Whatever else it holds is never imported, built or run."""

import _compat_pickle
import builtins
import pickle
import pickletools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import torch

from gaussviz.errors import InputError
from gaussviz.models.foreign.library import check_pickles_are_safe

CONVERT = "save its weights alone, with safetensors.torch.save_model(network, 'weights.safetensors')"
_LEGACY_PICKLES = 4  # in a file from before torch 1.6: three of its header, and then the content
_KEYS = re.compile(r"(numpy|pathlib|datetime|uuid|decimal|fractions|torch)\.|builtins\.(?!dict)")


class _Value:
    """Stands in for a number, a path or a date, which may be a key of a dict."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


class _Object:
    """Stands in for an object of any other class, which may be a kind of dict that holds the weights."""

    def __new__(cls, *_: Any) -> Any:
        items: Any = Counter()  # of the dicts that torch's reader fills, only this one can be told to drop a state
        items.__setstate__ = lambda _: None
        return items


def _queue(*_: Any) -> list[Any]:
    return []


def _names_in(stream: IO[bytes]) -> Iterator[str]:
    """The classes and functions that a pickle names, as Python 3 spells them."""
    for code, argument, _ in pickletools.genops(stream):
        if code.name == "GLOBAL":
            module, _, name = str(argument).partition(" ")
            usual = _compat_pickle.IMPORT_MAPPING.get(module, module), name
            yield ".".join(_compat_pickle.NAME_MAPPING.get((module, name), usual))


def _names(file: IO[bytes]) -> set[str]:
    """torch lists them only for its zip format."""
    zipped = file.read(2) == b"PK"
    file.seek(0)
    if zipped:
        return set(torch.serialization.get_unsafe_globals_in_checkpoint(file))
    return {name for _ in range(_LEGACY_PICKLES) for name in _names_in(file)}


def _stand_ins(names: set[str]) -> list[Any]:
    """torch keeps to its own for what makes tensors. A file that would call eval or getattr is left to be refused."""
    calls = {f"builtins.{name}" for name, value in vars(builtins).items() if not isinstance(value, type)}
    return [
        (_queue if name == "collections.deque" else _Value if _KEYS.match(name) else _Object, name)
        for name in names - calls
    ]


def unpickled(path: Path) -> Any:
    check_pickles_are_safe(path.name)
    with path.open("rb") as file:
        try:
            with torch.serialization.safe_globals(_stand_ins(_names(file))):
                file.seek(0)
                return torch.load(file, map_location="cpu", weights_only=True)
        except pickle.UnpicklingError as error:
            raise InputError(
                f"{path.name} is damaged, or holds Python objects such as a whole model, which are never run: "
                f"open it in your own code and {CONVERT}."
            ) from error
        except Exception as error:  # a broken archive fails in many ways
            raise InputError(f"{path.name} is damaged, or is not a PyTorch state dict: {CONVERT}.") from error
