"""Interval bound propagation (Gowal et al. 2018): a range for every value, for whole batches at once.

It is differentiable, so training uses it too.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.models.layers import Fold, Lift, Normalise


class Interval(NamedTuple):
    lower: Tensor
    upper: Tensor

    @classmethod
    def around(cls, images: Tensor, eps: float) -> "Interval":
        """Every image with pixels in [0, 1] that is within `eps` in L∞."""
        return cls((images - eps).clamp(min=0), (images + eps).clamp(max=1))

    def affine(self, operation: Callable[..., Tensor], weight: Tensor, bias: Tensor | None = None) -> "Interval":
        """The exact range of each output of `operation(values, weight, bias)`, such as F.linear."""
        middle = operation((self.lower + self.upper) / 2, weight, bias)
        reach = operation((self.upper - self.lower) / 2, weight.abs(), None)
        return Interval(middle - reach, middle + reach)

    def intersect(self, other: "Interval") -> "Interval":
        return Interval(torch.maximum(self.lower, other.lower), torch.minimum(self.upper, other.upper))


def convolve(layer: nn.Conv2d) -> Callable[..., Tensor]:
    """The layer's convolution, for any kernel and bias."""
    return partial(F.conv2d, stride=layer.stride, padding=layer.padding)


def _increasing(layer: nn.Module, values: Interval) -> Interval:
    return Interval(layer(values.lower), layer(values.upper))


def _scaling(layer: nn.Module, values: Interval) -> Interval:
    ends = _increasing(layer, values)
    return Interval(torch.minimum(*ends), torch.maximum(*ends))


def _bent_at_zero(layer: nn.Module, values: Interval) -> Interval:
    """The extremes lie at the ends of the interval, or at its point nearest to zero."""
    bend = layer(values.lower.clamp(min=0).minimum(values.upper))
    ends = _scaling(layer, values)
    return Interval(ends.lower.minimum(bend), ends.upper.maximum(bend))


_RULES: dict[type[nn.Module], Callable[[Any, Interval], Interval]] = {
    nn.Linear: lambda layer, values: values.affine(F.linear, layer.weight, layer.bias),
    nn.Conv2d: lambda layer, values: values.affine(convolve(layer), layer.weight, layer.bias),
    **dict.fromkeys((nn.ReLU, nn.MaxPool2d, nn.AvgPool2d, nn.Flatten, nn.Identity, nn.Dropout), _increasing),
    **dict.fromkeys((Normalise, Lift, nn.BatchNorm1d, nn.BatchNorm2d), _scaling),
    **dict.fromkeys((Fold, nn.LeakyReLU), _bent_at_zero),
}


def propagate(layers: Iterable[nn.Module], values: Interval) -> Interval:
    """The range of the last layer's outputs, for inputs (N, ...) within `values`."""
    for layer in layers:
        values = _RULES[type(layer)](layer, values)
    return values
