"""Raising a new island from some images, with only the features that a checkpoint keeps of its other classes."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.adoption.frozen import fit_linear, is_frozen, with_new_output
from gaussviz.adoption.islands import ENOUGH, Features, extract, refit_islands
from gaussviz.data.images import Description, ImageSet, Split, image_hashes, joined, rank_in_class
from gaussviz.data.sources import DataSource, splitting
from gaussviz.data.sources.files import existing_source
from gaussviz.device import full_precision
from gaussviz.errors import InputError
from gaussviz.formats import percent
from gaussviz.inference.calibration import inherited_settings, promise
from gaussviz.inference.card_results import held_out_results, outlier_results
from gaussviz.inference.features import ScoredFeatures, images_of, keep_test_features, score_features, score_set
from gaussviz.inference.user_images import images_for, left_out_sentences, own_test_hashes, seen_by, unseen
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.reference import Reference
from gaussviz.models.seen import Seen
from gaussviz.store import origins, samples
from gaussviz.store.user_models import place_for, save_model

FEWEST = 6  # images of a new class
_MOST = 1000
_HELD_OUT = 10  # one image in so many joins the model's test images, and one its validation images
_KEPT = 250  # training images of an added class, for models that are made from this one
_OF_THE_OLD_SHORE = ("calibrated", "earlier_shores", "lapsed_error")


def refusal(model: Classifier) -> str | None:
    """Why no class can be added to this model, and what to do instead."""
    if model.traits.smoothed:
        return "A class cannot be added to a hardened model: add it to the original, and harden that again."
    if model.islands is None or model.reference is None:
        return (
            "A class can be added only to an adopted or frozen-backbone model that keeps its training features: put "
            "the new class's folder beside the others, and run `gaussviz train --data` on them."
        )
    return None


def check_label(model: Classifier, label: str) -> str:
    if problem := refusal(model):
        raise InputError(problem)
    if not (label := label.strip()) or not label.isprintable():
        raise InputError("The new class needs a name, on one line.")
    if label.casefold() in map(str.casefold, model.classes):
        raise InputError(f"The model has a class called {label} already: choose another name.")
    return label


@torch.inference_mode(False)
def add_class(
    model: Classifier,
    data: DataSource | Tensor,
    label: str,
    *,
    name: str | Path | None = None,
    force: bool = False,
    listener: Listener = QUIET,
) -> Classifier:
    """A copy of an adopted or frozen-backbone model with one more class, which comes last.

    data: images of that class alone, as a folder, a table of files, a Dataset or a tensor.
    name: save it under this name in the models folder, or at this path if it ends in .safetensors.
    """
    check_label(model, label)
    path, origin = place_for(name, force), existing_source(data).resolve() if isinstance(data, str | Path) else None
    return add_images(model, images_for(model, data, listener, labelled=False), label, path, force, listener, origin)


class _NewImages(NamedTuple):
    training: ImageSet
    validation: ImageSet
    test: ImageSet


def _divided(model: Classifier, given: ImageSet, listener: Listener) -> _NewImages:
    """Without copies, and without the images that the model has under another class."""
    images = unseen(model, given)
    for sentence in left_out_sentences(model, images) if images.left_out.seen or images.left_out.unsure else ():
        listener.note(sentence)
    hashes = image_hashes(images.images)
    if (tested := torch.isin(hashes, own_test_hashes(model))).any():
        listener.note(f"{int(tested.sum()):,} images were left out, as they are test images of the other classes.")
    usable = ~tested & (rank_in_class(hashes) == 0)
    if (count := int(usable.sum())) < FEWEST:
        raise InputError(f"A new class needs at least {FEWEST} different images, and there are {count}.")
    images = images.part(usable & (usable.cumsum(dim=0) <= _MOST))
    images = replace(
        images, images=replace(images.images, labels=torch.full((len(images.images),), len(model.classes)))
    )
    turn = torch.arange(len(images.images)) % _HELD_OUT
    return _NewImages(images.part(turn > 1), images.part(turn == 1), images.part(turn == 0))


def _training_data(
    model: Classifier, new: _NewImages, label: str, validation: Split | None, origin: Path | None
) -> samples.AddedData:
    """The model's own held-out images with the new ones, under a key of their own."""
    card, test = model.card, images_of(model, model.card.data)
    sets = [new.training, *([test] if test else []), new.test]
    splits = [*(each.images for each in sets), *([validation] if validation else []), new.validation.images]
    whole, ends = joined(*splits), (len(new.training.images), sum(len(each.images) for each in sets))
    files = [each.file(row) for each in sets for row in range(len(each.images))]
    files += [f"validation image {row}" for row in range(len(whole) - len(files))]
    digest = hashlib.sha256(ascii((card.data, label, new.training.digest, new.test.digest, len(whole))).encode())
    title = f"{card.title or card.data} and {label}"
    key = f"{splitting.slug(title)}-{digest.hexdigest()[:8]}"
    described = Description(
        key, (*card.classes, label), card.shape, card.preparation, card.crop, title, card.sample_range
    )
    return samples.AddedData(
        described,
        training=whole.part(slice(ends[0])),
        test=whole.part(slice(*ends)),
        validation=whole.part(slice(ends[1], None)),
        files=tuple(files),
        origin=origin,
        earlier_thumbnails=samples.training_thumbnails(card.data),
        added=joined(*filter(None, [samples.added_images(card.data)]), new.training.images.part(slice(_KEPT))),
    )


