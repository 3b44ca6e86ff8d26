"""A classifier as the certifiers see it: one known layer after another, in float64, and then a head."""

import math
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.certificates.tracing import LogProbabilities, Named, Opaque, trace
from gaussviz.models.classifier import Classifier, evaluating
from gaussviz.models.heads import GaussHead, Head, SoftmaxHead
from gaussviz.models.island_features import IslandFeatures
from gaussviz.models.layers import AddMirror, Fold, Lift, MeanOfMirrors, Normalise, is_altered

MOST_TRACED_WEIGHTS = 20_000_000  # a larger network's proof would take minutes and say nothing
_PIXELS_AT_ONCE = 2**16
_COLUMN_VALUES = 2**23  # a float64 convolution copies every window of its input; so many values at once
_MIRRORS = (AddMirror, MeanOfMirrors)

Pair = tuple[int, int]


def pair(size: Any) -> Pair:
    """A kernel size, stride or padding for both axes."""
    height, width = torch.tensor(size).expand(2).tolist()
    return height, width


def _plain_convolution(layer: Any) -> bool:
    return (layer.padding_mode, layer.groups, layer.dilation) == ("zeros", 1, (1, 1)) and not _padded_by_name(layer)


def _padded_by_name(layer: nn.Module) -> bool:
    return type(layer) is nn.Conv2d and isinstance(layer.padding, str)


# Keyed on the exact type, as a subclass may compute anything. Each says whether the layer's settings are covered.
_KNOWN: dict[type[nn.Module], Callable[[Any], bool]] = {
    **dict.fromkeys((Normalise, nn.Linear, nn.ReLU, nn.Identity, Fold, Lift, *_MIRRORS), lambda _: True),
    **dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d), lambda it: not it.training and it.running_var is not None),
    nn.Conv2d: _plain_convolution,
    nn.MaxPool2d: lambda it: pair(it.dilation) == (1, 1) and not it.return_indices,
    nn.AvgPool2d: lambda it: pair(it.padding) == (0, 0) and not (it.ceil_mode or it.divisor_override),
    nn.LeakyReLU: lambda it: abs(it.negative_slope) <= 1,
    nn.GELU: lambda it: it.approximate == "none",
    nn.Flatten: lambda it: (it.start_dim, it.end_dim) == (1, -1),
    nn.Dropout: lambda it: not it.training,
}


def is_known(layer: nn.Module) -> bool:
    return type(layer) in _KNOWN and _KNOWN[type(layer)](layer) and not is_altered(layer)


def _parts(name: str, module: nn.Module) -> Iterator[Named]:
    if type(module) is not nn.Sequential or is_altered(module):
        yield name, module
        return
    for child_name, child in module._modules.items():  # named_children() would skip a layer that is used twice
        assert child is not None
        yield from _parts(child_name if name == "backbone" else f"{name}.{child_name}", child)


def _may_trace(module: nn.Module) -> bool:
    disguised = (isinstance(part, tuple(_KNOWN)) and type(part) not in _KNOWN for part in module.modules())
    small = sum(weight.numel() for weight in module.parameters()) <= MOST_TRACED_WEIGHTS
    return small and not any(disguised) and not any(map(is_altered, module.modules()))


def _same(first: list[Named], second: list[Named]) -> bool:
    ones, others = ([tensor for _, layer in layers for tensor in layer.buffers()] for layers in (first, second))
    return repr(first) == repr(second) and len(ones) == len(others) and all(map(torch.equal, ones, others))


def _traced(module: nn.Module, like: Tensor) -> list[Named]:
    """The module's layers, which must be the same for one image and for two. Raises Opaque."""
    if not _may_trace(module):
        raise Opaque
    layers, again = (trace(module, like, count) for count in (1, 2))
    if not _same(layers, again) or not all(is_known(it) or type(it) is LogProbabilities for _, it in layers):
        raise Opaque
    return layers


def _shape_after(layer: nn.Module, values: Tensor) -> Tensor:
    """For a batch of no images, which costs nothing. A traced Normalise is on the CPU, and changes no shape."""
    return values if type(layer) is Normalise else layer(values)


@torch.no_grad()
def read_layers(model: Classifier) -> Iterator[tuple[str, nn.Module, Tensor]]:
    """Each layer from the pixels on, with its name and an empty batch of its inputs, up to the first unknown one."""
    values = model.normalise.mean.new_zeros(0, *model.card.shape)
    if type(model) is not Classifier or is_altered(model):
        yield "model", model, values
        return
    taken: set[str] = set()
    for given, part in (("normalise", model.normalise), *_parts("backbone", model.backbone)):
        name = f"{given} ({len(taken)})" if given in taken else given  # layers are kept by name
        taken.add(name)
        try:
            layers = [("", part)] if is_known(part) else _traced(part, values)
        except Opaque:
            yield name, part, values
            return
        for number, (inner, layer) in enumerate(layers, 1):
            yield f"{name}.{inner} ({number})" if inner else name, layer, values
            values = _shape_after(layer, values)


