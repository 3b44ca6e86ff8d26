"""A torch Dataset as a source. Its labels mean what it says, also when it is joined, a subset, or maps its targets."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.utils.data import ConcatDataset, Subset

from gaussviz.data.images import NO_CLASS
from gaussviz.data.sources.classes import distinct
from gaussviz.data.sources.in_memory import Label, as_list, label_names, read_image, read_label
from gaussviz.errors import InputError
from gaussviz.listener import Listener

_IMAGE_KEYS, _LABEL_KEYS = ("image", "img", "pixel_values"), ("label", "labels", "target")

Names = dict[Label, str]


@dataclass(frozen=True, eq=False)
class Examples:
    """A Dataset, which is read one example at a time."""

    dataset: Any
    title: str
    part_of: NDArray[np.intp]  # (N,): which of the joined Datasets each example comes from
    numbers: tuple[dict[Label, int], ...] = ()  # for each of those, the class that its labels stand for
    classes: tuple[str, ...] = ()
    numbered: bool = False
    ordered: bool = False
    empty: frozenset[str] = frozenset()
    group_setting: str | None = None
    ids: tuple[str, ...] = ()  # of each example's group

    def __len__(self) -> int:
        return len(self.dataset)

    def example(self, index: int) -> tuple[Tensor | Image.Image, int]:
        """A picture or a tensor (C, H, W), and its class. That is NO_CLASS where only some examples have one."""
        example = self.dataset[index]
        if not self.classes:
            return read_image(_field(example, 0)), 0
        label, numbers = read_label(_field(example, 1)), self.numbers[self.part_of[index]]
        if label is not None and label not in numbers:
            raise InputError(f"Example {index} has the label {label}, which is not among the Dataset's classes.")
        return read_image(_field(example, 0)), numbers.get(label, NO_CLASS)


def _field(example: Any, position: int) -> Any:
    """The image, at position 0, or the label. An image may stand alone."""
    if isinstance(example, Mapping):
        found = [example[key] for key in (_IMAGE_KEYS, _LABEL_KEYS)[position] if key in example]
    else:
        found = list(example if isinstance(example, tuple | list) else [example])[position:]
    if not found:
        raise InputError("Each example of the Dataset must be a pair of an image and its label.")
    return found[0]


class _Part(NamedTuple):
    """A Dataset that is not made of others, and those of its examples that the whole has."""

    dataset: Any
    positions: NDArray[np.intp]  # in the whole
    indices: NDArray[np.intp]  # in this one


def _parts(part: _Part) -> Iterator[_Part]:
    dataset, positions, indices = part
    if _stated_names(dataset) or not isinstance(dataset, Subset | ConcatDataset):
        yield part
    elif isinstance(dataset, Subset):
        yield from _parts(_Part(dataset.dataset, positions, np.asarray(dataset.indices)[indices]))
    else:
        indices = indices % len(dataset)
        for inner, start, end in zip(
            dataset.datasets, [0, *dataset.cumulative_sizes], dataset.cumulative_sizes, strict=False
        ):
            if (within := (start <= indices) & (indices < end)).any():
                yield from _parts(_Part(inner, positions[within], indices[within] - start))


def _stated_names(dataset: Any) -> Names:
    """As torchvision's Datasets name their labels, or as Hugging Face's do."""
    numbers, features = getattr(dataset, "class_to_idx", None), getattr(dataset, "features", None)
    names = as_list(getattr(dataset, "classes", None))
    if isinstance(numbers, Mapping):
        by_number: Names = dict(sorted((int(number), str(name)) for name, number in numbers.items()))
        if len(by_number) == len(numbers) and (not names or sorted(map(str, names)) == sorted(by_number.values())):
            return by_number
    if not names and isinstance(features, Mapping):
        names = next((as_list(getattr(features[key], "names", None)) for key in _LABEL_KEYS if key in features), [])
    return dict(enumerate(distinct([str(name) for name in names])))


def _yielded(whole: Any, part: _Part, names: Names) -> dict[Label, Label]:
    """The label that comes out for each of the part's own targets. Only one example of each is read."""
    if len(targets := as_list(getattr(part.dataset, "targets", None))) == len(part.dataset):
        with suppress(InputError):
            own = (read_label(targets[index]) for index in part.indices)
            last = dict(zip(own, part.positions.tolist(), strict=True))
            if last.keys() <= names.keys():
                return {target: read_label(_field(whole[position], 1)) for target, position in last.items()}
    transform = getattr(part.dataset, "target_transform", None) or (lambda target: target)
    found = {}
    for target in names:
        with suppress(LookupError):  # it need only know the targets that occur
            found[target] = read_label(transform(target))
    return found


