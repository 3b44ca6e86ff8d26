"""Where a model's images came from, class by class. It is kept beside its sample images, under the same key.

A calibrated or hardened model has its original's key, and so its origins. One that gains a class extends them.
Paths never enter a checkpoint, which may be shared.
"""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from gaussviz.errors import InputError
from gaussviz.filesystem import write_atomically
from gaussviz.models.card import Card
from gaussviz.store import checkpoint, derived, runs, samples


class Origin(NamedTuple):
    path: Path  # of a folder or a table
    added: bool = False  # to a model that existed already
    label: str | None = None  # of all its images; otherwise its own labels say
    group_setting: str | None = None


_HELD = LRUCache[str, list[Origin]](12)


def _file(key: str) -> Path:
    return samples.samples_path(key).with_suffix(".origins")


def save(key: str, origins: list[Origin]) -> None:
    if origins:
        write_atomically(_file(key), json.dumps([(str(path), *rest) for path, *rest in origins]).encode())


def hold(key: str, origins: list[Origin]) -> None:
    """For a model that is not saved."""
    _HELD[key] = origins


def _before_the_record(card: Card, weights_hash: str) -> Iterator[Path]:
    """Release 0.4.0 wrote one path beside a model's results. Earlier ones left only the command that was run."""
    for each in (weights_hash, *card.earlier_hashes(weights_hash)):
        if text := derived.read(each, "origin.txt"):
            yield Path(os.fsdecode(text))
    for job in runs.jobs(*runs.MAKING):
        words = [part for argument in job.arguments for part in argument.split("=", argument.startswith("--"))]
        with suppress(InputError):
            if "--data" in words[:-1] and checkpoint.read_card(Path(job.target))[0].data == card.data:
                yield Path(job.directory) / Path(words[words.index("--data") + 1]).expanduser()


def recorded(card: Card, weights_hash: str) -> list[Origin]:
    """Whether or not they are still there. Images that came from memory or were uploaded have none."""
    with suppress(OSError, ValueError, TypeError):
        return [Origin(Path(path), *rest) for path, *rest in json.loads(_file(card.data).read_bytes())]
    if card.data in _HELD:
        return _HELD[card.data]
    return [Origin(path) for path in _before_the_record(card, weights_hash) if path.exists()][:1]


def only_of(key: str) -> list[Path]:
    """Those of these images' origins that no other images have."""
    paths: dict[Path, set[str]] = {}
    for file in _file(key).parent.glob("*.origins"):
        with suppress(OSError, ValueError, TypeError):
            paths[file] = {path for path, *_ in json.loads(file.read_bytes())}
    return list(map(Path, paths.pop(_file(key), set()).difference(*paths.values())))


def present(card: Card, weights_hash: str) -> list[Origin]:
    return [origin for origin in recorded(card, weights_hash) if origin.path.exists()]
