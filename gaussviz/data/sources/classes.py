"""The one class matcher: which of a model's outputs each of the data's classes stands for."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor

from gaussviz.data.sources.files import readable_name
from gaussviz.listener import Listener

IMAGENET_CLASSES = 1000
# As people, R, pandas and databases write an empty cell, and spreadsheets an error. "None" is often a real class.
_NO_LABEL = re.compile(
    r"|NA|<NA>|\\N|[-–—?]|[-−]1(\.0+)?|Err:\d+|(?i:#?n/a|n\.a\.|nan|null|#[^\W\d][\w/]*[!?]|#NV|#GETTING_DATA)"
)


def is_no_label(text: str) -> bool:
    return bool(_NO_LABEL.fullmatch(text))


class Labels(Protocol):
    """What a source says about its classes."""

    @property
    def classes(self) -> tuple[str, ...]: ...

    @property
    def numbered(self) -> bool:
        """Its labels are whole numbers from Python, which are the outputs' indices as they are to a loss function."""

    @property
    def ordered(self) -> bool:
        """Its author chose the order of its classes, as for a Dataset. Folders are only sorted."""

    @property
    def empty(self) -> frozenset[str]:
        """The classes that are known to have no image, as when it is a subset. A model need not have those."""


def distinct(names: Sequence[str]) -> tuple[str, ...]:
    """With its index after each name that two classes share, as ImageNet's two cranes do."""
    counts = Counter(names)
    return tuple(f"{name} ({k})" if counts[name] > 1 else name for k, name in enumerate(names))


def loosely(name: str) -> str:
    """The same for names that differ only in case, or in underscores for spaces."""
    return name.casefold().replace("_", " ")


def imagenet_classes() -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Each class's first name, and its WordNet id."""
    from timm.data import ImageNetInfo

    info = ImageNetInfo()
    return distinct([text.partition(",")[0] for text in info.label_descriptions()]), tuple(info.label_names())


def _spellings(names: Sequence[str], aliases: Sequence[str] | None) -> Iterator[Sequence[str]]:
    """The ways to name a model's outputs. Numbers are indices only where they could not be its names."""
    yield names
    if aliases and len(aliases) == len(names):
        yield [readable_name(alias) for alias in aliases]
    if len(names) == IMAGENET_CLASSES and names[0] == "tench":
        yield from imagenet_classes()
    if not any(name.isdecimal() for name in names):
        yield [str(index) for index in range(len(names))]


def _first_name(name: str) -> str:
    """Of a class with several, such as "tench, Tinca tinca"."""
    return loosely(name.partition(",")[0])


def _by_name(found: Sequence[str], names: Sequence[str], aliases: Sequence[str] | None) -> list[int] | None:
    for spelling in _spellings(names, aliases):
        for read in (str, loosely, _first_name):
            outputs, wanted = {read(name): index for index, name in enumerate(spelling)}, [*map(read, found)]
            apart = len(outputs) == len(spelling) and (read is not _first_name or len(set(wanted)) == len(found))
            if apart and outputs.keys() >= set(wanted):
                return [outputs[name] for name in wanted]
    return None


def match_classes(
    source: Labels, names: Sequence[str], listener: Listener, aliases: Sequence[str] | None = None
) -> Tensor | None:
    """The output for each of the source's classes, given the outputs' `names`. None where that cannot be told."""
    found = source.classes
    if not found:
        return None
    if source.numbered:
        return torch.arange(len(found)) if len(found) <= len(names) else None
    if outputs := _by_name(found, names, aliases):
        return torch.tensor(outputs)
    filled = [name for name in found if name not in source.empty]
    if source.empty and (outputs := _by_name(filled, names, aliases)):
        output_of = dict(zip(filled, outputs, strict=True))
        return torch.tensor([output_of.get(name, 0) for name in found])
    shared = set(found) & set(names)
    if source.ordered and len(found) == len(names) and all(found.index(name) == names.index(name) for name in shared):
        listener.note("The Dataset names its classes otherwise than the model does, so they are matched by position.")
        return torch.arange(len(found))
    return None


def unknown_classes(source: Labels, names: Sequence[str]) -> list[str]:
    """For a message, where `match_classes` has found no match."""
    known = set(map(loosely, (*names, *source.empty)))
    return [name for name in source.classes if loosely(name) not in known] or list(source.classes)
