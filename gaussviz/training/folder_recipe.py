"""A recipe and its data for a user's folder: the defaults in recipes/folder.toml, fitted to the images."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from gaussviz.data.folder_scan import FolderScan, scan_folder
from gaussviz.data.folders import folder_data
from gaussviz.data.pixel_cache import typical_shape
from gaussviz.data.sets import DATA_SETS
from gaussviz.data.split import Shape, TrainingData
from gaussviz.errors import InputError, check_choice
from gaussviz.listener import Listener
from gaussviz.models import external, pretrained
from gaussviz.training.methods import METHODS, folder_methods, method_named
from gaussviz.training.recipes import Recipe, checked, tables

OWN_BACKBONES = ("compact", "lenet")
SMALLEST_SIDE, USUAL_SIDE, LARGEST_SIDE = 16, 64, 1024
_STEPS, _PRETRAINED_STEPS = 1200, 300  # that the default number of epochs aims for


@dataclass(frozen=True)
class TrainOptions:
    """What a user may choose. None takes the default."""

    method: str = "gauss"
    backbone: str | None = None
    pretrained: bool = True
    size: int | None = None
    dim: int | None = None
    epochs: int | None = None


def check_side(size: int | None) -> None:
    if size is not None and not SMALLEST_SIDE <= size <= LARGEST_SIDE:
        raise InputError(f"The size must be from {SMALLEST_SIDE} to {LARGEST_SIDE} pixels, not {size}.")


def _own_network(options: TrainOptions, scan: FolderScan) -> tuple[dict[str, Any], Shape, float]:
    channels, side = typical_shape(scan)
    side = options.size or min(max(side, SMALLEST_SIDE), USUAL_SIDE)
    fields = tables("folder")[options.backbone] if options.backbone else METHODS[options.method].folder_backbone(side)
    return fields, (channels, side, side), 1.0


def _borrowed_network(options: TrainOptions, backbone: str) -> tuple[dict[str, Any], Shape, float]:
    library, name = pretrained.identify(backbone)
    if library == "custom":
        raise InputError("A network of your own is not trained from scratch here: train it yourself, and adopt it.")
    input_spec = pretrained.input_spec(library, name)
    shape = (3, options.size, options.size) if options.size else input_spec.shape
    with torch.random.fork_rng(devices=[]):
        network = external.untrained(library, name)
    last = external.last_linear(network, torch.zeros(1, *shape))
    linear = network.get_submodule(last)
    assert isinstance(linear, nn.Linear)
    architecture = {"backbone": library, "name": name, "last": last, "widths": [linear.in_features]}
    normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    table = ("pretrained-with-batch-norm" if normalised else "pretrained") if options.pretrained else "borrowed"
    return tables("folder")[table] | {"architecture": architecture}, shape, 1


def batch_size(usual: int, count: int) -> int:
    """Small enough for a small set to give several steps an epoch."""
    return min(usual, max(8, count // 8))


def for_folder(
    folder: str | Path, options: TrainOptions, listener: Listener, **changes: Any
) -> tuple[Recipe, TrainingData]:
    """`changes` are further fields of the recipe."""
    method = check_choice("method", options.method, folder_methods())
    kind = METHODS[method]
    check_side(options.size)
    if kind.own_backbone and options.backbone:
        raise InputError(f"The {method} method needs its own backbone, so leave the backbone out.")
    scan = scan_folder(folder, listener)
    if options.backbone and options.backbone not in OWN_BACKBONES:
        network, shape, crop = _borrowed_network(options, options.backbone)
    else:
        network, shape, crop = _own_network(options, scan)
    data = folder_data(scan, shape, crop, listener)
    classes, batch = len(data.description.classes), batch_size(network.get("batch_size", 128), len(data.training))
    steps, fewest = (_PRETRAINED_STEPS, 4) if network.get("pretrained") else (_STEPS, 10)
    total = min(max(math.ceil(steps * batch / len(data.training)), fewest), 6 * fewest)
    epochs = total // (1 + kind.warm_start) if options.epochs is None else options.epochs
    fitted = {
        "data": data.description.data,
        "method": method,
        "architecture": {"dim": min(max(16, classes), 256) if options.dim is None else options.dim},
        "epochs": epochs,
        "warmup_epochs": epochs * kind.warm_start,
        "batch_size": batch,
        "shift": shape[1] // 16,
        "ring": min(max(2 * classes, 10), 40) if options.dim == 2 and method == "gauss" else None,
    }
    return checked(network, kind.folder_defaults or {}, fitted, changes), data


def on_folder(recipe: Recipe, folder: str | Path, size: int | None, listener: Listener) -> tuple[Recipe, TrainingData]:
    """A named recipe on other images, at the size that its network was made for."""
    check_side(size)
    scan = scan_folder(folder, listener)
    named = DATA_SETS.get(recipe.data)
    usual = pretrained.InputSpec(named.shape, crop=1) if named else pretrained.InputSpec()
    channels, side = usual.shape[:2]
    if method_named(recipe.method).own_backbone and size:
        raise InputError("This recipe's network is made for one size of image, so leave the size out.")
    data = folder_data(scan, (channels, size or side, size or side), usual.crop, listener)
    return recipe.model_copy(update={"data": data.description.data}), data
