"""The images that a model is hardened on. Its own test and validation images keep their parts, if they are here."""

import math
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data import sets
from gaussviz.data.groups import grouped
from gaussviz.data.images import Description, ImageSet, Split, TrainingData, image_hashes, joined, spread_over_classes
from gaussviz.data.sources import DataSource, Source, open_source, splitting
from gaussviz.data.sources.files import existing_source
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.layout import Role
from gaussviz.data.sources.pixel_cache import PixelCache
from gaussviz.errors import DATA, InputError, Message
from gaussviz.formats import listed
from gaussviz.inference.features import extract_features, familiar_images, images_of, score_features
from gaussviz.inference.own_files import own_files
from gaussviz.inference.user_images import classes_lacking, images_for, own_test_hashes, seen_by
from gaussviz.listener import SILENT, Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.seen import Traces
from gaussviz.store import origins, samples

_NAMED = 6  # classes that a message lists
_FEWEST = 8  # images to fit to
_VALIDATION_SHARE = 1 / 4


def _described(card: Card) -> Description:
    return Description(card.data, card.classes, card.shape, card.preparation, card.crop, card.title, card.sample_range)


def _labelled(model: Classifier, given: ImageSet, listener: Listener) -> Split:
    if given.classes:
        return given.images
    features = extract_features(model, given.images, "Labelling the images with the model's answers", listener)
    return replace(given.images, labels=score_features(model, features).predicted)


def _roles(source: Source, given: ImageSet) -> Tensor:
    named = {source.name_of(item.path): item.role for item in source.items} if isinstance(source, FolderScan) else {}
    return torch.tensor([named.get(file, Role.TRAINING) for file in given.files])


def _read(model: Classifier, data: DataSource, listener: Listener) -> tuple[ImageSet, Split, Tensor]:
    """The images, the same with labels, and their roles."""
    given = images_for(model, data, listener)
    return given, _labelled(model, given, listener), _roles(open_source(data, SILENT), given)


def _divided(model: Classifier, data: DataSource, listener: Listener) -> tuple[TrainingData, bool]:
    """Afresh, for a model that has come without its held-out images."""
    given, images, roles = _read(model, data, listener)
    by_row, title = images.rows.argsort(), given.title + ("" if given.classes else " (model-labelled)")
    files = tuple(given.files[index] for index in by_row.tolist())
    origin = existing_source(data).resolve() if isinstance(data, str | Path) else None
    found = PixelCache(images.part(by_row), roles[by_row], given.digest, files, model.card.sample_range, origin=origin)
    described = replace(_described(model.card), data=splitting.slug(given.title), title=title)
    split = splitting.divided(found, described, by_class=False, validation_share=_VALIDATION_SHARE, listener=listener)
    return split, not given.classes


def _training_part(model: Classifier, data: DataSource, validation: Split, listener: Listener) -> Split:
    """Not the model's held-out images, nor any of their groups."""
    _, images, roles = _read(model, data, listener)
    images, test = grouped(images), familiar_images(model).images
    hashes, traces = image_hashes(images), Traces.of(test).joined(Traces.of(validation))
    if not len(seen_by(model).fitted.signs):  # its own images were not grouped
        traces = Traces(traces.hashes)
    held_out = torch.isin(
        images.groups, images.groups[torch.isin(hashes, torch.cat([own_test_hashes(model), traces.hashes]))]
    )
    fitted = torch.isin(hashes, seen_by(model).fitted.hashes) & ~torch.isin(hashes, traces.hashes)
    return images.part((roles == Role.TRAINING) & (fitted | ~(held_out | traces.are_like(images))))


def _with_more(training: Split, more: Split | None) -> Split:
    more = more and more.part(~torch.isin(image_hashes(more), image_hashes(training)))
    return joined(training, grouped(more)) if more else training


def _with_own_held_out(
    model: Classifier,
    data: DataSource | None,
    own: FolderScan | None,
    test: Split,
    validation: Split,
    listener: Listener,
) -> TrainingData:
    """Classes that `data` lacks get the model's `own` images, and added classes those that were kept with it."""
    first = own if data is None else data
    if first is not None:
        training = _training_part(model, first, validation, listener)
    elif len(validation) >= 2 * _FEWEST:
        kept = torch.zeros(len(validation), dtype=torch.bool)
        kept[spread_over_classes(validation.labels)[: math.ceil(_VALIDATION_SHARE * len(validation))]] = True
        training, validation = validation.part(~kept), validation.part(kept)
        cause = (
            f"The model's training images are not known, so it is fitted to {len(training):,} of its validation images"
        )
        listener.note(Message(cause, ": give them with ", DATA, " for a better one."))
    else:
        raise _missing()
    training = _with_more(training, samples.added_images(model.card.data))
    if data is not None and own and classes_lacking(model, training):
        others = _training_part(model, own, validation, listener)
        training = _with_more(training, others.part(~torch.isin(others.labels, training.labels)))
    if len(training) < _FEWEST:
        raise InputError(f"Hardening needs at least {_FEWEST} training images that are not held out for the test.")
    return TrainingData(_described(model.card), training, validation, test)


def _missing() -> InputError:
    return InputError("This model's images are not on this computer: give a folder of them with ", DATA, ".")


def hardening_data(model: Classifier, data: DataSource | None, listener: Listener) -> tuple[TrainingData, bool]:
    """Also whether the held-out images' labels are only the model's own answers."""
    card = model.card
    if data is None and card.data in sets.DATA_SETS:
        return sets.training_data(card.data), False
    test, validation = images_of(model, card.data), samples.validation_set(card.data, card.shape)
    first = [origin for origin in origins.present(card, model.weights_hash()) if not origin.added]
    if (own := own_files(card, first)) and data is None:
        listener.note(f"The images are those of {first[0].path}, which the model was made from.")
    if test and validation:
        found = _with_own_held_out(model, data, own, test.images, validation, listener), card.model_labelled
    elif (source := own if data is None else data) is not None:
        found = _divided(model, source, listener)
    else:
        raise _missing()
    if lacking := classes_lacking(model, found[0].training):
        listener.note(f"It is fitted to no image of {listed(lacking, _NAMED)}, and will reject more of those.")
    return found
