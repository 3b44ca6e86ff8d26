"""A network's layers as the three kinds of step that linear bounds go through. Values are maps (C, H, W)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gaussviz.certificates.intervals import Interval
from gaussviz.certificates.network import Network, Pair, pair
from gaussviz.models.layers import Fold, Lift, Normalise


@dataclass(frozen=True)
class Window:
    """How a convolution or a pooling layer moves over its input."""

    kernel: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Pair = (0, 0)


@dataclass(frozen=True)
class Patches:
    """R linear functions of a layer (C, H, W). Whatever lies past the layer's edge counts as zero."""

    coefficients: Tensor  # (C, h, w, R)
    top: Tensor  # (R,), or (1,) if all patches start at the same place
    left: Tensor
    sides: Pair  # H and W

    @classmethod
    def whole(cls, coefficients: Tensor) -> "Patches":
        """From (C, H, W, R)."""
        corner = torch.zeros(1, dtype=torch.long, device=coefficients.device)
        return cls(coefficients, corner, corner, (coefficients.shape[1], coefficients.shape[2]))

    @classmethod
    def behind(cls, parts: Tensor, top: Tensor, left: Tensor, window: Window, sides: Pair) -> "Patches":
        """Patches of a layer's input, from `parts` (C, kh, kw, h, w, R) for the windows of h × w of its outputs."""
        channels, tall, wide, height, width, count = parts.shape
        down, across = window.stride
        if height == width == 1:
            total = parts.reshape(channels, tall, wide, count)
        else:
            rows, columns = (height - 1) * down + 1, (width - 1) * across + 1
            total = parts.new_zeros(channels, rows + tall - 1, columns + wide - 1, count)
            for i in range(tall):
                for j in range(wide):
                    total[:, i : i + rows : down, j : j + columns : across] += parts[:, i, j]
        return cls(total, top * down - window.padding[0], left * across - window.padding[1], sides).trimmed()

    @cached_property
    def _places(self) -> Tensor:
        """(h, w, R or 1): each coefficient's place in the flattened layer, or H · W if it is past the edge."""
        (height, width), device = self.sides, self.top.device
        rows = torch.arange(self.coefficients.shape[1], device=device)[:, None, None] + self.top
        columns = torch.arange(self.coefficients.shape[2], device=device)[:, None] + self.left
        inside = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
        return torch.where(inside, rows * width + columns, height * width)

    def trimmed(self) -> "Patches":
        """Zero past the edge, and no larger than the layer."""
        (channels, height, width, count), area = self.coefficients.shape, self.sides[0] * self.sides[1]
        outside = self._places == area
        if height * width >= area and (len(self.top) > 1 or outside.any()):
            places = self._places.flatten(0, 1).expand(channels, -1, count)
            whole = self.coefficients.new_zeros(channels, area + 1, count)
            whole.scatter_add_(1, places, self.coefficients.flatten(1, 2))
            return Patches.whole(whole[:, :area].unflatten(1, self.sides))
        if outside.any():
            self.coefficients.masked_fill_(outside, 0)
        return self

    def under(self, values: Tensor) -> Tensor:
        """(..., H, W) → (..., h, w, R or 1): the values that each patch covers. Past the edge they mean nothing."""
        flat = values.flatten(-2)
        places = self._places.clamp(max=flat.shape[-1] - 1)
        covered = flat.flatten(0, -2).gather(1, places.view(1, -1).expand(flat.shape[:-1].numel(), -1))
        return covered.view(*flat.shape[:-1], *places.shape)


def total(terms: Tensor) -> Tensor:
    """(C, h, w, R) → (R,)."""
    return terms.flatten(0, 2).sum(dim=0)


@dataclass(frozen=True)
class Convolution:
    weight: Tensor  # (outputs, inputs, kh, kw)
    window: Window
    stretch: float  # its Lipschitz bound

    def moves(self, inputs: Interval, reach: float) -> Interval:
        """Of its outputs, for inputs that move within their intervals and by at most `reach` in L2."""
        moves = inputs.affine(partial(F.conv2d, stride=self.window.stride, padding=self.window.padding), self.weight)
        if math.isinf(reach):
            return moves
        farthest = reach * self.weight.flatten(1).norm(dim=1)[:, None, None]
        return moves.intersect(Interval(-farthest, farthest))

    def backward(self, outputs: Patches) -> tuple[Tensor, float]:
        parts = self.weight.flatten(1).T @ outputs.coefficients.flatten(1)
        return parts.view(*self.weight.shape[1:], *outputs.coefficients.shape[1:]), 0.0


