"""Which class, new or known, each image has that a user adds to a model."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data.images import ImageSet
from gaussviz.data.sources import DataSource, Source, open_source, splitting
from gaussviz.data.sources.classes import is_no_label, loosely
from gaussviz.data.sources.files import readable_name
from gaussviz.data.sources.folders import FolderScan
from gaussviz.errors import InputError, Setting
from gaussviz.formats import listed
from gaussviz.inference.user_images import read_for
from gaussviz.listener import SILENT, Listener
from gaussviz.models.classifier import Classifier


def check_label(label: str) -> str:
    if not (label := readable_name(label).strip()) or not label.isprintable():
        raise InputError("The class needs a name, on one line.")
    if is_no_label(label):
        raise InputError(f"Tables read '{label}' as no label at all: choose another name for the class.")
    return label


def _outputs(model: Classifier, names: list[str]) -> tuple[tuple[str, ...], list[int]]:
    """The model's classes followed by the new ones, and the output for each name."""
    classes, outputs = list(model.classes), []
    for name in map(check_label, names):
        alike = [known for known in classes if loosely(known) == loosely(name)]
        classes += [] if alike else [name]
        outputs.append(classes.index(name if name in classes else alike[0]))
    return tuple(classes), outputs


def as_one_class(model: Classifier, images: ImageSet, label: str) -> ImageSet:
    classes, (output,) = _outputs(model, [label])
    labels = torch.full_like(images.images.labels, output)
    return replace(images, classes=classes, images=replace(images.images, labels=labels))


def _named_classes(data: DataSource | Tensor) -> list[str]:
    """Those with images. None where the data has no labels, or only numbers from Python."""
    with suppress(InputError):
        source: Source = open_source(data, SILENT)
        return [] if source.numbered else [name for name in source.classes if name not in source.empty]
    return []


def _meant(model: Classifier, label: str, folder: str, listener: Listener) -> str:
    """The folder's name, where that is a known class and the label is only its singular or plural."""
    ours, theirs, known = loosely(label), loosely(folder), set(map(loosely, model.classes))
    if (
        theirs in known
        and ours not in known
        and any(ours + end == theirs or theirs + end == ours for end in ("s", "es"))
    ):
        listener.note(
            f"The model has the class {folder}, which the folder is called too, so {label} is taken for that."
        )
        return folder
    return label


def labelled_for(
    model: Classifier, data: DataSource | Tensor, label: str | None, listener: Listener
) -> tuple[ImageSet, str | None]:
    """Shuffled images, whose classes start with the model's; and their one label, unless their own labels say."""
    label, names = None if label is None else check_label(label), _named_classes(data)
    if len(names) > 1 and label is not None:
        if loosely(label) not in map(loosely, names):
            cause = f"These images lie in the classes {listed(names, 3)}: leave out "
            raise InputError(
                cause, Setting("label"), f" to add each, or put them in one folder to add them as {label}."
            )
        listener.note(f"The images lie in {len(names):,} classes, so each is added, and not only {label}.")
    if len(names) > 1 or (names and label is None):
        source = open_source(data, listener)
        classes, outputs = _outputs(model, names)
        output_of = dict(zip(names, outputs, strict=True))
        numbers = torch.tensor([output_of.get(name, 0) for name in source.classes])
        return replace(read_for(model, source, splitting.title_of(source), numbers, listener), classes=classes), None
    source = open_source(data, listener, labelled=False)
    title = splitting.title_of(source)
    if label is None and not (isinstance(source, FolderScan) and isinstance(data, str | Path) and not source.table):
        raise InputError("These images have no labels: name their class with ", Setting("label"), ".")
    label = _meant(model, label or title, names[0] if names else title, listener)
    found = as_one_class(model, read_for(model, source, title, None, listener), label)
    return found, found.truth(0)
