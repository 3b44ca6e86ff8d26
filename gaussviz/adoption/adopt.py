"""Adopting a trained classifier: it keeps its predictions and gains islands."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from gaussviz.adoption import inputs
from gaussviz.adoption.islands import fit_islands
from gaussviz.data import folders
from gaussviz.data.folder_scan import scan_folder
from gaussviz.data.image_sets import save_samples
from gaussviz.data.pixel_cache import PixelCache, build_pixel_cache
from gaussviz.data.split import Split, TrainingData
from gaussviz.device import choose_device
from gaussviz.errors import InputError
from gaussviz.listener import QUIET, Listener
from gaussviz.models import checkpoint, external, pretrained
from gaussviz.models.card import Architecture, Card
from gaussviz.models.catalogue import destination
from gaussviz.models.classifier import Classifier
from gaussviz.models.heads import GaussHead
from gaussviz.training import folder_recipe
from gaussviz.training.loop import train
from gaussviz.training.recipes import checked, tables
from gaussviz.training.run import measure

_VALIDATION_SHARE = 1 / 4  # it sets the shore, and little else is fitted
_FITTED_IMAGES = 20_000


def adopt(
    model: str | nn.Module,
    folder: str | Path,
    *,
    name: str | Path | None = None,
    weights: str | Path | None = None,
    classes: Sequence[str] | None = None,
    size: int | None = None,
    mean: Sequence[float] | None = None,
    std: Sequence[float] | None = None,
    builder: str | None = None,
    epochs: int = 0,
    force: bool = False,
    device: str | torch.device | None = None,
    listener: Listener = QUIET,
) -> Classifier:
    """A Gauss network with the predictions of `model`, and islands fitted to the images in `folder`.

    model: a timm or torchvision name, `module:function`, or an nn.Module that ends in a linear layer. It is copied.
    name: save the result under this name in the models folder, or at this path if it ends in .safetensors.
    weights: a state dict in a safetensors file.
    classes: the outputs' names, in order. By default the folder's, sorted.
    size, mean, std: the side of the network's input, and what is subtracted from its pixels and divides them.
    builder: the `module:function` that makes such a module again. By default its class.
    epochs: fine-tune with the Gauss loss for so long. That does change predictions.
    """
    path, chosen = None if name is None else destination(name, force), choose_device(device)
    if epochs < 0:
        raise InputError(f"The number of epochs cannot be {epochs}.")
    scan = scan_folder(folder, listener)
    listener.stage("Opening the network", 0)
    with torch.random.fork_rng(devices=[]):
        library, source, network = inputs.network_of(model, builder, weights)
        input_spec = inputs.input_spec_of(library, source, network, scan, size, mean, std)
        last = external.last_linear(network, torch.rand(2, *input_spec.shape))
        if weights:
            pretrained.load_weights(network, last, Path(weights).expanduser())
        linear = network.get_submodule(last)
        assert isinstance(linear, nn.Linear)
        names, outputs = inputs.classes_of(
            scan, linear.out_features, classes, usual=library != "custom" and not weights
        )
        described = folders.description(scan, names, input_spec.shape, input_spec.crop)
        fields = {"backbone": library, "name": source, "last": last, "widths": [linear.in_features], "lifted": True}
        architecture = Architecture.model_validate(fields | {"head": "gauss", "dim": linear.in_features + 1})
        adopted = Classifier(Card(**vars(described), method="adopted", architecture=architecture), network)
    adopted.normalise.set(input_spec.mean, input_spec.std)
    adopted, linear = adopted.to(chosen).eval().requires_grad_(False), linear.to(chosen).requires_grad_(False)

    found = _labelled(
        build_pixel_cache(scan, input_spec.shape, input_spec.crop, listener), outputs, adopted, linear, listener
    )
    data = folders.divided(found, described, by_class=False, validation_share=_VALIDATION_SHARE)
    if outputs is None:
        data = replace(data, description=replace(data.description, title=f"{described.title} (model-labelled)"))
    record = {"adopted": source, "model_labelled": outputs is None}
    adopted.card = adopted.card.model_copy(update=vars(data.description) | {"recipe": record})
    _give_islands(adopted, linear, data, listener)
    if epochs:
        adopted = _fine_tuned(adopted, data, epochs, listener)
    listener.stage("Measuring", 0)
    measure(adopted, data)
    if outputs is not None and adopted.card.results["test_accuracy"] < 0.5:
        listener.note("Under half of the test images come out right: check the order of classes, size, mean and std.")
    if path:
        save_samples(data)
        checkpoint.save(adopted, destination(path, force))
    return adopted


def _features(model: Classifier, images: Split, title: str, listener: Listener) -> Tensor:
    """The network's own features, without the lift."""
    parts = []
    for number, batch in enumerate(images.batches(model.batch, model.device)):
        listener.stage(title, number * model.batch / len(images))
        parts.append(model.embed_all(batch.images)[:, :-1])
    if not (features := torch.cat(parts)).isfinite().all():
        raise InputError("The network's outputs are not finite numbers on these images.")
    return features


def _labelled(
    found: PixelCache, outputs: Tensor | None, model: Classifier, linear: nn.Linear, listener: Listener
) -> PixelCache:
    if outputs is not None:
        return replace(found, images=replace(found.images, labels=outputs[found.images.labels]))
    listener.note(
        "The images are not in folders that match the network's classes, so they are model-labelled: "
        "accuracy then means agreement with the network."
    )
    labels = linear(_features(model, found.images, "Labelling the images", listener)).argmax(dim=1).cpu()
    return replace(found, images=replace(found.images, labels=labels))


def _give_islands(model: Classifier, linear: nn.Linear, data: TrainingData, listener: Listener) -> None:
    """Features are scaled so that γ = 1 puts the shore in its place, which is where the Gauss loss expects it."""
    head = model.head
    assert isinstance(head, GaussHead)
    training = _features(model, data.training.part(slice(_FITTED_IMAGES)), "Finding the centroids", listener)
    validation = _features(model, data.validation.part(slice(_FITTED_IMAGES)), "Finding the shore", listener)
    islands = fit_islands(linear, training, validation)
    scale = math.sqrt(-head.log_tau) / islands.shore
    model.backbone.get_buffer("lift.scale").fill_(scale)
    head.centroids.copy_(scale * islands.centroids)


def _fine_tuned(model: Classifier, data: TrainingData, epochs: int, listener: Listener) -> Classifier:
    defaults, card = tables("folder")["adopted"], model.card
    fitted = {"epochs": epochs, "batch_size": folder_recipe.batch_size(defaults["batch_size"], len(data.training))}
    recipe = checked(defaults, {"data": card.data, "architecture": card.architecture.model_dump()}, fitted)
    model.card = recipe.card(data.description)
    model.card = model.card.model_copy(update={"recipe": card.recipe | model.card.recipe})
    return train(recipe, data, model.device, listener, model=model.requires_grad_())
