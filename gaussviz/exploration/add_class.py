"""Giving a model new classes, or more images of its own, with only the features that its checkpoint keeps."""

import hashlib
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor, nn

from gaussviz.adoption.frozen import is_frozen
from gaussviz.adoption.islands import ENOUGH, Features, extract, refit_islands
from gaussviz.adoption.linear import fit_linear, with_new_output
from gaussviz.data.groups import grouped
from gaussviz.data.images import Description, ImageSet, Split, first_of_each, image_hashes, joined, rank_in_class
from gaussviz.data.sources import DataSource, splitting
from gaussviz.data.sources.files import existing_source
from gaussviz.device import full_precision
from gaussviz.errors import InputError
from gaussviz.exploration.added_labels import labelled_for
from gaussviz.formats import counted, left_out_as, listed, percent
from gaussviz.inference.card_results import held_out_results, outlier_results
from gaussviz.inference.features import ScoredFeatures, images_of, keep_test_features, score_features, score_set
from gaussviz.inference.promises import inherited_settings, promise
from gaussviz.inference.rough import settled
from gaussviz.inference.user_images import left_out_sentences, own_test_hashes, seen_by, unseen
from gaussviz.listener import QUIET, Listener
from gaussviz.models.classifier import Classifier
from gaussviz.models.reference import Reference
from gaussviz.models.seen import Seen, Traces
from gaussviz.store import origins, samples
from gaussviz.store.user_models import place_for, save_model

FEWEST = 6  # independent images of a new class
_MOST = 1000  # images of each class
_HELD_OUT = 10  # one group in so many joins the model's test images, and one its validation images
_NAMED = 6  # classes that a summary lists
_KEPT = 250  # training images of an added class, for models that are made from this one
_OF_THE_OLD_SHORE = ("calibrated", "earlier_shores", "lapsed_error", "lapsed_miss", "fault_kinds")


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


@torch.inference_mode(False)
def add_class(
    model: Classifier,
    data: DataSource | Tensor,
    label: str | None = None,
    *,
    name: str | Path | None = None,
    force: bool = False,
    listener: Listener = QUIET,
) -> Classifier:
    """A copy of an adopted or frozen-backbone model that has learnt these images. New classes come last.

    data: a folder of class folders or a table with labels, whose classes may be new or known; or images of one class,
        as a folder, a table of files, a Dataset or a tensor.
    label: the name of that one class. By default it is the folder's.
    name: save it under this name in the models folder, or at this path if it ends in .safetensors.
    """
    if problem := refusal(model):
        raise InputError(problem)
    path = place_for(name, force)
    given, label = labelled_for(model, data, label, listener)
    origin = origins.Origin(existing_source(data).resolve(), True, label) if isinstance(data, str | Path) else None
    return add_images(model, given, path, force, listener, origin)


class _NewImages(NamedTuple):
    training: ImageSet
    validation: ImageSet
    test: ImageSet


def _usable(model: Classifier, given: ImageSet, listener: Listener) -> ImageSet:
    """Without copies, and without what would flatter the model's test. A new class may well look like an old one."""
    images = unseen(model, given, near=False)
    for sentence in left_out_sentences(model, images) if images.left_out.seen or images.left_out.unsure else ():
        listener.note(sentence)
    images = replace(images, images=grouped(images.images))
    hashes, labels = image_hashes(images.images), images.images.labels
    tested, known = torch.isin(hashes, own_test_hashes(model)), labels < len(model.classes)
    if known.any() and (test := images_of(model, model.card.data)):
        tested[known] |= Traces.of(test.images).are_like(images.images.part(known))
    if tested.any():
        listener.note(left_out_as(int(tested.sum()), "is a copy of one of the model's test images"))
    images = images.part(~tested & first_of_each(hashes))
    return images.part(rank_in_class(images.images.labels) < _MOST)


