"""Likely label errors: images whose label the model and their nearest neighbours both speak against."""

import csv
import io
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.data.images import ImageSet, image_hashes
from gaussviz.data.sources import DataSource, open_source
from gaussviz.data.sources.folders import FolderScan
from gaussviz.errors import DATA, InputError
from gaussviz.inference.features import ScoredFeatures, familiar_images, logits_of, score_image_set
from gaussviz.inference.label_errors import doubts
from gaussviz.inference.user_images import images_for, left_out_sentences, own_test_images, seen_by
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
def find_mistakes(model: Classifier, scored: ScoredFeatures, seen: Tensor | None = None) -> list[Mistake]:
    """Every image that is predicted wrongly or that most of its neighbours contradict, the most suspect first.

    seen: (N,), whether the model was fitted to each.
    """
    if not len(scored):
        return []
    seen = torch.zeros_like(scored.outlier) if seen is None else seen
    found = doubts(scored.penultimate, scored.labels, logits_of(model, scored), seen)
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
    seen = torch.isin(image_hashes(images.images), torch.cat(seen_by(model)))
    return replace(images, classes=model.classes), find_mistakes(model, scored, seen)


def _label_cell(name: str) -> str:
    """A spreadsheet would run a name that starts like a formula. A space in front keeps it text, and is not read."""
    return f" {name}" if name.startswith(tuple("=+-@")) else name


def corrected_table(data: DataSource, images: ImageSet, accepted: Iterable[Mistake]) -> bytes:
    """A CSV table that `--data` reads: every file of `data`, with its split, and these suggestions as their labels.

    `images` are from `mistakes_in`. The table names whole paths, so it can be saved anywhere.
    """
    scan = open_source(data, SILENT)
    assert isinstance(scan, FolderScan)
    labels = {file: images.classes[k] for file, k in zip(images.files, images.images.labels.tolist(), strict=True)}
    labels |= {images.files[each.index]: images.classes[each.suggestion] for each in accepted}
    has_splits, text = len({item.role for item in scan.items}) > 1, io.StringIO()
    rows = [
        (item.path.absolute(), _label_cell(labels[name]), _SPLITS[item.role])
        for item in scan.items
        if (name := scan.name_of(item.path)) in labels
    ]
    csv.writer(text).writerows(row[: 2 + has_splits] for row in (("file", "label", "split"), *rows))
    return text.getvalue().encode("utf-8-sig", errors="surrogateescape")