def _convolve_in_strips(layer: Any, values: Tensor) -> Tensor:
    (kernel, _), (stride, _), (padding, sideways) = layer.kernel_size, layer.stride, layer.padding
    _, channels, height, width = layer(values[:0]).shape
    rows = max(1, _COLUMN_VALUES // max(1, len(values) * layer.weight[0].numel() * width))
    if rows >= height:
        return layer(values)
    output = values.new_empty(len(values), height, width, channels).permute(0, 3, 1, 2)
    for first in range(0, height, rows):
        top, bottom = first * stride - padding, (min(first + rows, height) - 1) * stride + kernel - padding
        strip = F.pad(values, (0, 0, -top, bottom - values.shape[2]))  # a negative amount crops
        output[:, :, first : first + rows] = F.conv2d(strip, layer.weight, layer.bias, layer.stride, (0, sideways))
    return output


def _run(layers: list[nn.Module], values: Tensor) -> Tensor:
    for layer in layers:
        values = _convolve_in_strips(layer, values) if type(layer) is nn.Conv2d else layer(values)
    return values


def _follows_logits(model: Classifier) -> bool:
    """Whether an adopted model's nearest centroid is always its largest logit, as it is when adoption makes it."""
    head, islands = model.head, model.islands
    if type(head) is not GaussHead or type(islands) is not IslandFeatures or type(model.backbone) is not nn.Sequential:
        return False
    axes = head.centroids[0, 0] * torch.eye(*head.centroids.shape, device=head.centroids.device)
    even = torch.equal(head.centroids, axes) and axes[0, 0] > 0 and head.gamma.min() == head.gamma.max() > 0
    unaltered = not any(map(is_altered, (model.backbone, head, *islands.modules())))
    return bool(even and unaltered and model.backbone[-1] is islands and is_known(islands.linear))


def _passes_scores_on(head: Head) -> bool:
    """As the head of a wrapped module does. A log-softmax before it then changes no confidence."""
    if type(head) is not SoftmaxHead or head.linear.bias.any():
        return False
    return torch.equal(head.linear.weight, torch.eye(head.classes).to(head.linear.weight))


def _linear_head(layer: nn.Linear) -> Head:
    with torch.device("meta"):
        head = SoftmaxHead(layer.in_features, layer.out_features)
    head.linear = layer
    return head


@dataclass(frozen=True)
class Network:
    layers: dict[str, nn.Module]  # from the pixels to the penultimate features
    inputs: dict[str, Tensor]  # an empty batch of each layer's
    head: Head  # says from them which class is the most confident; an adopted network's own last layer

    @classmethod
    def of(cls, model: Classifier) -> "Network | None":
        """A copy of the model's layers, or None unless all are known. A model in train mode is read as in eval mode."""
        if model.traits.smoothed or (model.islands is not None and not _follows_logits(model)):
            return None
        with evaluating(model) if model.training or model.backbone.training else nullcontext():
            found = list(read_layers(model.trunk))
            if type(found[-1][1]) is LogProbabilities and model.islands is None and _passes_scores_on(model.head):
                found.pop()
            if not all(is_known(layer) for _, layer, _ in found):
                return None
        names, layers, inputs = zip(*found, strict=True)
        head = model.head if model.islands is None else _linear_head(model.islands.linear)
        exact = model.with_parts(backbone=nn.Sequential(*layers), head=head).exact()
        return cls(dict(zip(names, exact.backbone, strict=True)), dict(zip(names, inputs, strict=True)), exact.head)

    @property
    def device(self) -> torch.device:
        return next(self.head.parameters()).device

    @torch.no_grad()
    def features(self, images: Tensor) -> Tensor:
        """(N, d). Large images go one at a time, and so do their mirror images."""
        count = max(1, _PIXELS_AT_ONCE // math.prod(images.shape[2:]))
        values = images.to(self.device).to(torch.float64, memory_format=torch.channels_last)
        for mixes, group in groupby(self.layers.values(), lambda layer: isinstance(layer, _MIRRORS)):
            layers = list(group)
            values = torch.cat([_run(layers, piece) for piece in ([values] if mixes else values.split(count))])
        return values
