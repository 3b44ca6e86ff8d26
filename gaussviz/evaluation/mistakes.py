"""Likely label errors: images whose label the model and their nearest neighbours both speak against."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gaussviz.attacks.objectives import best_other
from gaussviz.data.images import ImageSet
from gaussviz.data.sources import DataSource
from gaussviz.errors import InputError
from gaussviz.inference.features import ScoredFeatures, familiar_images, logits_of, score_image_set
from gaussviz.inference.user_images import images_for, left_out_sentences, own_test_images
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import pick

NEIGHBOURS = 10
_COMPARED = 20_000  # images among which neighbours are looked for
_ROWS = 1024


class Mistake(NamedTuple):
    index: int  # type: ignore[assignment]  # of the image in its set
    label: int
    prediction: int
    confidence: float  # in the prediction
    outlier: bool
    suspicion: float  # from 0 to 1
    neighbours: list[int]  # indices, the nearest first


def _neighbours(features: Tensor) -> Tensor:
    """(N, k), without the image itself."""
    bank, found = features[:_COMPARED], []
    for first in range(0, len(features), _ROWS):
        distances = torch.cdist(features[first : first + _ROWS], bank)
        distances[:, first : first + _ROWS].diagonal().fill_(torch.inf)
        found.append(distances.topk(min(NEIGHBOURS, len(bank) - 1), largest=False).indices)
    return torch.cat(found)


@torch.no_grad()
def find_mistakes(model: Classifier, scored: ScoredFeatures) -> list[Mistake]:
    """Every image that the model gets wrong or that most of its neighbours contradict, the most suspect first.

    Suspicion is the mean of two votes against the label: how far another class leads it, and the share of the
    neighbours that have another label. The second still counts where the model has learned a wrong label by heart.
    """
    if not len(scored):
        return []
    labels, neighbours = scored.labels, _neighbours(scored.penultimate)
    logits = logits_of(model, scored)
    lead = best_other(logits, labels) - pick(logits, labels)
    by_model = (3 * lead / lead.abs().median().clamp(min=1e-12)).sigmoid()
    # A class with few images cannot fill a neighbourhood.
    possible = (labels.bincount()[labels] - 1).clamp(max=neighbours.shape[1])
    agreeing = (labels[neighbours] == labels[:, None]).sum(dim=1)
    by_neighbours = torch.where(possible > 0, 1 - agreeing / possible.clamp(min=1), by_model)
    suspicion, predicted, confidence = (by_model + by_neighbours) / 2, scored.predicted, scored.confidence
    order = suspicion.argsort(descending=True, stable=True)
    order = order[((predicted != labels) | (by_neighbours > 0.5))[order]]
    columns = (labels, predicted, confidence, scored.outlier, suspicion, neighbours)
    return [Mistake(*row) for row in zip(order.tolist(), *(column[order].tolist() for column in columns), strict=True)]


def mistakes_in(
    model: Classifier, data: DataSource | None = None, listener: Listener = QUIET
) -> tuple[ImageSet, list[Mistake]]:
    """All the images of `data`, by default the model's test images, and the mistakes among them."""
    if data is None and model.card.model_labelled:
        raise InputError("This model's images carry its own answers as labels: name a labelled folder with --data.")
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
    return replace(images, classes=model.classes), find_mistakes(model, scored)
