"""Likely label errors: images whose label the model and their nearest neighbours both speak against."""

import csv
import io
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.data.groups import grouped
from gaussviz.data.images import ImageSet, image_hashes
from gaussviz.data.sources import DataSource, open_source
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.layout import Role
from gaussviz.errors import DATA, InputError
from gaussviz.inference.features import ScoredFeatures, familiar_images, logits_of, score_image_set
from gaussviz.inference.label_errors import doubts, to_change
from gaussviz.inference.user_images import images_for, left_out_sentences, own_test_hashes, own_test_images, seen_by
from gaussviz.listener import QUIET, SILENT, Listener
from gaussviz.models.classifier import Classifier

_SPLITS = ("train", "validation", "test")


class Mistake(NamedTuple):
    index: int  # type: ignore[assignment]  # of the image in its set
    label: int
    prediction: int  # out of fold, where the model has seen the image
    confidence: float  # in the prediction
    outlier: bool
    suspicion: float  # from 0 to 1
    neighbours: list[int]  # indices, the nearest first
    suggestion: int  # the label that it would rather have


@torch.no_grad()
def find_mistakes(
    model: Classifier, scored: ScoredFeatures, seen: Tensor | None = None, groups: Tensor | None = None
) -> list[Mistake]:
    """Every image that is predicted wrongly or that most of its neighbours contradict, the most suspect first.

    seen: (N,), whether the model was fitted to each.
    """
    if not len(scored) or len(model.classes) == 1:
        return []
    seen = torch.zeros_like(scored.outlier) if seen is None else seen
    found = doubts(model.embedding(scored.penultimate), scored.labels, logits_of(model, scored), seen, groups)
    order = found.suspicion.argsort(descending=True, stable=True)
    order = order[found.contradicted[order]]
    confidence = found.probability.where(found.probability > 0, scored.confidence)
    columns = (
        scored.labels,
        found.prediction,
        confidence,
        scored.outlier,
        found.suspicion,
        found.neighbours,
        found.suggestion,
    )
    return [Mistake(*row) for row in zip(order.tolist(), *(column[order].tolist() for column in columns), strict=True)]


def mistakes_in(
    model: Classifier, data: DataSource | None = None, listener: Listener = QUIET
) -> tuple[ImageSet, list[Mistake]]:
    """All the images of `data`, by default the model's test images, and the mistakes among them."""
    if data is None and model.card.model_labelled:
        raise InputError("This model's images carry its own answers as labels: name a labelled folder with ", DATA, ".")
    images = (
        own_test_images(model, listener) or familiar_images(model)
        if data is None
        else images_for(model, data, listener)
    )
    if not images.classes:
        raise InputError("These images have no labels to check: put them in a folder for each class, or in a table.")
    for sentence in left_out_sentences(model, images) if data is None else ():
        listener.note(sentence)
    scored = score_image_set(model, model.weights_hash(), images.key, images, listener, store=data is None)
    images = replace(images, images=grouped(images.images))
    seen = torch.isin(image_hashes(images.images), seen_by(model).all.hashes)
    return replace(images, classes=model.classes), find_mistakes(model, scored, seen, images.images.groups)


def held_out_rows(model: Classifier, data: DataSource, images: ImageSet) -> Tensor:
    """(N,), for the `images` of `mistakes_in`: the data's own validation and test splits, and the model's test images.

    A model that has a say in their labels raises its own score.
    """
    scan = open_source(data, SILENT)
    assert isinstance(scan, FolderScan)
    split_off = {scan.name_of(item.path) for item in scan.items if item.role != Role.TRAINING}
    tested = images.images.groups[torch.isin(image_hashes(images.images), own_test_hashes(model))]
    return torch.tensor([file in split_off for file in images.files]) | torch.isin(images.images.groups, tested)


def likely_wrong(found: list[Mistake], images: ImageSet, held_out: Tensor) -> list[Mistake]:
    """The labels that are changed unless the user declines."""
    suspicion, changed = torch.zeros(len(held_out)), torch.zeros_like(held_out)
    suspicion[[each.index for each in found]] = torch.tensor([each.suspicion for each in found])
    if not held_out.all():
        changed[~held_out] = to_change(suspicion[~held_out], images.images.labels[~held_out])
    return [each for each in found if changed[each.index]]


def _label_cell(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula. A space in front keeps it text, and is not read."""
    return f" {name}" if name.startswith(tuple("=+-@")) else name


def corrected_table(data: DataSource, images: ImageSet, accepted: Iterable[Mistake]) -> bytes:
    """A CSV table that `--data` reads: every file of `data`, with these suggestions as their labels.

    `images` are from `mistakes_in`. A changed row has its `old_label`. The table names whole paths, so it can be saved
    anywhere.
    """
    scan = open_source(data, SILENT)
    assert isinstance(scan, FolderScan)
    labels = {file: images.classes[k] for file, k in zip(images.files, images.images.labels.tolist(), strict=True)}
    changed = {images.files[each.index]: images.classes[each.suggestion] for each in accepted}
    headings = ["file", "label", *["split"] * (len({item.role for item in scan.items}) > 1)]
    headings += [*["group_id"] * any(item.group for item in scan.items), "old_label"]
    writer = csv.DictWriter(text := io.StringIO(), headings, extrasaction="ignore")
    writer.writeheader()
    for item in scan.items:
        if (name := scan.name_of(item.path)) in labels:
            cells = {"label": changed.get(name, labels[name]), "group_id": item.group}
            cells["old_label"] = labels[name] if name in changed else ""
            row = {"file": item.path.absolute(), "split": _SPLITS[item.role]}
            writer.writerow(row | {heading: _label_cell(cell) for heading, cell in cells.items()})
    return text.getvalue().encode("utf-8-sig", errors="surrogateescape")