def _divided(model: Classifier, given: ImageSet, listener: Listener) -> _NewImages:
    """A group stays on one side, and one of its images stands for it if that is held out."""
    images = _usable(model, given, listener)
    labels, groups, classes = images.images.labels, images.images.groups, len(model.classes)
    first = first_of_each(groups)
    counts = labels[first].bincount(minlength=len(given.classes))
    for label, count in enumerate(counts.tolist()[classes:], classes):
        if count < FEWEST:
            cause = f"A new class needs at least {FEWEST} different images, and {given.classes[label]} has {count}"
            raise InputError(f"{cause}, near copies counted once.")
    if not len(labels):
        raise InputError("The model has all of these images already.")
    familiar = seen_by(model).all.are_like(images.images) if (labels < classes).any() else torch.zeros_like(first)
    rows = (first & (counts[labels] >= FEWEST) & ~(familiar & (labels < classes))).nonzero()[:, 0]
    turns = torch.full_like(labels, _HELD_OUT).index_put((rows,), rank_in_class(labels[rows]) % _HELD_OUT)
    training = ~torch.isin(groups, groups[turns < 2])
    return _NewImages(images.part(training), images.part(turns == 1), images.part(turns == 0))


def _training_data(model: Classifier, new: _NewImages, validation: Split | None) -> samples.AddedData:
    """The model's own held-out images with the new ones, under a key of their own."""
    card, test, classes = model.card, images_of(model, model.card.data), new.training.classes
    sets = [new.training, *([test] if test else []), new.test]
    splits = [*(each.images for each in sets), *([validation] if validation else []), new.validation.images]
    whole, ends = joined(*splits), (len(new.training.images), sum(len(each.images) for each in sets))
    files = [each.file(row) for each in sets for row in range(len(each.images))]
    files += [f"validation image {row}" for row in range(len(whole) - len(files))]
    content = (card.data, classes, new.training.digest, new.test.digest, whole.labels.tolist())
    title = f"{card.title or card.data} and {listed(classes[len(card.classes) :], 2) or 'more'}"
    key = f"{splitting.slug(title)}-{hashlib.sha256(ascii(content).encode()).hexdigest()[:8]}"
    kept = new.training.images.part(rank_in_class(new.training.images.labels) < _KEPT)
    return samples.AddedData(
        Description(key, classes, card.shape, card.preparation, card.crop, title, card.sample_range),
        training=whole.part(slice(ends[0])),
        test=whole.part(slice(*ends)),
        validation=whole.part(slice(ends[1], None)),
        files=tuple(files),
        earlier_thumbnails=samples.training_thumbnails(card.data),
        added=joined(*filter(None, [samples.added_images(card.data)]), kept),
    )


def _with_islands(
    model: Classifier, new: Features, validation: Split, rejected: float, listener: Listener
) -> tuple[Classifier, Tensor, Tensor]:
    """Also the labels (N,) of one new image of each group, and their log-confidences, each from a fit without it."""
    assert model.reference
    assert model.islands is not None
    old, linear, classes = model.reference, model.islands.linear, len(model.classes)
    # The new images come first, so that they are among those that a checkpoint keeps.
    both = zip(new._replace(groups=-1 - new.groups), old, strict=True)
    training = Features(*(torch.cat([ours, theirs.to(ours)]) for ours, theirs in both))
    count = max(classes, int(new.labels.max()) + 1)
    # A last layer that was fitted to more images than the checkpoint keeps, or by someone else, is left as it is.
    afresh = is_frozen(model) and len(old.labels) < Reference.capacity(model.penultimate_dim)

    def linear_for(rows: Tensor) -> nn.Linear:
        features, labels, _ = training.take(rows)
        if afresh:
            return fit_linear(features, labels, count)
        grown = linear
        for label in range(classes, count):
            grown = with_new_output(grown, features[labels <= label], labels[labels <= label])
        return grown

    held_out = new.penultimate[:0]
    if not afresh:
        held_out = extract(model, validation.at_most(ENOUGH), "Embedding the validation images", listener).penultimate
    # As at first, training images help to set the shore unless the validation images did it alone.
    is_new = training.groups < 0
    cross_fitted = is_new | (len(model.islands.held_out) > int((validation.labels < classes).sum()) or afresh)
    listener.stage("Fitting the outlier detector", 0)
    with full_precision():
        grown, rows, scores = refit_islands(model, linear_for, training, held_out, cross_fitted, rejected)
    return grown, training.labels[rows[is_new[rows]]], scores[is_new[rows]]


def _held(scored: ScoredFeatures) -> int:
    return int((~scored.outlier & (scored.predicted == scored.labels)).sum())


def _seen(model: Classifier, new: _NewImages) -> Seen:
    """An old checkpoint does not know what it was fitted to, and must not seem to. The new images set its shore too."""
    seen = seen_by(model).with_shore(new.validation.images)
    if len(seen.fitted.hashes):
        return seen._replace(fitted=seen.fitted.joined(Traces.of(new.training.images)))
    return seen.with_shore(new.training.images)