class _Meaning(NamedTuple):
    names: Names  # of a part's labels, in order
    occurring: set[Label]  # all that may
    numbered: bool = False  # they are the indices of a network's outputs
    ordered: bool = False


def _meaning(whole: Any, part: _Part, listener: Listener) -> _Meaning:
    """Targets that are mapped to other numbers were mapped for a network, and take their names along if they can."""
    stated = _stated_names(part.dataset)
    yielded = _yielded(whole, part, stated) if stated else {}
    if yielded and all(label in (target, stated[target], None) for target, label in yielded.items()):
        return _Meaning(stated, {target for target, label in yielded.items() if label is not None}, ordered=True)
    labels = set()
    for done, position in enumerate(part.positions.tolist()):
        if done % 256 == 0:
            listener.stage("Reading the labels", done / len(part.positions))
        labels.add(read_label(_field(whole[position], 1)))
    names, carried = label_names(labels), {label: stated[target] for target, label in yielded.items()}
    if 0 in names and len(carried) == len(yielded):
        names = {label: carried.get(label, name) for label, name in names.items()}
    return _Meaning(names, labels - {None}, numbered=0 in names)


def _in_one_numbering(meanings: list[_Meaning], listener: Listener) -> list[_Meaning]:
    """Where some parts have only numbers, those can only be the numbers of the other parts too."""
    named = [meaning for meaning in meanings if meaning.occurring and not meaning.numbered]
    if any(not meaning.ordered or meaning.names != named[0].names for meaning in named):
        raise InputError(
            "Some of the joined Datasets number their labels, and the others do not agree on what the numbers mean: "
            "give them all the same classes, or use them one at a time."
        )
    names = label_names([label for meaning in meanings for label in meaning.names if meaning.occurring])
    for meaning in meanings:
        names |= {
            label: name for label, name in meaning.names.items() if label in meaning.occurring and name != str(label)
        }
    stated = named[0].names if named else {}
    if stated:
        listener.note("Only some of the joined Datasets name their classes, so their numbering is taken for them all.")
    names = dict(zip(names, distinct([*(names | stated).values()]), strict=True))
    numbered = len(names) > len(stated)
    return [_Meaning(names, meaning.occurring, numbered, not numbered) for meaning in meanings]


def from_dataset(dataset: Any, listener: Listener, labelled: bool = True) -> Examples:
    """Unless it names its classes, it is read once for its labels. Joined Datasets are matched by their names."""
    if not len(dataset):
        raise InputError("The Dataset is empty.")
    part_of = np.zeros(len(dataset), np.intp)
    parts = list(_parts(_Part(dataset, np.arange(len(dataset)), np.arange(len(dataset)))))
    for number, part in enumerate(parts):
        part_of[part.positions] = number
    meanings = [_meaning(dataset, part, listener) for part in parts] if labelled else []
    if any(meaning.numbered for meaning in meanings):
        meanings = _in_one_numbering(meanings, listener)
    found = Examples(dataset, type(parts[0].dataset).__name__, part_of, **_classes(meanings))
    if labelled and not found.classes:
        listener.note("The Dataset's labels all stand for none, as -1 does, so its images count as unlabelled.")
    found.example(0)  # so that unusable images are refused before any long work
    return found


def _classes(meanings: list[_Meaning]) -> dict[str, Any]:
    """Fields of `Examples`. The order is that of a part which has every class, and otherwise alphabetical."""
    if not (used := [meaning for meaning in meanings if meaning.occurring]):
        return {}
    every = {name for meaning in used for name in meaning.names.values()}
    full = next((meaning for meaning in used if len(meaning.names) == len(every)), None)
    classes = tuple(full.names.values() if full else sorted(every))
    number_of: dict[Any, int] = {name: number for number, name in enumerate(classes)}
    return {
        "classes": classes,
        "numbers": tuple(
            number_of | {label: number_of[name] for label, name in meaning.names.items() if name in every}
            for meaning in meanings
        ),
        "numbered": used[0].numbered,
        "ordered": bool(full and full.ordered),
        "empty": frozenset(every - {meaning.names[label] for meaning in used for label in meaning.occurring}),
    }
