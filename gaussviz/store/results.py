"""Stored results: a file for each model's weights and stage, with an entry for each piece of work done.

An entry records all else that it depends on, and is used only while all of that is the same.
"""

import gzip
import hashlib
import json
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from gaussviz.filesystem import changing, write_atomically
from gaussviz.models import voting
from gaussviz.models.backbones import is_smoothed
from gaussviz.models.card import Card, Record
from gaussviz.store.derived import derived_path


class Basis(Record):
    """What every result depends on, besides the weights."""

    card: str  # a digest of the parts that decide the model's answers
    images: str  # the test images' key, which for a user's data follows from their pixels and labels
    behaviour: str = ""  # a digest of what the user's own code does, for a model that has some

    @classmethod
    def of(cls, card: Card, images: str, behaviour: str = "") -> "Basis":
        fields = {"classes", "shape", "preparation", "crop", "sample_range", "architecture"}
        parts = card.model_dump(mode="json", include=fields, exclude_defaults=True)
        vote = [voting.VERSION] * is_smoothed(card)
        deciding = json.dumps([parts, card.model_labelled, *vote], sort_keys=True)
        return cls(card=hashlib.sha256(deciding.encode()).hexdigest()[:16], images=images, behaviour=behaviour)


class Entry(Record):
    basis: Basis
    version: int  # of the stage's algorithm
    part: str  # which piece of the stage; empty for a stage in one piece
    settings: dict[str, str] = {}
    size: int  # how many images it took
    thorough: bool = False
    result: dict[str, Any]

    @property
    def effort(self) -> tuple[int, bool]:
        return self.size, self.thorough

    def is_same_work(self, other: "Entry") -> bool:
        return self.model_copy(update={"result": {}}) == other.model_copy(update={"result": {}})


_ENTRIES = TypeAdapter(list[Entry])


def _path(weights_hash: str, stage: str, shipped: bool) -> Path:
    return derived_path(weights_hash, f"{stage}.json.gz" if shipped else f"{stage}.json", shipped=shipped)


@lru_cache(512)
def _parsed(content: bytes, zipped: bool) -> list[Entry]:
    return _ENTRIES.validate_json(gzip.decompress(content) if zipped else content)


def _read(path: Path) -> list[Entry]:
    """Nothing for a file that is missing or damaged: its work can be done again."""
    with suppress(OSError, ValidationError):
        return _parsed(path.read_bytes(), path.suffix == ".gz")
    return []


def read_entries(weights_hash: str, stage: str, *, shipped: bool = False) -> list[Entry]:
    """From the oldest."""
    return _read(_path(weights_hash, stage, shipped))


def save_entry(weights_hash: str, stage: str, entry: Entry, *, shipped: bool = False) -> None:
    """It replaces only an entry for the very same work."""
    path = _path(weights_hash, stage, shipped)
    with changing(path):
        content = _ENTRIES.dump_json([*(old for old in _read(path) if not old.is_same_work(entry)), entry])
        write_atomically(path, gzip.compress(content, mtime=0) if shipped else content)