def _gains(model: Classifier, labels: Tensor, scores: Tensor) -> dict[str, float]:
    """Over all the new images, and for each class by its index."""
    right = (~model.is_outlier(scores) & (scores.argmax(dim=1) == labels)).cpu().double()
    parts = {"": right} | {f"/{label}": right[labels.cpu() == label] for label in labels.unique().tolist()}
    counts = {f"added_images{key}": float(len(part)) for key, part in parts.items()}
    return counts | {f"added_held{key}": float(part.mean()) for key, part in parts.items()}


@torch.no_grad()
def add_images(
    model: Classifier,
    given: ImageSet,
    path: Path | None,
    force: bool,
    listener: Listener = QUIET,
    origin: origins.Origin | None = None,
) -> Classifier:
    """`given` must be shuffled, and its classes start with the model's. `addition_summary` says what came of it."""
    card, classes = model.card, len(model.classes)
    if (normal := card.architecture.normal_class) is not None and (given.images.labels == normal).any():
        raise InputError(
            f"Every image is compared with the patches of {model.classes[normal]}, so more of that class need a new "
            "model: put them beside the others, and run `gaussviz train --data` again."
        )
    new, settings = _divided(model, given, listener), inherited_settings(card)
    data = _training_data(model, new, samples.validation_set(card.data, card.shape))
    training, test = (
        extract(model, each.images, "Embedding the new images", listener) for each in (new.training, new.test)
    )
    grown, labels, scores = _with_islands(model, training, data.validation, settings["rejected"], listener)
    recipe = {key: value for key, value in grown.card.recipe.items() if key not in _OF_THE_OLD_SHORE}
    recipe |= settings | {"added_classes": [*card.provenance.added_classes, *given.classes[classes:]]}
    grown.card = grown.card.model_copy(update=vars(data.description) | {"recipe": recipe})
    grown.seen = _seen(model, new)

    before = score_set(model, model.weights_hash(), card.data, listener)
    before = before if images_of(model, card.data) else before.take(slice(0))
    features = settled(grown, torch.cat([before.penultimate, test.penultimate.cpu()]), data.test)
    after = score_features(grown, features, data.test.labels)
    results = (held_out_results(grown, "test", after) if len(after) else {}) | outlier_results(grown)
    results |= _gains(grown, labels, scores) | {"old_classes": classes, "old_images": len(before)}
    if len(before):
        old = after.take(slice(len(before)))
        taken = int((~old.outlier & (old.predicted >= classes)).sum())
        shares = {"old_held_before": _held(before), "old_held": _held(old), "old_taken": taken}
        results |= {key: count / len(before) for key, count in shares.items()}
    grown.card = grown.card.model_copy(update={"results": results})
    save_model(
        grown, path, force, data, listener, [*origins.recorded(card, model.weights_hash()), *filter(None, [origin])]
    )
    if path:
        keep_test_features(grown, after.penultimate)
    return grown


def addition_summary(model: Classifier) -> list[str]:
    """Of a model that has just gained images: how well it reads them, and what its old test images have paid."""
    results = model.card.results
    old = int(results.get("old_classes", len(model.classes) - 1))

    def share(key: str, of: str) -> str:
        return percent(round(results[key] * results[of]), int(results[of]))

    def gain(index: int, label: str) -> str:
        count = f"{results[f'added_images/{index}']:,.0f} independent images"
        fitted = f"has gained {count}" if index < old else f"is class {index + 1:,}, fitted to {count}"
        read = share(f"added_held/{index}", f"added_images/{index}")
        return f"{label} {fitted}. In cross-validation, {read} of them are read as {label}."

    gains = [gain(index, label) for index, label in enumerate(model.classes) if f"added_images/{index}" in results]
    lapsed = filter(None, [promise(model.card, "")])
    if not results["old_images"]:
        unknown = "The old classes' test images are not on this computer, so what it costs them is not known."
        return [*gains, unknown, *lapsed]
    right = "keep their answer" if model.card.model_labelled else "right"
    new = listed(model.classes[old:], _NAMED)
    taken = f"; {share('old_taken', 'old_images')} now pass for {new}" if new else ""
    return [
        *gains,
        f"Of the old classes' {counted(results['old_images'], 'test image')}, "
        f"{share('old_held', 'old_images')} are accepted "
        f"and {right}, against {share('old_held_before', 'old_images')} before{taken}.",
        *lapsed,
    ]
