"""A foreign network as a φ: without its last linear layer, and with whatever we put after it.

The layer is tapped where it cannot simply be taken off. That is so when something follows it, such as a
softmax or a dict, or when there are two of them.
"""

from collections import OrderedDict
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor, nn

from gaussviz.models.card import Architecture
from gaussviz.models.island_features import island_layer
from gaussviz.models.layers import Lift
from gaussviz.models.paired import Paired
from gaussviz.models.patches import PatchReader

_seen: ContextVar[list[Tensor]] = ContextVar("inputs of tapped layers")  # threads share a model


class Tap(nn.Module):
    """Notes a layer's input, and then runs the layer."""

    def __init__(self, layer: nn.Module) -> None:
        super().__init__()
        self.layer = layer

    def __getattr__(self, name: str) -> Any:
        """A network may ask its layer for `in_features`, or for its `weight`'s device."""
        if name in ("in_features", "out_features", "in_channels", "out_channels", "weight", "bias"):
            return getattr(self.layer, name)
        return super().__getattr__(name)

    def forward(self, features: Tensor) -> Tensor:
        _seen.get().append(features)
        return self.layer(features)


class Tapped(nn.Module):
    """Images → the inputs of the last `calls` calls of the named layers, side by side: (N, width)."""

    def __init__(self, network: nn.Module, layers: list[str], calls: int, width: int) -> None:
        """`network` is changed in place."""
        super().__init__()
        tapped = [network.get_submodule(name) for name in layers]
        for name, layer in list(network.named_modules(remove_duplicate=False)):  # a layer may have several names
            if layer in tapped:
                network.set_submodule(name, Tap(layer))
        self.network, self.calls, self.width = network, calls, width

    def forward(self, images: Tensor) -> Tensor:
        seen: list[Tensor] = []
        token = _seen.set(seen)
        try:
            self.network(images)
        finally:
            _seen.reset(token)
        if self.calls == 1:
            return seen[-1].reshape(-1, self.width)
        return torch.cat([part.reshape(images.shape[0], -1) for part in seen[-self.calls :]], dim=1)


def resize_outputs(network: nn.Module, name: str, outputs: int) -> None:
    """Give a linear layer, or a 1×1 convolution, another number of outputs. Its weights are still to be loaded."""
    layer = network.get_submodule(name)
    if isinstance(layer, nn.Linear) and layer.out_features != outputs:
        network.set_submodule(name, nn.Linear(layer.in_features, outputs, layer.bias is not None))
    elif isinstance(layer, nn.Conv2d) and layer.out_channels != outputs:
        network.set_submodule(name, nn.Conv2d(layer.in_channels, outputs, 1, bias=layer.bias is not None))


def trunk(architecture: Architecture, network: nn.Module) -> nn.Module:
    """What gives the penultimate features. `network` is changed in place."""
    if architecture.small_stem:
        network.conv1, network.maxpool = nn.Conv2d(3, 64, 3, padding=1, bias=False), nn.Identity()
    if architecture.tapped:
        names = architecture.last.split(",")
        for name in names:
            resize_outputs(network, name, architecture.outputs)
        return Tapped(network, names, architecture.tapped, architecture.widths[-1])
    if architecture.last:
        network.set_submodule(architecture.last, nn.Identity())
    return network


def foreign_backbone(architecture: Architecture, network: nn.Module, reference: nn.Module | None) -> nn.Sequential:
    """`network` is changed in place."""
    layers = OrderedDict[str, nn.Module]()
    if architecture.enlarged:
        layers["enlarge"] = nn.Upsample((architecture.image_size,) * 2, mode="bicubic")
    layers["network"] = trunk(architecture, network)
    if architecture.patches:
        layers["network"] = PatchReader(layers["network"], architecture.patches, architecture.widths[-1])
    if reference is not None:
        layers["network"] = Paired(layers["network"], architecture.widths[-1], architecture.logits, reference)
    if architecture.islands:
        width, classes = architecture.penultimate_width, architecture.dim - 1
        layers["islands"] = island_layer(architecture, width, classes, architecture.islands)
    elif architecture.lifted:
        layers["lift"] = Lift()
    elif architecture.dim != architecture.widths[-1]:
        layers["project"] = nn.Linear(architecture.widths[-1], architecture.dim)
    return nn.Sequential(layers)
