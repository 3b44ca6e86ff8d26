"""The images that a model is hardened on. Its own test and validation images keep their parts, if they are here."""

from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from gaussviz.data import sets
from gaussviz.data.images import Description, ImageSet, Split, TrainingData, image_hashes
from gaussviz.data.sources import DataSource, open_source, splitting
from gaussviz.data.sources.folders import FolderScan
from gaussviz.data.sources.layout import Role
from gaussviz.data.sources.pixel_cache import PixelCache
from gaussviz.errors import InputError
from gaussviz.inference.features import extract_features, images_of, score_features
from gaussviz.inference.user_images import images_for, own_test_hashes
from gaussviz.listener import SILENT, Listener
from gaussviz.models.card import Card
from gaussviz.models.classifier import Classifier
from gaussviz.store import runs
from gaussviz.store.samples import validation_set
from gaussviz.store.user_models import entry_at

_FEWEST = 8  # images to fit to
_VALIDATION_SHARE = 1 / 4


def recorded_folder(card: Card) -> Path | None:
    """Where a model of these images was trained or adopted from, if a run's record says so and it is still there."""
    for job in runs.jobs("train", "adopt", "harden"):
        words = [part for argument in job.arguments for part in argument.split("=", argument.startswith("--"))]
        if "--data" not in words[:-1] or not (entry := entry_at(Path(job.target))):
            continue
        folder = Path(job.directory) / Path(words[words.index("--data") + 1]).expanduser()
        if entry.card.data == card.data and folder.exists():
            return folder
    return None


def _described(card: Card) -> Description:
    return Description(card.data, card.classes, card.shape, card.preparation, card.crop, card.title, card.sample_range)


def _labelled(model: Classifier, given: ImageSet, listener: Listener) -> Split:
    if given.classes:
        return given.images
    features = extract_features(model, given.images, "Labelling the images with the model's answers", listener)
    return replace(given.images, labels=score_features(model, features).predicted)


def _roles(data: DataSource, given: ImageSet) -> Tensor:
    source = open_source(data, SILENT)
    named = {source.name_of(item.path): item.role for item in source.items} if isinstance(source, FolderScan) else {}
    return torch.tensor([named.get(file, Role.TRAINING) for file in given.files])


def _divided(model: Classifier, given: ImageSet, images: Split, roles: Tensor, listener: Listener) -> TrainingData:
    """Afresh, for a model that has come without its held-out images."""
    by_row, title = images.rows.argsort(), given.title + ("" if given.classes else " (model-labelled)")
    files = tuple(given.files[index] for index in by_row.tolist())
    found = PixelCache(images.part(by_row), roles[by_row], given.digest, files, model.card.sample_range)
    described = replace(_described(model.card), data=splitting.slug(given.title), title=title)
    return splitting.divided(found, described, by_class=False, validation_share=_VALIDATION_SHARE, listener=listener)


def hardening_data(model: Classifier, data: DataSource | None, listener: Listener) -> tuple[TrainingData, bool]:
    """Also whether the held-out images' labels are only the model's own answers."""
    card = model.card
    if data is None and card.data in sets.DATA_SETS:
        return sets.training_data(card.data), False
    test, validation = images_of(model, card.data), validation_set(card.data, card.shape)
    if data is None and (data := recorded_folder(card)):
        listener.note(f"The images are those of {data}, which the model was made from.")
    if data is not None:
        given = images_for(model, data, listener)
        images, roles = _labelled(model, given, listener), _roles(data, given)
        if not (test and validation):
            return _divided(model, given, images, roles, listener), not given.classes
        held_out = torch.cat([own_test_hashes(model), image_hashes(validation)])
        training = images.part((roles == Role.TRAINING) & ~torch.isin(image_hashes(images), held_out))
    elif test and validation and len(validation) >= 2 * _FEWEST:
        kept = torch.arange(len(validation)) < _VALIDATION_SHARE * len(validation)
        training, validation = validation.part(~kept), validation.part(kept)
        listener.note(
            f"The model's training images are not known, so it is fitted to {len(training):,} of its validation "
            "images: give them with --data for a better one."
        )
    else:
        raise InputError("This model's images are not on this computer: give a folder of them with --data.")
    if len(training) < _FEWEST:
        raise InputError(f"Hardening needs at least {_FEWEST} training images that are not held out for the test.")
    return TrainingData(_described(card), training, validation, test.images), card.model_labelled
