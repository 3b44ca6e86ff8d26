"""What a model knows, as features to hold new images against."""

from dataclasses import dataclass

import torch
from torch import Tensor

from gaussviz.adoption.frozen import is_frozen
from gaussviz.data.images import Split
from gaussviz.errors import InputError
from gaussviz.inference.features import ScoredFeatures, images_of, score_features, score_set
from gaussviz.listener import Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.reference import Reference
from gaussviz.store.downloadable import remedy

_MOST = 2000  # images
_ENOUGH = 1000  # held-out images, beside which training images add little
_FEWEST = 10


@dataclass(frozen=True)
class Familiar:
    held_out: ScoredFeatures  # the model's test images; there may be none
    pixels: Split | None  # of those
    features: Tensor  # (n, d), penultimate: those images, and then training images
    labels: Tensor  # (n,)
    fair: int  # so many of the first look as new familiar images would; a network finds those it learnt too typical
    caveat: str | None = None


def familiar_to(model: Classifier, weights_hash: str, listener: Listener) -> Familiar:
    held_out, images = score_set(model, weights_hash, model.card.data, listener), images_of(model, model.card.data)
    features, labels, pixels = held_out.penultimate[:_MOST], held_out.labels[:_MOST], images.images if images else None
    fair, caveat = len(labels), None
    frozen = is_frozen(model) or model.card.architecture.reference is not None
    alike = frozen and not model.traits.smoothed  # that keeps single copies, and not votes
    if model.reference and fair < _ENOUGH:
        features = torch.cat([features, model.reference.features.float()])[:_MOST]
        labels = torch.cat([labels, model.reference.labels])[:_MOST]
        if len(held_out.labels.unique()) < 2 and not alike:
            caveat = (
                "This model's test images are not on this computer, so its training images stand in for them. "
                "If the network learnt those by heart, familiar images will seem to differ."
            )
        fair = len(labels) if caveat or alike else fair
    if len(labels) < _FEWEST:
        raise InputError(
            f"This model has fewer than {_FEWEST} familiar images here to compare with: {remedy(model.card)}."
        )
    return Familiar(held_out, pixels and pixels.part(slice(_MOST)), features, labels, fair, caveat)


def usual_answers(model: Classifier, familiar: Familiar) -> Tensor:
    """(c,): how many familiar images are nearest to each class.

    Training images count only if all were kept: a sample of them takes each class in turn, whatever its size.
    """
    labels, reference = familiar.held_out.predicted, model.reference
    if reference and len(labels) < _ENOUGH and len(reference.labels) < Reference.capacity(model.penultimate_dim):
        labels = torch.cat([labels, score_features(model, reference.features.float()).predicted])
    return labels.bincount(minlength=len(model.classes))
