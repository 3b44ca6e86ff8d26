"""Adopting a trained classifier: it keeps its predictions and gains islands."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn

from gaussviz.adoption import checks, inputs, preprocessing, reference_network
from gaussviz.adoption.islands import ENOUGH, FITTED_IMAGES, Features, extract, fit_islands
from gaussviz.adoption.linear import tune_linear
from gaussviz.data.images import Description, Split, TrainingData, rank_in_class
from gaussviz.data.sources import DataSource, Groups, open_source, splitting, with_groups
from gaussviz.data.sources.layout import Role
from gaussviz.data.sources.pixel_cache import PixelCache, build_pixel_cache, forget_decoded
from gaussviz.device import choose_device, full_precision
from gaussviz.errors import InputError, check_choice
from gaussviz.inference.card_results import measure
from gaussviz.inference.features import keep_test_features
from gaussviz.listener import QUIET, SILENT, Listener, Progress
from gaussviz.models.card import Architecture, Card
from gaussviz.models.classifier import Classifier
from gaussviz.models.foreign.last_layer import LastLayer, find_last_layer, probes, scores_of, two_sided
from gaussviz.models.foreign.library import InputSpec, Opened
from gaussviz.models.foreign.user_module import own_copy
from gaussviz.models.hashing import tensors_hash
from gaussviz.store.user_models import place_for, save_model

_VALIDATION_SHARE = 1 / 4  # it sets the shore, and little else is fitted
_FEWEST_UNSEEN = 19  # validation images that can set a shore at 5% on their own
_MOST_EPOCHS = 10_000


@torch.inference_mode(False)
def adopt(
    model: str | Path | nn.Module,
    data: DataSource,
    *,
    name: str | Path | None = None,
    weights: str | Path | None = None,
    classes: inputs.Classes | None = None,
    size: inputs.Size | None = None,
    resize: str | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    builder: str | None = None,
    epochs: int = 0,
    groups: Groups = None,
    reference: bool = True,
    force: bool = False,
    device: str | torch.device | None = None,
    listener: Listener = QUIET,
) -> Classifier:
    """A Gauss network with the predictions of `model`, and islands fitted to the images in `data`.

    model: a timm, torchvision or transformers name, a folder that timm or transformers saved, `module:function`, or an
        nn.Module that ends in a linear layer. It is copied.
    data: a folder, a table of files and labels, a Dataset, or (images, labels).
    name: save the result under this name in the models folder, or at this path if it ends in .safetensors.
    weights: a state dict, in a safetensors or PyTorch file.
    classes: the outputs' names in order, or a dict such as `class_to_idx`. By default the folder's, sorted.
    size: the side of the network's input, or its height and width.
    resize: how an image gets that size: "crop" to its centre, "squash" it whole, or "pad" it.
    mean, std: what is subtracted from its pixels and divides them. Where these or `resize` are left out, and no
        publisher has stated them, the usual ones are tried on some labelled images.
    builder: the `module:function` that makes such a module again. By default its class.
    epochs: train the last layer on the labels for so long, and keep that if more validation images come out right.
    groups: a table's column, or an id for each image, that says which are not independent; "none" if all are.
    reference: for a photo network with the user's own weights, let a frozen DINOv2-S say how strange an image is.
    """
    path, chosen = place_for(name, force), choose_device(device)
    if not 0 <= epochs <= _MOST_EPOCHS:
        raise InputError(f"The number of epochs cannot be {epochs}: it runs from 0 to {_MOST_EPOCHS:,}.")
    resize = resize and check_choice("resize", resize, preprocessing.RESIZES)
    sides, source = inputs.sides_of(size), open_source(with_groups(data, groups), listener)
    listener.stage("Opening the network", 0)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        opened = inputs.open_network(model, builder, weights, sides, listener)
        input_spec = inputs.input_spec_of(opened, source, sides, mean, std, resize)
        if opened.bgr:
            inputs.take_rgb(opened.network, input_spec)
        last = _probed(opened.network, input_spec)
        source = inputs.without_placeholders(source, last.linear.out_features, listener)
        names, outputs = inputs.classes_of(opened, source, last.linear.out_features, classes, listener)
        left_out = {"resize": not resize, "levels": mean is None and std is None, "size": sides is None}
        unsaid = inputs.unsaid_of(opened, source, input_spec, **left_out)
        recipe = {"adopted": opened.architecture.name, "model_labelled": outputs is None}
        described = splitting.description(source, names, input_spec.shape, input_spec.crop)
        card = Card(**vars(described), method="adopted", architecture=_softmax(opened, last), recipe=recipe)
        bare = Classifier(card, own_copy(opened.network))
    bare.head.linear = last.linear
    bare.normalise.set(input_spec.mean, input_spec.std)
    bare = bare.to(chosen).eval().requires_grad_(False)
    checks.check_gradient(bare, torch.full((2, *input_spec.shape), 0.5))

    found = build_pixel_cache(source, input_spec.shape, input_spec.crop, listener)
    if outputs is not None and any(unsaid):
        images = _divided(found, described, SILENT).training.at_most(preprocessing.Trial.size(bare.batch))
        answer = partial(_answers, opened.network.to(chosen), last, bare)
        trial = preprocessing.Trial(answer, source, found, replace(images, labels=outputs[images.labels]), input_spec)
        input_spec = preprocessing.best_input(trial, unsaid, listener)
        found = _decoded_for(input_spec, trial, listener)
        described = replace(described, shape=input_spec.shape, crop=input_spec.crop)
        bare.normalise.set(input_spec.mean, input_spec.std)
    preprocessing.say_what_is_used(input_spec, unsaid, source, listener)
    split = _divided(found, described, listener)
    bare.card = card.model_copy(update=vars(described))
    inputs.note_gaps(names, source.classes, outputs, split, listener)
    referenced = reference and not opened.published and reference_network.suits(bare.card.shape)
    fitted = reference_network.with_reference(bare, listener) if referenced else bare
    split, parts = _labelled(fitted, split, outputs, listener)
    fitted.card = fitted.card.model_copy(update=vars(split.description))
    unseen = split.validation_given and len(split.validation) >= _FEWEST_UNSEEN
    with full_precision():
        if referenced:
            reference_network.fill_bank(fitted, split.training, listener)
            listener.note(reference_network.cost_sentence(fitted, bare, split.training))
        adopted = _with_islands(fitted, split, parts, unseen, listener)
        listener.stage("Comparing it with the network", 0)
        checked = checks.check_answers(adopted, opened.network.to(chosen), last, split.test, split.validation)
        own = _own_parts(bare, split, listener) if epochs and referenced else parts
        if epochs and (tuned := _tuned(last.linear, own, epochs, outputs is None, listener)):
            fitted.card = fitted.card.model_copy(update={"recipe": recipe | {"epochs": epochs}})
            (fitted.backbone[0] if referenced else fitted.head).linear = tuned
            for role in Role if referenced else ():
                parts[role].penultimate[:, -tuned.out_features :] = tuned(own[role].penultimate)
            adopted = _with_islands(fitted, split, parts, unseen, listener)
    adopted.card = adopted.card.model_copy(update={"results": {"compared_images": checked}})
    measure(adopted, split, parts[Role.VALIDATION].penultimate, parts[Role.TEST].penultimate, listener)
    save_model(adopted, path, force, split, listener)
    if path:
        keep_test_features(adopted, parts[Role.TEST].penultimate)
    return adopted


def _probed(network: nn.Module, input_spec: InputSpec) -> LastLayer:
    checks.probe(network, normalised := input_spec.normalised(probes(input_spec.shape)))
    return find_last_layer(network, normalised)


@torch.no_grad()
def _answers(network: nn.Module, last: LastLayer, model: Classifier, inputs: Tensor) -> Tensor:
    """(N,): the network's classes for normalised images, in the `model`'s batches."""
    scores = model.in_batches(len(inputs), lambda rows: scores_of(network, inputs[rows].to(model.device)))
    return two_sided(last.reading(torch.cat(scores))).argmax(dim=1).cpu()


def _decoded_for(spec: InputSpec, trial: preprocessing.Trial, listener: Listener) -> PixelCache:
    """Pixels that no model will use are not left in the cache."""
    if (spec.shape, spec.crop) == (trial.usual.shape, trial.usual.crop):
        return trial.found
    forget_decoded(trial.found.cache_key)
    return build_pixel_cache(trial.source, spec.shape, spec.crop, Progress(listener))


def _divided(found: PixelCache, described: Description, listener: Listener) -> TrainingData:
    found = _with_validation(found)
    return splitting.divided(found, described, by_class=False, validation_share=_VALIDATION_SHARE, listener=listener)


def _softmax(opened: Opened, last: LastLayer) -> Architecture:
    return Architecture.model_validate(
        opened.architecture.model_dump() | last.fields() | {"dim": last.linear.in_features}
    )


def _with_validation(found: PixelCache) -> PixelCache:
    """A network has seen its training images, so half of a lone val folder sets the shore, and half is the test."""
    roles = found.roles.clone()
    rows = (roles == Role.VALIDATION).nonzero()[:, 0]
    if Role.TEST not in roles and len(rows) >= 2 * _FEWEST_UNSEEN:
        roles[rows[rank_in_class(found.images.labels[rows]).add(found.images.labels[rows]) % 2 == 0]] = Role.TEST
    return replace(found, roles=roles)


def _labelled(
    model: Classifier, data: TrainingData, outputs: Tensor | None, listener: Listener
) -> tuple[TrainingData, dict[Role, Features]]:
    """With labels that number the network's outputs, and each split's features."""
    if outputs is None:
        listener.note(
            "The images have no labels that match the network's classes, so they are model-labelled, "
            "and there is no accuracy to measure."
        )
    splits: dict[Role, Split] = {}
    parts: dict[Role, Features] = {}
    for role, images in zip(Role, (data.training, data.validation, data.test), strict=True):
        images = images if role == Role.TEST else images.at_most(FITTED_IMAGES)
        features = extract(model, images, f"Embedding the {role.name.lower()} images", listener).penultimate
        labels = model.logits(features).argmax(dim=1).cpu() if outputs is None else outputs[images.labels]
        splits[role] = replace(images, labels=labels)
        parts[role] = Features.of(features, splits[role])
    described, (training, validation, test) = _renamed(data, splits, outputs is None), splits.values()
    return replace(data, description=described, training=training, validation=validation, test=test), parts


def _own_parts(bare: Classifier, data: TrainingData, listener: Listener) -> dict[Role, Features]:
    """The network's own features, which a model with a reference does not keep."""
    splits = zip(Role, (data.training, data.validation, data.test), strict=True)
    return {role: extract(bare, images, "Embedding the images for the last layer", listener) for role, images in splits}


