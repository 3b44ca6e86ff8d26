"""A proven upper bound on φ's L2 Lipschitz constant: the product of a bound for each layer, all in float64."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.models.classifier import Classifier
from gaussviz.models.hashing import cached_by_content
from gaussviz.models.layers import AddMirror, Fold, Lift, MeanOfMirrors, Normalise

# Float64 FFTs and singular values are off by some 1e-14 of the result at these sizes. We round against ourselves.
SLACK = 1e-9
GELU_SLOPE = 1.128905  # Φ(√2) + √2 φ(√2) = 1.1289041…, its steepest

Pair = tuple[int, int]


@cached_by_content(512)
def matrix_bound(weight: Tensor) -> float:
    """The largest singular value."""
    return float(torch.linalg.matrix_norm(weight.detach().cpu().double(), 2)) * (1 + SLACK)


@cached_by_content(512)
def convolution_bound(kernel: Tensor, padded: Pair, stride: Pair) -> float:
    """A bound for a convolution over an input that is `padded` large, zero padding included.

    On a torus that holds the padded input, the layer is part of a circular convolution, whose norm is no smaller.
    Each phase of the stride becomes a channel of its own. The FFT then leaves one matrix for each frequency, and
    the norm is the largest of their singular values.
    """
    rows, columns = (math.ceil(side / step) * step for side, step in zip(padded, stride, strict=True))
    torus = F.pad(kernel.detach().cpu().double(), (0, columns - kernel.shape[3], 0, rows - kernel.shape[2]))
    phases = [torus[:, :, i :: stride[0], j :: stride[1]] for i in range(stride[0]) for j in range(stride[1])]
    spectrum = torch.fft.rfft2(torch.cat(phases, dim=1)).permute(2, 3, 0, 1)
    return float(torch.linalg.matrix_norm(spectrum, 2).max()) * (1 + SLACK)


def _convolution(layer: Any, inputs: Tensor) -> float:
    plain = layer.padding_mode == "zeros" and layer.groups == 1 and layer.dilation == (1, 1)
    if not plain or isinstance(layer.padding, str):
        return math.inf
    padded = (inputs.shape[2] + 2 * layer.padding[0], inputs.shape[3] + 2 * layer.padding[1])
    return convolution_bound(layer.weight, padded, layer.stride)


def _max_pool(layer: Any, _inputs: Tensor) -> float:
    """A pixel that lies in m windows can move m outputs, which gives √m."""
    if layer.dilation != 1:
        return math.inf
    windows = (torch.tensor(layer.kernel_size).expand(2) / torch.tensor(layer.stride)).ceil().prod()
    return 1.0 if windows == 1 else math.sqrt(windows) * (1 + SLACK)


def _batch_norm(layer: Any, _inputs: Tensor) -> float:
    """With fixed statistics it scales each channel. In training they depend on the batch."""
    if layer.training or layer.running_var is None:
        return math.inf
    gain = 1 if layer.weight is None else layer.weight.cpu().double()
    return float((gain / (layer.running_var.cpu().double() + layer.eps).sqrt()).abs().max()) * (1 + SLACK)


# Keyed on the exact type: a subclass may compute anything.
_RULES: dict[type[nn.Module], Callable[[Any, Tensor], float]] = {
    Normalise: lambda layer, _: float((1 / layer.std.cpu().double()).abs().max()) * (1 + SLACK),
    nn.Linear: lambda layer, _: matrix_bound(layer.weight),
    nn.Conv2d: _convolution,
    nn.MaxPool2d: _max_pool,
    nn.ReLU: lambda *_: 1.0,
    nn.Flatten: lambda *_: 1.0,
    nn.Identity: lambda *_: 1.0,
    nn.Dropout: lambda layer, _: math.inf if layer.training else 1.0,
    nn.GELU: lambda layer, _: GELU_SLOPE if layer.approximate == "none" else math.inf,
    nn.BatchNorm1d: _batch_norm,
    nn.BatchNorm2d: _batch_norm,
    Fold: lambda *_: 1.0,
    AddMirror: lambda layer, _: 1.0 if layer.training else math.sqrt(2) * (1 + SLACK),
    MeanOfMirrors: lambda layer, _: 1.0 if layer.training else math.sqrt(0.5) * (1 + SLACK),
    Lift: lambda layer, _: abs(float(layer.scale)),
}


def is_altered(module: nn.Module) -> bool:
    """Whether a hook or a replaced method makes the module compute something that its type does not say."""
    replaced = any(callable(getattr(type(module), name, None)) for name in vars(module))
    return bool(module._forward_hooks or module._forward_pre_hooks or replaced)


def layer_bound(layer: nn.Module, inputs: Tensor) -> float:
    """A proven bound for one layer on inputs of this shape. Infinite where none is known."""
    rule = _RULES.get(type(layer))
    return math.inf if rule is None or is_altered(layer) else rule(layer, inputs)


def _layers(name: str, module: nn.Module) -> Iterator[tuple[str, nn.Module]]:
    if type(module) is not nn.Sequential or is_altered(module):
        yield name, module
        return
    for child_name, child in module._modules.items():  # named_children() would skip a layer that is used twice
        assert child is not None
        yield from _layers(child_name if name == "backbone" else f"{name}.{child_name}", child)


@torch.no_grad()
def layer_bounds(model: Classifier) -> dict[str, float]:
    """Each layer's bound, from the pixels on. It ends at the first layer without one, whose bound is infinite."""
    if type(model) is not Classifier or is_altered(model):
        return {"model": math.inf}
    bounds, values = {}, model.normalise.mean.new_zeros(1, *model.card.shape)
    for name, layer in (("normalise", model.normalise), *_layers("backbone", model.backbone)):
        bounds[name] = layer_bound(layer, values)
        if math.isinf(bounds[name]):
            break
        values = layer(values)
    return bounds


def lipschitz_bound(model: Classifier) -> float:
    """L, from pixels in [0, 1] to features. Infinite if there is no proof."""
    bounds = layer_bounds(model).values()
    return math.inf if math.inf in bounds else math.prod(bounds) * (1 + SLACK)
