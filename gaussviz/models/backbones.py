"""Backbones φ. Each is a plain sequence of layers, so that its Lipschitz bound can be read off layer by layer."""

from collections import OrderedDict
from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from gaussviz.data.prepare.pixels import Shape
from gaussviz.models.card import Architecture, Card, Traits
from gaussviz.models.foreign import library_of
from gaussviz.models.foreign.trunk import foreign_backbone
from gaussviz.models.layers import AddMirror, Fold, MeanOfMirrors, Normalise


def lenet(shape: Shape, architecture: Architecture) -> nn.Sequential:
    """The paper's LeNet. At d = 2 it has no last ReLU, which would confine the map to one quadrant."""
    (channels, *sides), padding = shape, 0 if architecture.unpadded else 2
    rows, columns = ((side + 2 * padding) // 4 - 3 for side in sides)
    layers = OrderedDict[str, nn.Module](
        conv1=nn.Conv2d(channels, 6, 5, padding=padding),
        pool1=nn.MaxPool2d(2),
        relu1=nn.ReLU(),
        conv2=nn.Conv2d(6, 16, 5),
        pool2=nn.MaxPool2d(2),
        relu2=nn.ReLU(),
        flatten=nn.Flatten(),
        dense1=nn.Linear(16 * rows * columns, 120),
        relu3=nn.ReLU(),
        dense2=nn.Linear(120, architecture.dim),
    )
    if architecture.dim > 2:
        layers["relu4"] = nn.ReLU()
    return nn.Sequential(layers)


def _stack(shape: Shape, architecture: Architecture, after: Callable[..., dict[str, nn.Module]]) -> nn.Sequential:
    """Convolutions, then dense layers. `after(type of batch normalisation, width)` gives what follows each of them."""
    channels, *sides = shape
    layers = OrderedDict[str, nn.Module]()

    def add(name: str, layer: nn.Module, following: dict[str, nn.Module]) -> None:
        layers.update({name: layer} | {f"{name}_{kind}": part for kind, part in following.items()})

    for number, conv in enumerate(architecture.convolutions, 1):
        layer = nn.Conv2d(channels, conv.channels, conv.kernel, conv.stride, conv.padding)
        add(f"conv{number}", layer, after(nn.BatchNorm2d, conv.channels))
        channels = conv.channels
        sides = [(side + 2 * conv.padding - conv.kernel) // conv.stride + 1 for side in sides]
    layers["flatten"] = nn.Flatten()
    inputs = channels * sides[0] * sides[1]
    for number, width in enumerate(architecture.widths, 1):
        add(f"dense{number}", nn.Linear(inputs, width), after(nn.BatchNorm1d, width))
        inputs = width
    layers[f"dense{len(architecture.widths) + 1}"] = nn.Linear(inputs, architecture.dim)
    return nn.Sequential(layers)


def lipschitz(shape: Shape, architecture: Architecture) -> nn.Sequential:
    """Convolutions and dense layers between folds: 1-Lipschitz once training has made each layer orthogonal."""
    return _stack(shape, architecture, lambda *_: {"fold": Fold()})


def plain(shape: Shape, architecture: Architecture) -> nn.Sequential:
    """Convolutions and dense layers, each with batch normalisation and a ReLU: what interval training works best on."""
    layers = _stack(shape, architecture, lambda norm, width: {"norm": norm(width), "relu": nn.ReLU()})
    return nn.Sequential(OrderedDict(**_clip(shape[0]), **layers._modules)) if architecture.clipped else layers


def _clip(channels: int) -> dict[str, nn.Module]:
    """Nearly clamp(0, 1), from layers that every certificate can read. It leaks, so that an attack has a gradient."""
    layers = dict[str, nn.Module]()
    for end in ("low", "high"):
        layers[f"{end}_relu"], layers[f"{end}_invert"] = nn.LeakyReLU(0.02), (invert := Normalise(channels, 1.0))
        invert.std.neg_()
    return layers


def _block(inputs: int, width: int) -> nn.Sequential:
    return nn.Sequential(
        OrderedDict(
            conv1=nn.Conv2d(inputs, width, 3, padding=1, bias=False),
            pool=nn.MaxPool2d(2),
            norm1=nn.BatchNorm2d(width),
            gelu1=nn.GELU(),
            conv2=nn.Conv2d(width, width, 3, padding=1, bias=False),
            norm2=nn.BatchNorm2d(width),
            gelu2=nn.GELU(),
        )
    )


def compact(shape: Shape, architecture: Architecture) -> nn.Sequential:
    """A whitening layer and conv–pool–conv blocks: a small net that learns photos in about ten epochs.

    The design is that of Keller Jordan's "94% on CIFAR-10 in 3.29 seconds on a single GPU" (2024).
    """
    inputs = 8 * shape[0]
    layers = OrderedDict[str, nn.Module](whiten=nn.Conv2d(shape[0], inputs, 2, bias=False), gelu=nn.GELU())
    for number, width in enumerate(architecture.widths, 1):
        layers[f"block{number}"], inputs = _block(inputs, width), width
    rows, columns = ((side - 1) >> len(architecture.widths) for side in shape[1:])
    layers.update(pool=nn.MaxPool2d((rows, columns)), flatten=nn.Flatten())
    if architecture.mirrored:
        layers = OrderedDict(mirror=AddMirror(), **layers, mean=MeanOfMirrors())
    return nn.Sequential(OrderedDict(**layers, project=nn.Linear(inputs, architecture.dim)))


class Backbone(NamedTuple):
    build: Callable[[Shape, Architecture], nn.Sequential]
    traits: Traits


BACKBONES = {
    "lenet": Backbone(lenet, Traits(cheap=True, standardised=False, fusable=True)),
    "lipschitz": Backbone(lipschitz, Traits(cheap=True, standardised=False, keeps_lengths=True)),
    "plain": Backbone(plain, Traits(cheap=True)),
    "compact": Backbone(compact, Traits(whitening="whiten", cpu_bfloat16=True)),
}


def traits_of(architecture: Architecture) -> Traits:
    traits = (BACKBONES.get(architecture.backbone) or library_of(architecture)).traits
    return Traits(own_code=traits.own_code, smoothed=True) if architecture.hardening else traits


def is_smoothed(card: Card) -> bool:
    """The trait, for a card whose network may come from a library that is not known here."""
    return card.architecture.hardening is not None


def without_end(backbone: nn.Sequential) -> nn.Sequential:
    """Up to its widest late features: without the layer that we put last, to place them among the islands."""
    return backbone[:-1] if list(backbone._modules)[-1] in ("project", "lift", "islands") else backbone


def build_backbone(shape: Shape, architecture: Architecture, network: nn.Module | None) -> nn.Sequential:
    """`network` stands in for a foreign one that would otherwise be built by its name."""
    if architecture.backbone in BACKBONES:
        return BACKBONES[architecture.backbone].build(shape, architecture)
    network = library_of(architecture).build(architecture) if network is None else network
    reference = build_backbone(shape, architecture.reference, None)[0] if architecture.reference else None
    return foreign_backbone(architecture, network, reference)