def _with_island(
    model: Classifier, new: Features, validation: Split, rejected: float, listener: Listener
) -> tuple[Classifier, Tensor]:
    """Also the new images' log-confidences (N, c + 1), each from a fit without it."""
    assert model.reference
    assert model.islands is not None
    old, linear = model.reference, model.islands.linear
    features, labels = (torch.cat([ours.to(theirs), theirs]) for ours, theirs in zip(old, new, strict=True))
    # A last layer that was fitted to more images than the checkpoint keeps, or by someone else, is left as it is.
    afresh = is_frozen(model) and len(old.labels) < Reference.capacity(model.penultimate_dim)

    def linear_for(rows: Tensor) -> nn.Linear:
        if afresh:
            return fit_linear(features[rows], labels[rows], len(model.classes) + 1)
        return with_new_output(linear, features[rows], labels[rows])

    held_out, is_new = features[:0], labels == len(model.classes)
    if not afresh:
        held_out = extract(model, validation.at_most(ENOUGH), "Placing the validation images", listener).penultimate
    # As at first, training images help to set the shore unless the validation images did it alone.
    cross_fitted = is_new | (
        len(model.islands.held_out) > int((validation.labels < len(model.classes)).sum()) or afresh
    )
    listener.stage("Fitting the islands", 0)
    with full_precision():
        grown, scores = refit_islands(model, linear_for, Features(features, labels), held_out, cross_fitted, rejected)
    return grown, scores[is_new[cross_fitted]]


def _held(scored: ScoredFeatures) -> int:
    return int((~scored.outlier & (scored.predicted == scored.labels)).sum())


def _seen(model: Classifier, new: _NewImages) -> Seen:
    """An old checkpoint does not know what it was fitted to, and must not seem to. The new images set its shore too."""
    seen, hashes = seen_by(model).with_shore(image_hashes(new.validation.images)), image_hashes(new.training.images)
    return (
        seen._replace(fitted=torch.cat([seen.fitted, hashes]).unique()) if len(seen.fitted) else seen.with_shore(hashes)
    )


@torch.no_grad()
def add_images(
    model: Classifier,
    given: ImageSet,
    label: str,
    path: Path | None,
    force: bool,
    listener: Listener = QUIET,
    origin: Path | None = None,
) -> Classifier:
    """`given` must be shuffled. `origin` is the folder or table that holds them and no others.

    `addition_summary` says what came of it.
    """
    label, card = check_label(model, label), model.card
    new, settings = _divided(model, given, listener), inherited_settings(card)
    data = _training_data(model, new, label, samples.validation_set(card.data, card.shape), origin)
    training, test = (
        extract(model, each.images, "Placing the new images", listener) for each in (new.training, new.test)
    )
    grown, scores = _with_island(model, training, data.validation, settings["rejected"], listener)
    recipe = {key: value for key, value in grown.card.recipe.items() if key not in _OF_THE_OLD_SHORE}
    recipe |= settings | {"added_classes": [*card.provenance.added_classes, label]}
    grown.card = grown.card.model_copy(update=vars(data.description) | {"recipe": recipe})
    grown.seen = _seen(model, new)

    before = score_set(model, model.weights_hash(), card.data, listener)
    before = before if images_of(model, card.data) else before.take(slice(0))
    after = score_features(grown, torch.cat([before.penultimate, test.penultimate.cpu()]), data.test.labels)
    right = int((~grown.is_outlier(scores) & (scores.argmax(dim=1) == len(card.classes))).sum())
    results = held_out_results(grown, "test", after) | outlier_results(grown)
    results |= {"added_images": len(scores), "added_held": right / len(scores), "old_images": len(before)}
    if len(before):
        old = after.take(slice(len(before)))
        taken = int((~old.outlier & (old.predicted == len(card.classes))).sum())
        shares = {"old_held_before": _held(before), "old_held": _held(old), "old_taken": taken}
        results |= {key: count / len(before) for key, count in shares.items()}
    grown.card = grown.card.model_copy(update={"results": results})
    save_model(grown, path, force, data, listener, origins.recorded(card, model.weights_hash()))
    if path:
        keep_test_features(grown, after.penultimate)
    return grown


def addition_summary(model: Classifier) -> list[str]:
    """Of a model that has just gained a class: how well it reads that, and what the old classes have paid."""
    results, label = model.card.results, model.classes[-1]

    def share(key: str, of: str) -> str:
        return percent(round(results[key] * results[of]), int(results[of]))

    gain = (
        f"{label} is class {len(model.classes):,}, fitted to {results['added_images']:,.0f} images. "
        f"In cross-validation, {share('added_held', 'added_images')} of them are read as {label}."
    )
    lapsed = filter(None, [promise(model.card, "")])
    if not results["old_images"]:
        unknown = "The old classes' test images are not on this computer, so what it costs them is not known."
        return [gain, unknown, *lapsed]
    right = "keep their answer" if model.card.model_labelled else "right"
    return [
        gain,
        f"Of the old classes' {results['old_images']:,.0f} test images, {share('old_held', 'old_images')} are accepted "
        f"and {right}, against {share('old_held_before', 'old_images')} before; "
        f"{share('old_taken', 'old_images')} now pass for {label}.",
        *lapsed,
    ]