def _renamed(data: TrainingData, splits: dict[Role, Split], model_labelled: bool) -> Description:
    """Sample images are kept with their labels, so labels that a network made are part of their key."""
    described = data.description
    if not model_labelled:
        return described
    digest = tensors_hash({role.name: split.labels for role, split in splits.items()})[:8]
    return replace(described, data=f"{described.data}-{digest}", title=f"{described.title} (model-labelled)")


def _with_islands(
    model: Classifier,
    data: TrainingData,
    parts: dict[Role, Features],
    unseen: bool,
    listener: Listener,
) -> Classifier:
    """`unseen` where the user set the validation images apart, so that the network was not trained on them."""
    training, validation = parts[Role.TRAINING], parts[Role.VALIDATION].penultimate
    linear = model.head.get_submodule("linear")
    assert isinstance(linear, nn.Linear)
    if len(linear(torch.cat([training.penultimate, validation])).argmax(dim=1).unique()) < 2:
        raise InputError("The network gives all these images the same class: check their size and normalisation.")
    cross_fit = len(validation) < ENOUGH and not unseen
    return fit_islands(model, lambda _: linear, training, validation, data.training, listener, cross_fit=cross_fit)


def _tuned(
    linear: nn.Linear, parts: dict[Role, Features], epochs: int, model_labelled: bool, listener: Listener
) -> nn.Linear | None:
    """None unless it beats the network's own last layer by more than chance would, in a sign test."""
    if model_labelled:
        listener.note("Without labels there is nothing to train on, so the network was kept as it is.")
        return None
    listener.stage(f"Training the last layer for {epochs} epochs", 0)
    tuned, (features, labels, _) = tune_linear(linear, *parts[Role.TRAINING][:2], epochs), parts[Role.VALIDATION]
    before, after = (layer(features).argmax(dim=1) == labels for layer in (linear, tuned))
    better = preprocessing.clearly_better(after, before, 1.5)
    listener.note(
        f"Training the last layer took the validation images that are right from {int(before.sum()):,} to "
        f"{int(after.sum()):,} of {len(labels):,}, so "
        + ("it was kept, and some answers change." if better else "the network was kept as it is.")
    )
    return tuned if better else None