@dataclass(frozen=True)
class Scale:
    gain: Tensor  # (C, H, W)
    stretch: float
    window: ClassVar = Window()

    def moves(self, inputs: Interval, _reach: float) -> Interval:
        return inputs.affine(lambda values, gain, _: values * gain, self.gain)

    def backward(self, outputs: Patches) -> tuple[Tensor, float]:
        return (outputs.coefficients * outputs.under(self.gain))[:, None, None], 0.0


@dataclass(frozen=True)
class Maximum:
    """Each output is the largest of some linear functions of its window's K values."""

    inputs: Tensor  # (C, H, W), for the image itself
    candidates: list[Tensor]  # each broadcasts to (C, K, H', W')
    window: Window
    sides: Pair  # H' and W'


Step = Convolution | Scale | Maximum


def _window(layer: Any) -> Window:
    return Window(pair(layer.kernel_size), pair(layer.stride), pair(layer.padding))


@dataclass(frozen=True)
class _Site:
    """A layer at work on the image."""

    layer: Any
    inputs: Tensor  # (C, H, W), which the layer may get flattened
    given: Tensor  # as it gets them
    stretch: float

    def response(self, value: float) -> Tensor:
        """(C, H, W): what a layer that treats each value on its own makes of this one."""
        return self.layer(torch.full_like(self.given, value)).reshape(self.inputs.shape)

    def dense(self, weight: Tensor) -> Convolution:
        _, height, width = self.inputs.shape
        return Convolution(weight.reshape(-1, *self.inputs.shape), Window((height, width)), self.stretch)


def _identity(size: int, like: Tensor) -> Tensor:
    return torch.eye(size, dtype=like.dtype, device=like.device)


def _average(site: _Site) -> Convolution:
    window = _window(site.layer)
    weight = _identity(len(site.inputs), site.inputs)[..., None, None] / math.prod(window.kernel)
    return Convolution(weight.expand(-1, -1, *window.kernel), window, site.stretch)


def _pool(site: _Site) -> Maximum:
    window, (_, _, height, width) = _window(site.layer), site.layer(site.given[:0]).shape
    candidates = _identity(math.prod(window.kernel), site.inputs)[..., None, None]
    return Maximum(site.inputs, list(candidates), window, (height, width))


def _activation(site: _Site) -> Maximum:
    """max(z, s · z), where s ≤ 1 is the slope below zero."""
    slope, (_, height, width) = -site.response(-1.0)[:, None], site.inputs.shape
    return Maximum(site.inputs, [torch.ones_like(slope), slope], Window(), (height, width))


def _scale(site: _Site) -> Scale:
    return Scale(site.response(1.0) - site.response(0.0), site.stretch)


_STEPS: dict[type[nn.Module], Callable[[_Site], Step | None]] = {
    nn.Conv2d: lambda site: Convolution(site.layer.weight, _window(site.layer), site.stretch),
    nn.Linear: lambda site: site.dense(site.layer.weight),
    Lift: lambda site: site.dense(site.layer(_identity(site.inputs.numel(), site.inputs)).T),
    nn.AvgPool2d: _average,
    nn.MaxPool2d: _pool,
    **dict.fromkeys((nn.ReLU, nn.LeakyReLU, Fold), _activation),
    **dict.fromkeys((Normalise, nn.BatchNorm1d, nn.BatchNorm2d), _scale),
    **dict.fromkeys((nn.Flatten, nn.Identity, nn.Dropout), lambda _: None),
}


def has_steps(network: Network) -> bool:
    """A dense layer must get flat values: on a map it would work along each row."""
    return all(
        type(layer) in _STEPS and (type(layer) not in (nn.Linear, Lift) or network.inputs[name].ndim == 2)
        for name, layer in network.layers.items()
    )


def _fused(first: Maximum, pool: Maximum) -> Maximum:
    """A ReLU and a max-pooling, in either order, are the largest of the window's values and zero."""
    return Maximum(first.inputs, [*pool.candidates, 0 * pool.candidates[0]], pool.window, pool.sides)


def steps_at(network: Network, stretches: dict[str, float], image: Tensor) -> list[Step]:
    """For a float64 `image` (C, H, W), given each layer's Lipschitz bound."""
    steps: list[Any] = []
    values, shape, previous = image[None], image.shape, None
    for name, layer in network.layers.items():
        step = _STEPS[type(layer)](_Site(layer, values.reshape(shape), values, stretches[name]))
        values = layer(values.clone())  # a ReLU may work in place
        if step is None:
            continue
        shape = values.shape[1:] if values.ndim == 4 or isinstance(step, Convolution) else shape
        shape = torch.Size((*shape, 1, 1)[:3])
        if {previous, type(layer)} == {nn.ReLU, nn.MaxPool2d}:
            steps[-1], previous = _fused(steps[-1], step if previous is nn.ReLU else steps[-1]), None  # type: ignore[arg-type]
        else:
            steps, previous = [*steps, step], type(layer)
    return steps
