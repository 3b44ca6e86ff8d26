"""A recipe and its data for a user's folder: the defaults in recipes/folder.toml, fitted to the images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn

from gaussviz.adoption.inputs import Size, sides_of
from gaussviz.adoption.preprocessing import RESIZES, own_resize
from gaussviz.data.images import TrainingData
from gaussviz.data.prepare.library_transform import Crop
from gaussviz.data.prepare.pixels import Shape
from gaussviz.data.sets import DATA_SETS
from gaussviz.data.sources import Source
from gaussviz.data.sources.pixel_cache import typical_shape
from gaussviz.data.sources.splitting import folder_data, has_one_class
from gaussviz.errors import InputError, Setting, check_choice
from gaussviz.listener import Listener
from gaussviz.models.foreign import identify
from gaussviz.models.foreign.last_layer import find_last_layer, run_on
from gaussviz.models.foreign.library import SMALLEST_SIDE, InputSpec
from gaussviz.models.pretrained import PRETRAINED, USUAL, Pretrained
from gaussviz.training.framing import Sides, note_shrinking, usual_resize
from gaussviz.training.methods import METHODS, folder_methods, method_named
from gaussviz.training.recipes import Recipe, checked, tables

OWN_BACKBONES = ("compact", "lenet")
USUAL_SIDE = 64
_PHOTO_SIDES = {3: 32, 1: 96}  # from which images count as photos, by their channels
_LARGEST_NAMED_SIDE = 512  # a transformer whose own is larger is built for 224
_STEPS, _PRETRAINED_STEPS = 1200, 300  # that the default number of epochs aims for


@dataclass(frozen=True)
class TrainOptions:
    """What a user may choose. None takes the default."""

    method: str = "gauss"
    backbone: str | None = None
    pretrained: bool = True
    size: Size | None = None  # a side, or a height and a width
    dim: int | None = None
    epochs: int | None = None
    resize: str | None = None

    @property
    def sides(self) -> Sides | None:
        return sides_of(self.size)

    def __post_init__(self) -> None:
        sides_of(self.size)
        if self.resize is not None:
            check_choice("resize", self.resize, RESIZES)
        if (typed := (self.backbone or "").strip().lower()) in (*OWN_BACKBONES, *PRETRAINED):
            object.__setattr__(self, "backbone", typed)


def frozen_backbone(source: Source, options: TrainOptions, tuned: Sequence[str]) -> Pretrained | None:
    """The pretrained backbone if one is to be used, as it is by default for photos and for one class.

    `tuned` names the given settings that only a training run has. No setting changes the kind of model unasked.
    """
    usual = options.method == "gauss" and options.pretrained
    if options.backbone in PRETRAINED and not usual:
        raise InputError("A frozen backbone makes a Gauss network from its published weights: choose another network.")
    if options.backbone not in (None, *PRETRAINED) or not usual:
        return None
    channels, side = typical_shape(source)
    if options.backbone is None and side < _PHOTO_SIDES[channels] and not has_one_class(source):
        return None
    backbone = PRETRAINED[options.backbone or USUAL]
    if trains := [name for name in ("dim", "epochs") if getattr(options, name) is not None] + [*tuned]:
        raise InputError(
            f"Photos get a frozen {backbone.title}, which is not trained and has no use for ",
            Setting(trains[0]),
            ": leave that out, fine-tune a timm network such as ",
            Setting("backbone", "resnet18.a1_in1k"),
            ", or train from scratch with ",
            Setting("backbone", "compact"),
            ".",
        )
    return backbone


def _own_network(options: TrainOptions, source: Source) -> tuple[dict[str, Any], Shape]:
    channels, side = typical_shape(source)
    sides = options.sides or (min(max(side, SMALLEST_SIDE), USUAL_SIDE),) * 2
    side = min(sides)
    fields = tables("folder")[options.backbone] if options.backbone else METHODS[options.method].folder_backbone(side)
    return fields, (channels, *sides)


def _borrowed_network(options: TrainOptions, backbone: str) -> tuple[dict[str, Any], Shape]:
    library, name = identify(backbone)
    if not library.by_name:
        raise InputError(
            "Only timm's and torchvision's networks are trained here: train this one yourself, and adopt it."
        )
    own = (library.input_spec(name) or InputSpec()).shape[1]
    too_large = own > _LARGEST_NAMED_SIDE and library.architecture(name, 224).image_size
    sides = options.sides or (224 if too_large else own,) * 2
    named, shape = library.sized(name, sides), (3, *sides)
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        network, probe = library.build(named).eval(), torch.rand(2, *shape)
        end = (
            {"widths": [run_on(network, probe).shape[1]]}
            if named.headless
            else find_last_layer(network, probe).fields()
        )
    architecture = named.model_dump(exclude_defaults=True, exclude={"head", "dim"}) | end
    normalised = any(isinstance(layer, nn.BatchNorm2d) for layer in network.modules())
    table = ("pretrained-with-batch-norm" if normalised else "pretrained") if options.pretrained else "borrowed"
    return tables("folder")[table] | {"architecture": architecture}, shape


def _framed(source: Source, shape: Shape, resize: str | None, listener: Listener, crop: Crop = 1.0) -> TrainingData:
    """`crop` says how, if they are cropped."""
    if has_one_class(source):
        raise InputError(
            "Training a network needs two classes or more, each in a folder. One class alone takes a frozen backbone: "
            "leave out the recipe, ",
            Setting("method"),
            " and ",
            Setting("backbone"),
            ".",
        )
    chosen = resize or usual_resize(source, shape[1:])
    if chosen != "crop" and not resize:
        listener.note("The images are squashed whole, as a crop to their centre would cut off much of each.")
    note_shrinking(source, shape[1:], listener)
    return folder_data(source, shape, crop if chosen == "crop" else own_resize(chosen), listener)


def batch_size(usual: int, count: int) -> int:
    """Small enough for a small set to give several steps an epoch."""
    return min(usual, max(8, count // 8))


def for_folder(
    source: Source, options: TrainOptions, listener: Listener, **changes: Any
) -> tuple[Recipe, TrainingData]:
    """`changes` are further fields of the recipe."""
    method = check_choice("method", options.method, folder_methods())
    kind = METHODS[method]
    if kind.own_backbone and options.backbone:
        raise InputError(f"The {method} method needs its own backbone, so leave the backbone out.")
    if options.backbone and options.backbone not in OWN_BACKBONES:
        network, shape = _borrowed_network(options, options.backbone)
    else:
        network, shape = _own_network(options, source)
    data = _framed(source, shape, options.resize, listener)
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
        "shift": min(shape[1:]) // 16,
        "ring": min(max(2 * classes, 10), 40) if options.dim == 2 and method == "gauss" else None,
    }
    return checked(network, kind.folder_defaults or {}, fitted, changes), data


def on_folder(recipe: Recipe, source: Source, options: TrainOptions, listener: Listener) -> tuple[Recipe, TrainingData]:
    """A named recipe on other images, at the size that its network was made for."""
    named = DATA_SETS.get(recipe.data)
    usual = InputSpec(named.shape, crop=1) if named else InputSpec()
    channels, side = usual.shape[:2]
    if method_named(recipe.method).own_backbone and options.size:
        raise InputError("This recipe's network is made for one size of image, so leave the size out.")
    data = _framed(source, (channels, *(options.sides or (side, side))), options.resize, listener, usual.crop)
    return recipe.model_copy(update={"data": data.description.data}), data
